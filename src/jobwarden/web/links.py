"""Signed links, each to one run of one job."""

import hmac
import secrets
from pathlib import Path
from urllib.parse import quote

from jobwarden.model.errors import UsageError
from jobwarden.system.files import read_secret, write_atomically

KEY_FILE = "link.key"


def job_path(jobid: str, run_id: int) -> str:
    """Relative to the overview. The run's id tells apart jobs that had the same id."""
    return f"job/{quote(jobid, safe='')}?id={run_id}"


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
        signature = hmac.new(self._key, f"{run_id} {expires} {jobid}".encode(), "sha256").hexdigest()
        return f"{expires}-{signature[:32]}"

    def expiry(self, token: str, jobid: str, run_id: int) -> int | None:
        """None if the token was not signed for this run."""
        expires = token.partition("-")[0]
        if not (token.isascii() and expires.isdigit() and len(expires) <= 12):
            return None
        return int(expires) if hmac.compare_digest(token, self.token(jobid, run_id, int(expires))) else None
