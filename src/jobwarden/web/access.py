"""Who is asking, and so which jobs they see."""

import hmac
import time
from dataclasses import dataclass

from flask import g, request
from werkzeug.exceptions import Forbidden, Unauthorized

from jobwarden.system.users import user_name
from jobwarden.web import munge
from jobwarden.web.links import Signer
from jobwarden.web.site import Site

SECRET_HEADER = "X-Jobwarden-Secret"
OPEN_ENDPOINTS = frozenset({"metrics", "static"})  # these name no user and no job


@dataclass(frozen=True)
class Viewer:
    user: str | None = None  # sees only this user's jobs
    run_id: int | None = None  # came by a signed link, and sees only this run

    @property
    def sees_all(self) -> bool:
        return self.user is None and self.run_id is None


def site() -> Site:
    current: Site = request.environ["jobwarden.site"]
    return current


def viewer() -> Viewer:
    current: Viewer = g.viewer
    return current


def admit() -> None:
    """Runs before every route, so that a new route is closed until it is named as open."""
    if request.endpoint not in OPEN_ENDPOINTS:
        g.viewer = _identify(site())


def _identify(site: Site) -> Viewer:
    if site.signer is None:
        return Viewer()
    if request.endpoint == "pages.job" and "token" in request.args:
        return _by_link(site.signer)
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    user = _by_munge(credential) if scheme == munge.SCHEME else _by_proxy(site)
    if user is None:
        raise Unauthorized("only a job's owner may see it here: use the link in its mail, or `jobwarden report JOB`")
    return Viewer() if user == "root" or user in site.config.web.admins else Viewer(user=user)


def _by_link(signer: Signer) -> Viewer:
    run_id = request.args.get("id", 0, type=int)
    expires = signer.expiry(request.args["token"], (request.view_args or {})["jobid"], run_id)
    if expires is None:
        raise Forbidden("this link is not valid: part of it may have been lost in copying")
    if expires < time.time():
        raise Forbidden("this link has expired: `jobwarden report JOB` on the cluster still shows the job")
    return Viewer(run_id=run_id)


def _by_munge(credential: str) -> str:
    target = f"{request.path}?{request.query_string.decode('latin-1')}"
    try:
        return user_name(munge.verified_uid(credential, target))
    except munge.BadCredentialError as error:
        raise Unauthorized(str(error)) from error


def _by_proxy(site: Site) -> str | None:
    proxy, offered = site.config.web.proxy, request.headers.get(SECRET_HEADER)
    if proxy is None or site.proxy_secret is None or offered is None:
        return None
    if not hmac.compare_digest(offered.encode("latin-1"), site.proxy_secret.encode()):
        raise Forbidden("the proxy's secret is wrong")
    return request.headers.get(proxy.user_header) or None
