"""The routes put together, with what holds for all of them: access, headers and errors."""

import logging
from collections.abc import Callable

from flask import Flask, Response, jsonify, make_response, render_template, request
from werkzeug.exceptions import HTTPException

from jobwarden.model.errors import JobwardenError
from jobwarden.web import munge
from jobwarden.web.access import admit
from jobwarden.web.api import api
from jobwarden.web.pages import pages

log = logging.getLogger(__name__)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'self';"
        " frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",  # a signed link is a secret
    "Cache-Control": "no-store",
}


def create_app(render_metrics: Callable[[], bytes]) -> Flask:
    app = Flask(__name__)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.url_map.merge_slashes = False  # its redirect would lose a proxy's prefix

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(render_metrics(), content_type="text/plain; version=0.0.4; charset=utf-8")

    app.register_blueprint(api)
    app.register_blueprint(pages)
    app.before_request(admit)
    app.after_request(_add_headers)
    app.register_error_handler(HTTPException, _refuse)
    app.register_error_handler(JobwardenError, _unavailable)
    return app


def _add_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _refuse(error: HTTPException) -> Response:
    response = _error(error.code or 500, error.name, error.description or error.name)
    response.headers.extend((name, value) for name, value in error.get_headers() if name == "Allow")
    if error.code == 401:
        response.headers["WWW-Authenticate"] = munge.SCHEME
    return response


def _unavailable(error: JobwardenError) -> Response:
    log.error("cannot answer a request: %s", error)
    return _error(503, "Service Unavailable", f"the evaluator cannot answer: {error}")


def _error(code: int, title: str, message: str) -> Response:
    if request.path.startswith("/api/"):
        return make_response(jsonify(error=message), code)
    return make_response(render_template("error.html", title=title, message=message), code)
