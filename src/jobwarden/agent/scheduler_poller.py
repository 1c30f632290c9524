"""Asks the scheduler about this node's jobs, on a thread of its own so that no round waits for an answer."""

import logging
import pwd
import random
import threading
from collections.abc import Collection

from msgspec import Struct

from jobwarden.agent.jobs import JobSource
from jobwarden.model.errors import JobwardenError
from jobwarden.model.hosts import short_host
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.schedulers import NONE_ON_PATH
from jobwarden.schedulers.base import Scheduler
from jobwarden.schedulers.node import Grant
from jobwarden.system.clock import Clock

log = logging.getLogger(__name__)

_SHORTEST_GAP = 2  # between rounds of questions
_MOST_SINGLE_QUESTIONS = 16  # in one round; more become one search
_LONGEST_BACK_OFF = 60


class Listed(Struct, frozen=True):
    grant: Grant
    started: float
    elapsed: float


class Question(Struct, frozen=True):
    jobids: frozenset[str] = frozenset()  # raw ids
    search: bool = False  # for all of the node's jobs, which makes Slurm send its whole job table


class Answer(Struct, frozen=True):
    asked: float
    jobid: str | None  # the job asked about; the others may be missing. None for a search
    jobs: dict[str, Listed]  # by raw id
    changing: set[str]  # starting or stopping; what the scheduler says of them may be of another run
    users_outside_jobs: set[str] | None


class SchedulerPoller:
    """A question is repeated until it is answered."""

    def __init__(self, scheduler: Scheduler | None, jobs: JobSource, clock: Clock, cluster: str | None) -> None:
        self.cluster = cluster
        self.problem = None if scheduler else NONE_ON_PATH
        self.tried = threading.Event()  # every question has been put at least once
        self.tried.set()
        self._scheduler, self._jobs, self._clock = scheduler, jobs, clock
        self._wanted, self._closed, self._lock = threading.Event(), threading.Event(), threading.Lock()
        self._node = ""
        self._with_processes: Collection[str] = ()
        self._pending: dict[str | None, None] = {}  # raw ids in the order to ask, and None for a search
        self._answers: list[Answer] = []
        if scheduler:
            threading.Thread(target=self._serve, args=(scheduler,), name="poller", daemon=True).start()

    def ask(self, question: Question, node: str, with_processes: Collection[str]) -> None:
        if not self._scheduler:
            return
        with self._lock:
            self._node, self._with_processes = node, with_processes
            self._pending |= dict.fromkeys(sorted(question.jobids))
            if question.search or None in self._pending or len(self._pending) > _MOST_SINGLE_QUESTIONS:
                self._pending = {None: None}
            self.tried.clear()
            self._wanted.set()

    def take(self) -> Answer | None:
        return self._answers.pop(0) if self._answers else None

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _serve(self, scheduler: Scheduler) -> None:
        gap: float = _SHORTEST_GAP
        while self._wanted.wait() and not self._closed.is_set():
            with self._lock:
                self._wanted.clear()
                left, self._pending = list(self._pending), {}
            try:
                while left and not self._closed.is_set():
                    self._answers.append(answer := self._question(scheduler, left[0]))
                    # Some schedulers list the node's other jobs too.
                    left = [jobid for jobid in left[1:] if jobid not in answer.jobs]
                self.cluster = self.cluster or scheduler.cluster()
                self.problem, gap = None, _SHORTEST_GAP
            except Exception as error:  # or the thread would end unnoticed
                if not isinstance(error, JobwardenError):
                    log.exception("asking the scheduler failed")
                self.problem, gap = str(error) or repr(error), min(gap * 2, _LONGEST_BACK_OFF)
            self._end_round(left)
            self._closed.wait(gap * random.uniform(0.5, 1))  # so that the nodes do not all come back at once

    def _end_round(self, unanswered: list[str | None]) -> None:
        with self._lock:
            if not self._wanted.is_set():
                self.tried.set()
            if self.problem:
                # The one that failed goes last, so that it holds up no other.
                self._pending |= dict.fromkeys(unanswered[1:] + unanswered[:1])
                if None in self._pending:
                    self._pending = {None: None}
                self._wanted.set()

    def _question(self, scheduler: Scheduler, jobid: str | None) -> Answer:
        asked, listed, changing = self._clock.monotonic(), {}, set()
        for job in scheduler.jobs_on(self._node, jobid):
            if job.state is State.CHANGING:
                changing.add(job.raw_id)
            elif job.live and (here := self._allocation(job)):
                listed[job.raw_id] = Listed(_grant(job, here), job.started, job.elapsed)
        all_found = all(one in self._with_processes for one in listed)
        return Answer(asked, jobid, listed, changing, None if all_found else self._jobs.users_outside_jobs())

    def _allocation(self, job: Job) -> Allocation | None:
        exact = [part for part in job.nodes if part.node == self._node]
        alike = exact or [part for part in job.nodes if short_host(part.node) == short_host(self._node)]
        return alike[0] if len(alike) == 1 else None


def _grant(job: Job, here: Allocation) -> Grant:
    try:
        uid = pwd.getpwnam(job.user).pw_uid
    except (KeyError, ValueError):
        uid = None
    return Grant(
        user=job.user,
        uid=uid,
        account=job.account,
        partition=job.partition,
        restarts=job.restarts,
        cpus=here.cpus,
        gpus=None if job.unlisted_gpus else here.gpus,
        shared=here.shared,
    )
