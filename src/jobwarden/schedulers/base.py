"""What the rest of jobwarden asks of a scheduler."""

from typing import NamedTuple, Protocol

from jobwarden.model.check import Check
from jobwarden.model.errors import JobwardenError
from jobwarden.model.job import Job, Queue


class SchedulerError(JobwardenError):
    """The scheduler failed, or its answer made no sense. It never stands for "no jobs"."""


class NotRequeueableError(SchedulerError):
    """The scheduler never requeues this job, and has done nothing to it."""


class NotSentError(SchedulerError):
    """A last check failed, so the command that can end the job was not run."""


class AccountedRun(NamedTuple):
    """A run as the scheduler's accounts have it, which do not say which GPUs it held."""

    job: Job
    gpus: int | None  # None where the site does not account for GPUs, and for a run with none
    shares_gpus: bool = False
    admin_comment: str = ""


class Scheduler(Protocol):
    """Every method raises SchedulerError when it fails."""

    kind: str  # its key in model/schedulers.py

    def cluster(self) -> str:
        """The cluster's name, as in the agents' `cluster` label."""

    def queue(self) -> Queue:
        """Everyone's jobs, in a fixed number of calls."""

    def ended_between(self, since: float, until: float) -> list[Job]:
        """Everyone's runs that ended in this span, by start, from the scheduler's accounts. Empty if it keeps none.

        The span is in Unix seconds, and includes both ends. `restarts` is unknown, so `Job.key` may differ from the
        queue's: `raw_id` and `started` name the run. The accounts lag, so let spans overlap.
        """

    def jobs_on(self, node: str, raw_id: str | None = None) -> list[Job]:
        """The live jobs that hold part of one node. With `raw_id`, the others may be left out, which costs less."""

    def lookup(self, jobid: str) -> Job | None:
        """The one started job that `Job.jobid` names, asked afresh. None if it is pending or forgotten."""

    def cancel(self, job: Job, reason: str, within: float = 120) -> None:
        """Asks for this job alone to end. Only `lookup` tells whether it did.

        Raises NotSentError if the job has changed in a way that could spare it, or if that could not be found out
        `within` that many seconds.
        """

    def requeue_hold(self, job: Job, within: float = 120) -> None:
        """As `cancel`, but the job returns to the queue, held. Raises NotRequeueableError for one that cannot."""

    def is_held(self, job: Job) -> bool:
        """Whether the job of this run is back in the queue, and held."""

    def signal(self, job: Job, name: str, *, script_only: bool, within: float = 120) -> None:
        """Sends a signal such as USR1. That can end the job, so it refuses whenever `cancel` would."""

    def notify(self, job: Job, text: str) -> None:
        """Shows a line in the job's terminal or output file, or where else its owner reads its messages."""

    def set_comment(self, job: Job, comment: str) -> None:
        """Replaces this job's comment, with the caller's rights."""

    def hold_pending(self, job: Job) -> None:
        """Holds the pending tasks of this job's array, so that their owner can release them."""

    def store_summary(self, job: Job, summary: str) -> None:
        """Puts text in a finished job's admin comment, unless other text is there."""

    def coordinators(self) -> dict[str, frozenset[str]]:
        """By user, the accounts that they coordinate. Empty if the scheduler has no such role."""

    def nodes(self) -> list[str]:
        """The compute nodes that are up."""

    def addresses(self) -> dict[str, str]:
        """The host name or IP address of each node that the scheduler does not reach by the node's own name."""

    def checks(self, *, cancelling: bool) -> list[Check]:
        """Tests the scheduler's settings and the caller's rights, and changes nothing."""
