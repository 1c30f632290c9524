"""The routes put together, with what holds for all of them: access, headers and errors."""

from collections.abc import Callable

from flask import Flask, Response
from werkzeug.exceptions import HTTPException

from jobwarden.model.errors import JobwardenError
from jobwarden.web.access import admit
from jobwarden.web.api import api
from jobwarden.web.errors import refuse, unavailable
from jobwarden.web.pages import pages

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
    app.register_error_handler(HTTPException, refuse)
    app.register_error_handler(JobwardenError, unavailable)
    return app


def _add_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
