"""The Scheduler Protocol on LSF 10.1."""

import logging
import re
import time
from functools import cached_property
from subprocess import CompletedProcess

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.check import Check
from jobwarden.model.hosts import short_host
from jobwarden.model.job import Job, Queue
from jobwarden.model.text import counted, printable
from jobwarden.schedulers.base import NotRequeueableError, SchedulerError
from jobwarden.schedulers.commands import (
    CommandRunner,
    before_sending,
    require_cancellable,
    require_in_time,
    require_same_run,
    valid_id,
)
from jobwarden.schedulers.lsf.bjobs import Facts, Row, Words, columns, read_facts, read_words
from jobwarden.schedulers.lsf.checks import lsf_checks
from jobwarden.schedulers.lsf.jobs import started_job, waits_for_gpus
from jobwarden.schedulers.lsf.settings import read_cluster_name, read_lsf_conf

log = logging.getLogger(__name__)

_PASSED = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR", "KRB5CCNAME")
_DOWN = ("unavail", "unreach", "closed_LIM")
_LONGEST_REASON = 1000


class Lsf:
    kind = "lsf"

    def __init__(self, config: SchedulerConfig) -> None:
        self._client = CommandRunner(config.timeout, _PASSED, {"LSB_DISPLAY_YEAR": "Y", "LSB_NTRIES": "3"})
        self._cluster = config.cluster

    def cluster(self) -> str:
        self._cluster = self._cluster or read_cluster_name(self._client)
        return self._cluster

    def queue(self) -> Queue:
        return self._list("-a")

    def ended_between(self, since: float, until: float) -> list[Job]:
        """`queue` already lists every ended job that mbatchd remembers."""
        return []

    def jobs_on(self, node: str, raw_id: str | None = None) -> list[Job]:
        host = short_host(node)
        return [job for job in self._list("-m", node).jobs if job.live and any(s.node == host for s in job.nodes)]

    def lookup(self, jobid: str) -> Job | None:
        runs = [job for job in self._list("-a", _one_job(jobid)).jobs if job.jobid == jobid]
        return max(runs, key=lambda job: (job.live, job.started), default=None)

    def cancel(self, job: Job, reason: str, within: float = 120) -> None:
        self._confirm(job, within)
        self._client.run("bkill", "-C", _as_argument(reason), job.jobid)

    def requeue_hold(self, job: Job, within: float = 120) -> None:
        if job.interactive:
            raise NotRequeueableError("it is interactive")
        self._confirm(job, within)
        self._client.run("brequeue", "-H", job.jobid)

    def is_held(self, job: Job) -> bool:
        rows = read_facts(self._bjobs(Facts, (_one_job(job.jobid),)))
        return any(facts and (facts.stat, facts.user) == ("PSUSP", job.user) for facts in rows)

    def signal(self, job: Job, name: str, *, script_only: bool, within: float = 120) -> None:
        """LSF has no way to signal the script alone."""
        self._confirm(job, within)
        self._client.run("bkill", "-s", name, job.jobid)

    def notify(self, job: Job, text: str) -> None:
        self._client.run("bpost", "-d", _as_argument(text), _one_job(job.jobid))

    def set_comment(self, job: Job, comment: str) -> None:
        if require_same_run(job, self.lookup(job.jobid)).protected:
            raise SchedulerError(f"bjobs garbles the description of job {job.jobid}, so it is left as it is")
        self._client.run("bmod", *(("-Jd", comment) if comment else ("-Jdn",)), job.jobid)

    def hold_pending(self, job: Job) -> None:
        raise SchedulerError("holding an array's pending elements is not supported on LSF")

    def store_summary(self, job: Job, summary: str) -> None:
        raise SchedulerError("LSF has no admin comment to store a summary in")

    def coordinators(self) -> dict[str, frozenset[str]]:
        """LSF's projects have no leaders."""
        return {}

    def nodes(self) -> list[str]:
        return sorted({short_host(host) for host, status in self._hosts() if status not in _DOWN})

    def addresses(self) -> dict[str, str]:
        return {short_host(host): host for host, _ in self._hosts() if short_host(host) != host}

    def checks(self, *, cancelling: bool) -> list[Check]:
        return lsf_checks(self._client, self.queue, cancelling=cancelling)

    @before_sending()
    def _confirm(self, job: Job, within: float) -> None:
        """The last checks before a command that can end the job."""
        began = time.monotonic()
        require_cancellable(job, self.lookup(job.jobid))
        require_in_time(job, began, within)

    def _hosts(self) -> list[tuple[str, str]]:
        """Each host's name, which may be qualified, and its status."""
        _, header, table = self._client.text("bhosts", "-w", "-X").partition("HOST_NAME")
        if not header:
            raise SchedulerError("bhosts gave no list of hosts")
        return re.findall(r"^([\w.-]+) +(\S+)", table, re.MULTILINE)

    def _list(self, *selection: str) -> Queue:
        rows = read_facts(self._bjobs(Facts, selection))
        words = read_words(self._bjobs(Words, selection)) if any(rows) else {}
        now, jobs, waiting = time.time(), [], set()
        unreadable = ["a record has no state"] * rows.count(None)
        for facts in filter(None, rows):
            try:
                if job := started_job(facts, words.get(facts.key), now, self._size_unit):
                    jobs.append(job)
                elif waits_for_gpus(facts, words.get(facts.key)):
                    waiting.add(facts.queue)
            except ValueError as error:
                unreadable.append(printable(str(error)))
        if unreadable:
            complaint = f"cannot read {counted(len(unreadable), 'job')} from bjobs: {unreadable[0]}"
            if not jobs:
                raise SchedulerError(complaint)
            log.warning("%s", complaint)
        return Queue(jobs, frozenset(waiting))

    def _bjobs(self, row: type[Row], selection: tuple[str, ...]) -> CompletedProcess[bytes]:
        return self._client.run("bjobs", "-u", "all", "-X", "-json", "-o", columns(row), *selection, check=False)

    @cached_property
    def _size_unit(self) -> str:
        try:
            return read_lsf_conf(self._client).get("LSF_UNIT_FOR_LIMITS", "").upper()
        except SchedulerError:
            return ""


def _one_job(jobid: str) -> str:
    """To bkill, 0 means every job."""
    return valid_id(jobid, r"[1-9][0-9]{0,9}(?:\[[1-9][0-9]{0,9}\])?", "7301 or 7302[4]")


def _as_argument(text: str) -> str:
    return printable(text, _LONGEST_REASON).lstrip("- ") or "jobwarden"
