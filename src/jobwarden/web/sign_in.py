"""The link that `jobwarden link` prints, for a browser with no sign-in proxy. Opening it leaves a cookie."""

import time

from flask import redirect, request
from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Response

from jobwarden.web.links import EXPIRED, NOT_VALID, SIGN_IN_LIFETIME, SignInLink
from jobwarden.web.site import Site

COOKIE = "jobwarden"


def link_for(site: Site, user: str | None) -> SignInLink:
    base = (site.config.web.url or request.host_url).rstrip("/")
    if site.signer is None or user is None:
        return SignInLink(f"{base}/")
    expires = int(time.time() + SIGN_IN_LIFETIME)
    return SignInLink(f"{base}/sign-in?token={site.signer.user_token(user, expires)}", user, expires)


def sign_in(site: Site) -> Response:
    """Redirects, so that the token is in no address that is later copied."""
    response, token = redirect("./", 303), request.args.get("token", "")
    if site.signer is None:
        return response
    if (signed := site.signer.user_and_expiry(token)) is None:
        raise Forbidden(NOT_VALID)
    if (left := signed[1] - time.time()) < 0:
        raise Forbidden(EXPIRED)
    # With no path, a browser sends it only to this page's folder, whatever a proxy's prefix is.
    secure = (site.config.web.url or "").startswith("https:")
    response.set_cookie(COOKIE, token, max_age=int(left), path=None, secure=secure, httponly=True, samesite="Lax")
    return response


def user_by_cookie(site: Site) -> str | None:
    """Only pages take it, so that it cannot be used to get a new link."""
    if site.signer is None or request.blueprint != "pages":
        return None
    signed = site.signer.user_and_expiry(request.cookies.get(COOKIE, ""))
    return signed[0] if signed and signed[1] >= time.time() else None
