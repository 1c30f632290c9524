"""The process that holds the driver. Its standard input is a socket to the parent."""

import os
import select
import threading
import time

import msgspec

from jobwarden.probes.nvml.sampler import Sampler

_GLANCE_EVERY = 0.11  # seconds: enough for GPM, and so far within a sample period that a late glance leaves no gap


def _exit_with_parent() -> None:
    """A thread of its own, so that it works while the main thread hangs in the driver."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _wait_for_question(sampler: Sampler) -> bytes:
    while sampler.wants_glances and not select.select([0], [], [], _GLANCE_EVERY)[0]:
        sampler.glance()
    return os.read(0, 1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sampler = Sampler(time.monotonic)
    with open(0, "wb") as parent:
        while _wait_for_question(sampler):
            parent.write(msgspec.json.encode(sampler.drain()) + b"\n")
            parent.flush()


if __name__ == "__main__":
    try:
        main()
    except ConnectionError:
        os._exit(0)
