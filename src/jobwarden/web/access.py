"""Who is asking, and so which jobs they see."""

import hmac
import time
from dataclasses import dataclass

from flask import g, request
from werkzeug.exceptions import Forbidden, Unauthorized

from jobwarden.ledger.coordinators import accounts_coordinated_by
from jobwarden.ledger.reader import read_ledger
from jobwarden.model.job import Job
from jobwarden.model.scope import Scope
from jobwarden.system.users import user_name
from jobwarden.web import munge
from jobwarden.web.links import EXPIRED, NOT_VALID, Signer
from jobwarden.web.sign_in import user_by_cookie
from jobwarden.web.site import Site

SECRET_HEADER = "X-Jobwarden-Secret"
OPEN_ENDPOINTS = frozenset({"metrics", "static", "pages.sign_in"})  # these name no user and no job


@dataclass(frozen=True)
class Viewer:
    user: str | None = None  # is not an admin: sees this user's jobs, and those of `accounts`
    run_id: int | None = None  # came by a signed link, and sees only this run
    accounts: frozenset[str] = frozenset()  # those that the user coordinates

    @property
    def sees_all(self) -> bool:
        return self.user is None and self.run_id is None

    @property
    def scope(self) -> Scope | None:
        """For every question to the ledger about more than one run. None is all jobs."""
        if self.run_id is not None:
            raise Forbidden("this link opens only the page of its own job")
        return None if self.user is None else Scope(self.user, self.accounts)

    def sees(self, run_id: int, job: Job) -> bool:
        if self.run_id is not None:
            return run_id == self.run_id
        return self.scope is None or self.scope.includes(job.user, job.account)

    def scope_for(self, user: str | None, account: str | None = None) -> Scope | None:
        """As `scope`, but refuses a question about another user whose jobs cannot be in it.

        An empty answer would say that they have none.
        """
        scope = self.scope
        if scope is None or user is None or scope.includes(user, account) or (scope.accounts and account is None):
            return scope
        also = " and those of the accounts that they coordinate" if scope.accounts else ""
        raise Forbidden(f"{scope.user} may see only their own jobs{also} here")


def site() -> Site:
    current: Site = request.environ["jobwarden.site"]
    return current


def viewer() -> Viewer:
    current: Viewer = g.viewer
    return current


def is_admin() -> bool:
    """Where everyone sees every job, nobody proves who they are, and so nobody is taken for an admin."""
    return "viewer" in g and viewer().sees_all and (site().signer is not None or request.environ["jobwarden.made_up"])


def munge_user() -> str | None:
    """The user whom MUNGE has proven. None where everyone sees every job."""
    user: str | None = g.get("munge_user")
    if user is None and site().signer is not None:
        raise Unauthorized("this takes a MUNGE credential: run `jobwarden link` on the cluster")
    return user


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
    g.munge_user = _by_munge(credential) if scheme == munge.SCHEME else None
    user = g.munge_user or _by_proxy(site) or user_by_cookie(site)
    if user is None:
        raise Unauthorized("you are not signed in, and this site shows people only their own jobs")
    return viewer_named(site, user)


def viewer_named(site: Site, user: str) -> Viewer:
    """What a user sees, once it is proven who they are."""
    if user == "root" or user in site.config.web.admins:
        return Viewer()
    accounts = frozenset(account for account, users in site.config.web.coordinators.items() if user in users)
    with read_ledger(site.config.state_path) as ledger:
        accounts |= accounts_coordinated_by(ledger, user, time.time())
    return Viewer(user=user, accounts=accounts)


def _by_link(signer: Signer) -> Viewer:
    run_id = request.args.get("id", 0, type=int)
    expires = signer.expiry(request.args["token"], (request.view_args or {})["jobid"], run_id)
    if expires is None:
        raise Forbidden(NOT_VALID)
    if expires < time.time():
        raise Forbidden(EXPIRED)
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
