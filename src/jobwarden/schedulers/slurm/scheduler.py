"""The Scheduler Protocol on Slurm 22.05 to 26.05."""

import re
import time
from functools import cache
from itertools import groupby

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.check import Check
from jobwarden.model.job import Job, Queue
from jobwarden.model.text import printable
from jobwarden.model.units import HOUR
from jobwarden.schedulers.base import NotRequeueableError, SchedulerError
from jobwarden.schedulers.commands import (
    CommandRunner,
    before_sending,
    require_cancellable,
    require_in_time,
    require_same_run,
    valid_id,
)
from jobwarden.schedulers.slurm.checks import slurm_checks
from jobwarden.schedulers.slurm.coordinators import read_coordinators
from jobwarden.schedulers.slurm.jobs import SCRONTAB
from jobwarden.schedulers.slurm.sacct import NoAccountingError, duration, ended_runs
from jobwarden.schedulers.slurm.settings import read_settings, read_version
from jobwarden.schedulers.slurm.squeue import SqueueListing, read_listing

_SQUEUE = ("squeue", "--all", "--local")
_SINFO = ("sinfo", "--all", "--local", "--noheader", "--Node")
_NUMBER = r"[1-9][0-9]{0,9}"
_SLUID = re.compile(r"s[0-9A-HJKMNP-TV-Z]{13}")
_NEVER_REQUEUED = ("Requested operation is presently disabled", "Only batch jobs are accepted or processed")
_UNKNOWN_JOB = "Invalid job id specified"
_HELD = "0 (?:PENDING|COMPLETING|REQUEUED|REQUEUE_HOLD)"  # priority and state
# A sign after a state means not responding, or off or on the way to or from it.
_UP = re.compile(r"(?!down|future|unknown|inval|power)[a-z_]+[+$@^!-]?")


class Slurm:
    kind = "slurm"

    def __init__(self, config: SchedulerConfig) -> None:
        fixed = {"SLURM_TIME_FORMAT": "%s", "SLURM_JSON": "compact", "SLURM_BITSTR_LEN": "0"}
        self._client = CommandRunner(config.timeout, ("SLURM_CONF", "SLURM_CONF_SERVER"), fixed)
        self._cluster = config.cluster
        self._next_sacct = 0.0

    def cluster(self) -> str:
        self._cluster = self._cluster or read_settings(self._client)["ClusterName"]
        return self._cluster

    def queue(self) -> Queue:
        listing = self._list()
        return Queue(listing.jobs, frozenset(listing.waiting))

    def ended_between(self, since: float, until: float) -> list[Job]:
        if until < since or time.monotonic() < self._next_sacct:
            return []
        try:
            return ended_runs(self._client, since, until)
        except NoAccountingError:
            self._next_sacct = time.monotonic() + HOUR
            return []

    def jobs_on(self, node: str, raw_id: str | None = None) -> list[Job]:
        jobs = (self._list_one(valid_id(raw_id, _NUMBER, "123")) if raw_id else self._list(f"--nodelist={node}")).jobs
        return [job for job in jobs if job.live and any(share.node == node for share in job.nodes)]

    def lookup(self, jobid: str) -> Job | None:
        return self._find(jobid)[0]

    def cancel(self, job: Job, reason: str, within: float = 120) -> None:
        """Slurm has no place for the reason but AdminComment, which belongs to other tools."""
        version, sluid = self._confirm(job, within)
        if version >= (26, 5) and _SLUID.fullmatch(sluid):
            self._client.run("scancel", sluid)  # names one run, even across a requeue
        else:
            self._client.run("scancel", *_while_running(job, version))

    def requeue_hold(self, job: Job, within: float = 120) -> None:
        self._confirm(job, within)
        try:
            # Without Incomplete, a job that was cancelled a moment ago would come back to life.
            self._client.run("scontrol", "requeuehold", "Incomplete", job.jobid)
        except SchedulerError as error:
            if any(words in str(error) for words in _NEVER_REQUEUED):
                raise NotRequeueableError("it is interactive, or has --no-requeue") from error
            raise

    def is_held(self, job: Job) -> bool:
        try:
            rows = self._client.text(*_SQUEUE, "--array", "--noheader", f"--jobs={_one_job(job.jobid)}", "-o%i %Q %T")
        except SchedulerError as error:
            if _UNKNOWN_JOB in str(error):
                return False
            raise
        return any(re.fullmatch(rf"{re.escape(job.jobid)} {_HELD}", row) for row in rows.splitlines())

    def signal(self, job: Job, name: str, *, script_only: bool, within: float = 120) -> None:
        version, _ = self._confirm(job, within)
        target = ("--batch",) if script_only else ()
        self._client.run("scancel", f"--signal={name}", *target, *_while_running(job, version))

    def notify(self, job: Job, text: str) -> None:
        # This command alone takes a number for one record, never for an array, and reads 123_4 as 123.
        self._client.run("scontrol", "notify", valid_id(job.raw_id, _NUMBER, "123"), printable(text, 1000))

    def set_comment(self, job: Job, comment: str) -> None:
        require_same_run(job, self.lookup(job.jobid))
        self._client.run("scontrol", "update", f"JobId={job.jobid}", f"Comment={comment}")

    def hold_pending(self, job: Job) -> None:
        if job.array is None:
            raise SchedulerError(f"job {job.jobid} is not a task of an array")
        array = valid_id(job.array, _NUMBER, "123")
        rows = self._client.text(*_SQUEUE, "--array", "--noheader", "--states=PENDING", f"--jobs={array}", "-o%i %Q")
        # Priority 0 is a hold already, and an administrator's must not become one that the owner can release.
        tasks = re.findall(rf"^{array}_([0-9]+) [1-9][0-9]*$", rows, re.MULTILINE)
        if tasks:  # the bare id would mark the running tasks as held too
            self._client.run("scontrol", "uhold", f"{array}_[{_ranges(sorted(map(int, tasks)))}]")

    def store_summary(self, job: Job, summary: str) -> None:
        jobid = _one_job(job.jobid)
        if not re.fullmatch(r"[A-Za-z0-9:+/=]+", summary):
            raise SchedulerError("a stored summary may hold only a prefix and base64")
        if read_version(self._client) < (23, 2):
            raise SchedulerError("Slurm before 23.02 lower-cases AdminComment, which would destroy the summary")
        columns = "--format=JobID,Start,End,AdminComment"
        said = self._client.text("sacct", "--allocations", "--noheader", "--parsable2", f"--jobs={jobid}", columns)
        # sacctmgr changes the latest run of every job that the id names, which is what sacct lists.
        match = re.fullmatch(rf"{re.escape(jobid)}\|{job.started:.0f}\|[0-9]+\|(.*)\n", said, re.DOTALL)
        if not match:
            raise SchedulerError(f"sacct does not show this run of job {jobid} as its last, and finished")
        if match[1] not in ("", summary):
            raise SchedulerError(f"the AdminComment of job {jobid} holds other text")
        if not match[1]:
            where = (f"jobid={jobid}", f"cluster={read_settings(self._client)['ClusterName']}")
            self._client.run("sacctmgr", "-i", "modify", "job", "where", *where, "set", f"AdminComment={summary}")

    def coordinators(self) -> dict[str, frozenset[str]]:
        return read_coordinators(self._client)

    def nodes(self) -> list[str]:
        rows = self._client.text(*_SINFO, "--format=%N %T").splitlines()
        states = [re.fullmatch(r"([\w.-]+) ([a-z_]+\W*)", row) for row in rows]
        if not states or not all(states):
            raise SchedulerError("sinfo gave no list of nodes")
        return sorted({match[1] for match in states if match and _UP.fullmatch(match[2])})

    def addresses(self) -> dict[str, str]:
        rows = self._client.text(*_SINFO, "--format=%N %o")
        if not (pairs := re.findall(r"^([\w.-]+) ([\w.:-]+)$", rows, re.MULTILINE)):
            raise SchedulerError("sinfo gave no addresses of nodes")
        return {node: address for node, address in pairs if address != node}

    def checks(self, *, cancelling: bool) -> list[Check]:
        return slurm_checks(self._client, self.queue, cancelling=cancelling)

    @before_sending()
    def _confirm(self, job: Job, within: float) -> tuple[tuple[int, int], str]:
        """The last checks before a command that can end the job. Returns Slurm's version and the job's SLUID."""
        began = time.monotonic()
        version = read_version(self._client)
        if version < (23, 2) and self._is_from_scrontab(job):
            raise SchedulerError(f"job {job.jobid} is never cancelled: {SCRONTAB}")
        current, sluid = self._find(job.jobid)
        require_cancellable(job, current)
        require_in_time(job, began, within)
        return version, sluid

    def _list(self, *filters: str) -> SqueueListing:
        """Versions before 24.05.1 ignore the filters, so callers apply them again."""
        reply = self._client.run(*_SQUEUE, "--json", "--states=all", *filters, check=False)
        times_used = cache(self._times_used)
        return read_listing(reply, time.time(), lambda raw_id: times_used().get(raw_id))

    def _times_used(self) -> dict[int, int]:
        """The seconds that each stopped or signalled job has run, by raw id."""
        rows = self._client.text(*_SQUEUE, "--noheader", "--states=STOPPED,SIGNALING", "--format=%A %M")
        return {
            int(raw_id): int(seconds)
            for raw_id, used in re.findall(r"^([0-9]+) (\S+)$", rows, re.MULTILINE)
            if (seconds := duration(used)) is not None
        }

    def _list_one(self, number: str) -> SqueueListing:
        """The job with this raw id, or all of the array or heterogeneous job that it names."""
        try:
            return self._list(f"--jobs={number}")
        except SchedulerError as error:
            if _UNKNOWN_JOB in str(error):
                return SqueueListing()
            raise

    def _find(self, jobid: str) -> tuple[Job | None, str]:
        """The job and its SLUID, if it has one."""
        listing = self._list_one(re.split(r"[_+]", _one_job(jobid))[0])
        job = next((job for job in listing.jobs if job.jobid == jobid), None)
        if job is None and listing.unreadable:
            raise SchedulerError(f"cannot tell whether squeue lists job {jobid}: {listing.unreadable[0]}")
        return job, listing.sluids.get(jobid, "")

    def _is_from_scrontab(self, job: Job) -> bool:
        """22.05 says so only in text, which a job's name can imitate. So ask only where scrontab is on."""
        if "enable" not in read_settings(self._client).get("ScronParameters", "").lower():
            return False
        return "CronJob=Yes" in self._client.text("scontrol", "show", "job", _one_job(job.jobid))


def _while_running(job: Job, version: tuple[int, int]) -> tuple[str, ...]:
    """scancel's arguments for the job. Before 24.05 it mishandles a filter beside a task's id."""
    return (job.jobid,) if job.array and version < (24, 5) else ("--state=RUNNING", job.jobid)


def _one_job(jobid: str) -> str:
    return valid_id(jobid, r"[1-9][0-9]{0,9}(?:[_+](?:0|[1-9][0-9]{0,9}))?", "123, 123_4 or 123+1")


def _ranges(numbers: list[int]) -> str:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
