"""The loop that both daemons run: signals, pacing and systemd's watchdog."""

import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import Protocol

from jobwarden.model.errors import JobwardenError
from jobwarden.system.signals import catch_reloads, take_reload

log = logging.getLogger(__name__)

_LONGEST_NAP = 0.5  # a sleep outlasts a signal, so this bounds the wait for a stop or a reload


class Service(Protocol):
    @property
    def interval(self) -> float: ...

    def run_once(self) -> None: ...


def log_to_stderr() -> None:
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=stamp + "%(levelname)s %(message)s")


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            channel.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def run_daemon(service: Service, reload: Callable[[], None]) -> None:
    """Runs rounds until SIGTERM or SIGINT. SIGHUP reloads between two, or before the first if it came earlier."""
    stops: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: stops.add(received))
    catch_reloads()
    tell_systemd("READY=1")
    began = float("-inf")
    while not stops:
        if take_reload():
            try:
                reload()
            except JobwardenError as error:
                log.error("the old config stays in force: %s", error)
        wait = began + service.interval - time.monotonic()
        if wait > 0:
            time.sleep(min(wait, _LONGEST_NAP))
        else:
            began = time.monotonic()
            service.run_once()
            tell_systemd("WATCHDOG=1")
        if service.interval > 10:
            tell_systemd("WATCHDOG=1")
    tell_systemd("STOPPING=1")
