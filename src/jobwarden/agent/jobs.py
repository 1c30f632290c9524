"""What the agent asks of whatever finds the jobs on its node."""

from collections.abc import Mapping
from typing import Protocol

from jobwarden.model.readings import Values


class JobProbe(Protocol):
    """The processes of one run of a job on this node.

    Once `find` has dropped it, `cpu_seconds` and `read` give its last counters, peak and limits, with no I/O.
    """

    @property
    def key(self) -> str:
        """Differs between runs of a job, and outlasts a restart of the agent."""

    @property
    def born(self) -> float:
        """When its oldest process began, in `Clock.monotonic` seconds."""

    def cpu_seconds(self) -> float | None:
        """Asked at every round, so that it belongs to the same moment as the job's clock."""

    def read(self) -> Values:
        """Every other signal. Asked only for a scrape."""


class JobSource(Protocol):
    def find(self, now: float) -> Mapping[str, JobProbe]:
        """The jobs with a process here, by raw id. Asked at every round. Raises OSError if that cannot be told."""

    def owner(self, pid: int) -> str | None:
        """The job that a process belongs to, if any. Raises OSError for a process that cannot be seen."""

    def uid(self, pid: int) -> int:
        """Whose a process is. Raises OSError for a process that cannot be seen."""

    def users_outside_jobs(self) -> set[str] | None:
        """Who has a process that belongs to no job. None if unknown. Asked from another thread, and may be slow."""
