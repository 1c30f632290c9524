"""Lets an admin take the driver from a running agent, for a GPU reset or a change of MIG mode.

A marker file asks for it. The agent holds a lock for as long as it may hold the driver, so the admin can wait for that.
"""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import BinaryIO

from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import format_duration
from jobwarden.probes.gpus import GpuDrain, GpuSource

_RELEASED = GpuDrain(problem="released by an admin; `jobwarden gpus reclaim` resumes measuring")


class ReleasableGpus:
    """A `GpuSource`."""

    def __init__(self, source: GpuSource, state_dir: Path, boot: str) -> None:
        self._source, self._state_dir, self._marker = source, state_dir, str(_marker(state_dir, boot))
        self._lock: BinaryIO | None = None

    def drain(self) -> GpuDrain:
        if not self._lock and not os.access(self._marker, os.F_OK):
            with contextlib.suppress(OSError):  # an agent with no state directory still measures
                self._lock = _lock_path(self._state_dir).open("ab")
                os.fchmod(self._lock.fileno(), 0o600)
                fcntl.flock(self._lock, fcntl.LOCK_SH)
        if os.access(self._marker, os.F_OK):  # looked for after locking, or a release could slip between the two
            self.close()
            return _RELEASED
        return self._source.drain()

    def close(self) -> None:
        self._source.close()
        if self._lock:
            self._lock.close()
            self._lock = None


def release(state_dir: Path, boot: str, timeout: float) -> None:
    """Returns once no agent holds the driver. Lasts until `reclaim` or a reboot."""
    with contextlib.suppress(FileExistsError):
        _marker(state_dir, boot).touch(exist_ok=False)
    give_up = time.monotonic() + timeout
    while _is_locked(_lock_path(state_dir)):
        if time.monotonic() > give_up:
            raise JobwardenError(f"the agent still holds the GPUs after {format_duration(timeout)}")
        time.sleep(0.1)


def reclaim(state_dir: Path, boot: str) -> None:
    _marker(state_dir, boot).unlink(missing_ok=True)


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _marker(state_dir: Path, boot: str) -> Path:
    return state_dir / f"gpus-released.{boot}"


def _lock_path(state_dir: Path) -> Path:
    return state_dir / "gpus.lock"
