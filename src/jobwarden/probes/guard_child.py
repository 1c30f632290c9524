"""The process that holds a driver for `guard`. Its standard input is a socket to the parent."""

import contextlib
import os
import select
import threading
from typing import Protocol

import msgspec

from jobwarden.probes.gpus import GpuDrain

_POLL_EVERY = 0.11  # seconds: over GPM's minimum, and well under a sample period so that a late poll leaves no gap


class Reply(msgspec.Struct, frozen=True):
    """What the child says: one line of JSON for each byte that it is sent."""

    drain: GpuDrain
    installed: bool = True  # the node has the vendor's driver


class DriverSampler(Protocol):
    def drain(self) -> Reply: ...

    @property
    def needs_polling(self) -> bool: ...

    def poll(self) -> None:
        """Called between drains, for as long as `needs_polling`."""


def _exit_with_parent() -> None:
    """Exits when the parent hangs up. Runs in its own thread, since the main one may hang in the driver."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _wait_for_question(sampler: DriverSampler) -> bytes:
    while sampler.needs_polling and not select.select([0], [], [], _POLL_EVERY)[0]:
        sampler.poll()
    return os.read(0, 1)


def serve(sampler: DriverSampler) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(ConnectionError), open(0, "wb") as parent:
        while _wait_for_question(sampler):
            parent.write(msgspec.json.encode(sampler.drain()) + b"\n")
            parent.flush()
