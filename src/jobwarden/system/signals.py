"""SIGHUP asks a daemon to reload. This imports little, so that it can be in force early in start-up."""

import signal

_received: set[int] = set()


def catch_reloads() -> None:
    """From now on SIGHUP is noted, and does not end the process."""
    signal.signal(signal.SIGHUP, lambda number, _: _received.add(number))


def take_reload() -> bool:
    """True if SIGHUP has come since the last call."""
    asked = bool(_received)
    if asked:
        _received.clear()
    return asked
