"""Files in a daemon's state directory, and its secrets."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobwarden.model.errors import JobwardenError, UsageError


def write_atomically(path: Path, content: bytes, mode: int = 0o644, *, sync: bool = True) -> None:
    """A reader, or a restart after a crash, finds the old content or the new. A power cut needs `sync`."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        if sync:
            os.fsync(file.fileno())
    draft.replace(path)


def read_secret(path: str) -> str:
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the secret in {path}: {error}") from error
    if not secret or not secret.isprintable():
        raise UsageError(f"{path} must hold a secret on one line")
    return secret


@contextmanager
def sole_use_of(directory: Path, daemon: str) -> Iterator[None]:
    """Creates a state directory and keeps a second daemon of the kind out of it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = os.open(directory / f"{daemon}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise JobwardenError(f"cannot use the state directory {directory}: {error.strerror}") from error
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JobwardenError(f"another {daemon} is already running on {directory}") from None
        yield
    finally:
        os.close(lock)
