"""Signed links: a mail's opens one run, and that of `jobwarden link` signs a user in."""

import hmac
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from jobwarden.model.errors import UsageError
from jobwarden.model.units import HOUR
from jobwarden.system.files import read_secret, write_atomically

KEY_FILE = "link.key"
SIGN_IN_LIFETIME = HOUR
NOT_VALID = "this link is not valid: part of it was lost in copying, or the admins have voided all links"
EXPIRED = "this link has expired"


class SignInLink(Struct, frozen=True):
    url: str
    user: str | None = None  # these two are None where everyone sees every job
    expires: int | None = None


def job_path(jobid: str, run_id: int | None) -> str:
    """Relative to the overview. The run's id tells apart jobs that had the same id."""
    return f"job/{quote(jobid, safe='')}" + (f"?id={run_id}" if run_id else "")


def runs_path(jobid: str, run_id: int) -> str:
    """The list of all the runs, tasks or parts of the job that this run belongs to."""
    return f"job/{quote(jobid, safe='')}?runs={run_id}"


def name_path(kind: str, name: str) -> str:
    """The page of a user or an account."""
    return f"{kind}/{quote(name, safe='')}"


class Signer:
    def __init__(self, state_dir: Path) -> None:
        path = state_dir / KEY_FILE
        if not path.exists():
            try:
                state_dir.mkdir(parents=True, exist_ok=True)
                write_atomically(path, f"{secrets.token_hex(32)}\n".encode(), 0o600)
            except OSError as error:
                raise UsageError(f"cannot write the key for links, {path}: {error.strerror}") from error
        self._key = read_secret(str(path)).encode()

    def token(self, jobid: str, run_id: int, expires: int) -> str:
        return self._token(f"{run_id} {expires} {jobid}", expires)

    def expiry(self, token: str, jobid: str, run_id: int) -> int | None:
        """None if the token was not signed for this run."""
        return _expiry(token, partial(self.token, jobid, run_id))

    def user_token(self, user: str, expires: int) -> str:
        """It holds the name. What is signed starts with a word, so it cannot be what is signed for a run."""
        return f"{self._token(f'user {expires} {user}', expires)}-{user.encode().hex()}"

    def user_and_expiry(self, token: str) -> tuple[str, int] | None:
        """None if the token was not signed for a user."""
        try:
            user = bytes.fromhex(token.rpartition("-")[2]).decode()
        except ValueError:
            return None
        expires = _expiry(token, partial(self.user_token, user))
        return None if expires is None else (user, expires)

    def _token(self, message: str, expires: int) -> str:
        return f"{expires}-{hmac.new(self._key, message.encode(), 'sha256').hexdigest()[:32]}"


def _expiry(token: str, sign: Callable[[int], str]) -> int | None:
    expires = token.partition("-")[0]
    if not (token.isascii() and expires.isdigit() and len(expires) <= 12):
        return None
    return int(expires) if hmac.compare_digest(token, sign(int(expires))) else None
