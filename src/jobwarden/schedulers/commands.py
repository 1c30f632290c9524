"""What both adapters share: running a scheduler's commands, and the checks before they act on a job."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from subprocess import CompletedProcess

from jobwarden.model.job import Job, State
from jobwarden.model.text import printable
from jobwarden.schedulers.base import NotSentError, SchedulerError
from jobwarden.system.commands import CommandError, run_command

_ALWAYS_PASSED = ("PATH", "LD_LIBRARY_PATH", "HOME", "TZ")
# A change to one of these can bring an extension or an exemption, or restart the job's window.
_JUDGED_ON = {
    "comment": "comment",
    "nodes": "nodes or GPUs",
    "last_suspend": "last suspension",
    "account": "account",
    "partition": "partition",
    "qos": "QOS",
    "reservation": "reservation",
    "name": "name",
    "time_limit": "time limit",
}


class CommandRunner:
    """Passes on only the variables named, since others filter a query or send it to another cluster."""

    def __init__(self, timeout: float, passed: Iterable[str], fixed: Mapping[str, str]) -> None:
        self._timeout = timeout
        self.env = {name: os.environ[name] for name in (*_ALWAYS_PASSED, *passed) if name in os.environ}
        self.env |= {"LC_ALL": "C", **fixed}

    def run(self, *argv: str, check: bool = True) -> CompletedProcess[bytes]:
        try:
            return run_command(argv, timeout=self._timeout, env=self.env, check=check)
        except CommandError as error:
            raise SchedulerError(str(error)) from error

    def text(self, *argv: str) -> str:
        return self.run(*argv).stdout.decode(errors="replace")


def failure(reply: CompletedProcess[bytes], cause: object = "") -> SchedulerError:
    said = cause or (reply.stderr or reply.stdout)[:1000].decode(errors="replace").strip() or "it printed nothing"
    return SchedulerError(f"{reply.args[0]} gave no usable answer (exit {reply.returncode}): {printable(str(said))}")


def valid_id(jobid: str, pattern: str, examples: str) -> str:
    if not re.fullmatch(pattern, jobid):
        raise SchedulerError(f"{printable(jobid, 40)!r} is not the id of one job, such as {examples}")
    return jobid


@contextmanager
def before_sending() -> Iterator[None]:
    """A command that fails may have taken effect. A check that fails before it has not."""
    try:
        yield
    except SchedulerError as error:
        raise NotSentError(str(error)) from error


def require_same_run(job: Job, current: Job | None) -> Job:
    """An id that names a whole array fails here too, since no single job bears it."""
    if current is None or (current.key, current.user) != (job.key, job.user):
        raise SchedulerError(f"job {job.jobid} is no longer the run that was asked about")
    return current


def require_cancellable(job: Job, current: Job | None) -> None:
    current = require_same_run(job, current)
    if reason := job.protected or current.protected:
        raise SchedulerError(f"job {job.jobid} is never cancelled: {reason}")
    if current.state is not State.RUNNING:
        raise SchedulerError(f"job {job.jobid} is {current.state}, not RUNNING")
    for field, name in _JUDGED_ON.items():
        if getattr(current, field) != getattr(job, field):
            raise SchedulerError(f"the {name} of job {job.jobid} changed after it was judged")


def require_in_time(job: Job, began: float, within: float) -> None:
    """`began` is on the monotonic clock."""
    if (took := time.monotonic() - began) > within:
        raise SchedulerError(
            f"the scheduler took {took:.1f}s to confirm job {job.jobid}, and the verdict held for only {within:.1f}s"
        )
