"""Asks the scheduler about this node's jobs, on a thread of its own so that no tick waits for an answer."""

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
from jobwarden.schedulers.base import Scheduler
from jobwarden.schedulers.node import Grant
from jobwarden.system.clock import Clock

log = logging.getLogger(__name__)

_SHORTEST_GAP = 2  # jobs that start within it share one question
_LONGEST_BACK_OFF = 60


class Listed(Struct, frozen=True):
    grant: Grant
    started: float
    elapsed: float


class Answer(Struct, frozen=True):
    asked: float
    jobs: dict[str, Listed]  # by raw id
    changing: set[str]  # starting or stopping; what the scheduler says of them may be of another run
    users_outside_jobs: set[str] | None


class Asker:
    def __init__(self, scheduler: Scheduler | None, node: str, jobs: JobSource, clock: Clock, cluster: str | None):
        self.cluster = cluster
        self.problem = None if scheduler else "neither squeue (Slurm) nor bjobs (LSF) is on PATH"
        self.tried = threading.Event()
        self._node, self._jobs, self._clock = node, jobs, clock
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._with_processes: Collection[str] = ()
        self._answers: list[Answer] = []
        if scheduler:
            threading.Thread(target=self._serve, args=(scheduler,), name="asker", daemon=True).start()
        else:
            self.tried.set()

    def ask(self, with_processes: Collection[str]) -> None:
        self._with_processes = with_processes
        self._wanted.set()

    def take(self) -> Answer | None:
        return self._answers.pop(0) if self._answers else None

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _serve(self, scheduler: Scheduler) -> None:
        gap: float = _SHORTEST_GAP
        while self._wanted.wait() and not self._closed.is_set():
            self._wanted.clear()
            try:
                self._answers.append(self._question(scheduler))
                self.cluster = self.cluster or scheduler.cluster()
                self.problem, gap = None, _SHORTEST_GAP
            except Exception as error:  # or the thread would end unnoticed
                if not isinstance(error, JobwardenError):
                    log.exception("asking the scheduler failed")
                self.problem, gap = str(error) or repr(error), min(gap * 2, _LONGEST_BACK_OFF)
                self._wanted.set()
            self.tried.set()
            self._closed.wait(gap * random.uniform(0.75, 1))  # so that the nodes do not all come back at once

    def _question(self, scheduler: Scheduler) -> Answer:
        asked, listed, changing = self._clock.monotonic(), {}, set()
        for job in scheduler.jobs_on(self._node):
            if job.state is State.CHANGING:
                changing.add(job.raw_id)
            elif job.live and (here := self._allocation(job)):
                listed[job.raw_id] = Listed(_grant(job, here), job.started, job.elapsed)
        all_found = all(jobid in self._with_processes for jobid in listed)
        return Answer(asked, listed, changing, None if all_found else self._jobs.users_outside_jobs())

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
