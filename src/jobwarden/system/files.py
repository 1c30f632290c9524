"""Files in a daemon's state directory, and its secrets."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobwarden.model.check import Check
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.units import MIB, format_bytes

LEAST_FREE_SPACE = 100 * MIB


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


def check_state_dir(directory: Path) -> Check:
    name = "state directory"
    nearest = next(path for path in (directory.absolute(), *directory.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        return Check(
            name, "fail", f"{directory} cannot be written", "give it to the daemon's account, and run this as that"
        )
    if nearest == directory.absolute() and nearest.stat().st_mode & 0o002:
        return Check(name, "fail", f"anyone can write to {directory}", f"chmod o-w {directory}")
    free = shutil.disk_usage(nearest).free
    if free < LEAST_FREE_SPACE:
        return Check(name, "fail", f"{directory} has {format_bytes(free)} free", "free some space, or move `state_dir`")
    return Check(name, "ok", f"{directory} can be written, with {format_bytes(free)} free")
