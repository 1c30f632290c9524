"""When to ask the scheduler, so that a cluster's agents do not all ask at once."""

import random

from jobwarden.schedulers.node import NodeFacts

_USUAL_INTERVAL = 60
_LONGEST_SEARCH_INTERVAL = 600
_NEW_JOB_SHARE = 1 / 20  # of the spread; a job's GPUs are not measured until the answer comes


def search_interval(configured: float | None, gpu_nodes: int | None) -> float:
    """By default a second for each node, which makes one search a second in the cluster."""
    return configured or min(max(gpu_nodes or 0, _USUAL_INTERVAL), _LONGEST_SEARCH_INTERVAL)


class PollTimer:
    """A poll asks about jobs that are known, and a search for all of the node's.

    Both keep their random phase whether or not anything is asked, so nodes that come free together stay apart.
    """

    def __init__(self, facts: NodeFacts, configured: float | None, now: float) -> None:
        self._facts, self._configured = facts, configured
        self.poll_interval = configured or _USUAL_INTERVAL
        self._phase, self._spread = random.random(), self._read_spread()
        self._next_search = now + int(self._phase * self._spread)
        self.first_poll = self._next_poll = now + int(self._phase * min(self._spread, self.poll_interval))

    def new_job_delay(self) -> int:
        """A wide job starts on many nodes at once."""
        return int(self._phase * self._spread * _NEW_JOB_SHARE)

    def poll_is_due(self, now: float) -> bool:
        if due := now >= self._next_poll:
            self._next_poll, self._spread = now + self.poll_interval, self._read_spread()
        return due

    def search_is_due(self, now: float) -> bool:
        if due := now >= self._next_search:
            self._next_search = now + search_interval(self._configured, self._facts.gpu_nodes())
        return due

    def _read_spread(self) -> float:
        """The seconds over which the nodes' questions are spread. A small cluster needs few."""
        nodes = self._facts.gpu_nodes()
        interval = search_interval(self._configured, nodes)
        return interval if nodes is None else min(nodes, interval)
