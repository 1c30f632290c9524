"""Refusals: JSON for the commands, and for a browser a page with the next steps."""

import logging
import shlex

from flask import Response, g, jsonify, make_response, render_template, request
from werkzeug.exceptions import HTTPException

from jobwarden.model.errors import JobwardenError
from jobwarden.model.job_ids import job_of_step
from jobwarden.web import munge
from jobwarden.web.access import site
from jobwarden.web.links import job_path
from jobwarden.web.rendering import number_in_query

log = logging.getLogger(__name__)


def refuse(error: HTTPException) -> Response:
    response = _error(error.code or 500, error.name, error.description or error.name)
    response.headers.extend((name, value) for name, value in error.get_headers() if name == "Allow")
    if error.code == 401:
        response.headers["WWW-Authenticate"] = munge.SCHEME
    return response


def unavailable(error: JobwardenError) -> Response:
    log.error("cannot answer a request: %s", error)
    return _error(503, "Service Unavailable", f"the evaluator cannot answer: {error}")


def _error(code: int, title: str, message: str) -> Response:
    if request.path.startswith("/api/"):
        return make_response(jsonify(error=message), code)
    jobid = job_of_step((request.view_args or {}).get("jobid") or request.args.get("q", "").strip())
    shut_out = code in (401, 403) and "viewer" not in g
    can_sign_in = shut_out and jobid and "token" in request.args and site().config.web.proxy
    page = render_template(
        "error.html",
        title=title,
        message=message,
        code=code,
        shut_out=shut_out,
        quoted_jobid=jobid and shlex.quote(jobid),
        signed_in_path=job_path(jobid, number_in_query("id")) if jobid and can_sign_in else None,
    )
    return make_response(page, code)
