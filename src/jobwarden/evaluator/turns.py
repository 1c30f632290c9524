"""On a large cluster the nodes take turns at being read in detail, and their jobs at having their summaries saved."""

from collections import Counter
from collections.abc import Iterable
from math import ceil
from typing import NamedTuple
from zlib import crc32

from jobwarden.model.job import Job

JOBS_A_TURN = 1000  # a job counts once for each of its nodes, as its series do
MOST_TURNS = 10


class Turn(NamedTuple):
    nodes: frozenset[str]  # all that run a job
    detailed: frozenset[str]

    def includes(self, job: Job) -> bool:
        return not job.nodes or job.nodes[0].node in self.detailed


def turn_of(cycle: int, jobs: Iterable[Job]) -> Turn:
    """A node's turn follows from its name, so that it keeps it while other nodes come and go."""
    jobs_on = Counter(held.node for job in jobs if job.live for held in job.nodes)
    turns = min(ceil(jobs_on.total() / JOBS_A_TURN), MOST_TURNS)
    return Turn(frozenset(jobs_on), frozenset(node for node in jobs_on if (crc32(node.encode()) + cycle) % turns == 0))
