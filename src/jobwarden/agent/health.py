"""Which of the agent's sources work."""

import logging

from jobwarden.model.text import printable

log = logging.getLogger(__name__)


class SourceHealth:
    def __init__(self) -> None:
        self.up: dict[str, bool] = {}

    def report(self, source: str, problem: object = None) -> None:
        """Logs changes only."""
        if problem and self.up.get(source, True):
            log.warning("%s: %s", source, printable(str(problem), 500))
        elif not problem and not self.up.get(source, True):
            log.info("%s: working again", source)
        self.up[source] = not problem
