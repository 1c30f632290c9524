"""The process that holds the driver. Its standard input is a socket to the parent."""

import os
import select
import threading
import time

import msgspec

from jobwarden.probes.nvml.sampler import Sampler

_POLL_EVERY = 0.11  # seconds: over GPM's minimum, and well under a sample period so that a late poll leaves no gap


def _exit_with_parent() -> None:
    """Exits when the parent hangs up. Runs in its own thread, since the main one may hang in the driver."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _wait_for_question(sampler: Sampler) -> bytes:
    while sampler.needs_polling and not select.select([0], [], [], _POLL_EVERY)[0]:
        sampler.poll()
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
