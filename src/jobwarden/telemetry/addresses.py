"""Where the scheduler reaches the nodes whose names do not lead to their agents."""

import logging
import math
import threading
import time
from collections.abc import Callable

from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import MINUTE

log = logging.getLogger(__name__)

# Seconds for which an answer is kept. A cloud node has a new address each time that it starts.
KEPT = 5 * MINUTE
KEPT_AFTER_FAILURE = 15.0


class NodeAddresses:
    """Asks the scheduler one question at a time, in a thread, so that a slow scheduler stalls no scrape for long."""

    def __init__(self, ask: Callable[[], dict[str, str]], timeout: float) -> None:
        self._ask, self._timeout = ask, timeout
        self._known: dict[str, str] = {}
        self._lock = threading.Lock()
        self._asked = -math.inf
        self._question: threading.Thread | None = None

    def known(self, node: str) -> str | None:
        """From the last answer, without waiting."""
        self._renew(KEPT)
        return self._known.get(node)

    def current(self, node: str) -> str | None:
        """For a node that could not be reached. Waits until the question is `timeout` seconds old, at most."""
        self._renew(KEPT_AFTER_FAILURE).join(self._asked + self._timeout - time.monotonic())
        return self._known.get(node)

    def _renew(self, oldest: float) -> threading.Thread:
        with self._lock:
            if not self._question or (time.monotonic() - self._asked > oldest and not self._question.is_alive()):
                self._asked = time.monotonic()
                self._question = threading.Thread(target=self._fetch, name="addresses", daemon=True)
                self._question.start()
            return self._question

    def _fetch(self) -> None:
        try:
            self._known = self._ask()
        except JobwardenError as error:
            log.warning("cannot get the nodes' addresses, so those known before are used: %s", error)
