"""Stores Jobstats' summary of each finished job where `jobstats` and `reportseff` look for it."""

import time

from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.model.job import State
from jobwarden.report.js1 import js1
from jobwarden.schedulers.base import Scheduler, SchedulerError

MARK = "summaries"
TRIES = 10  # the accounting database hears of a job's end a little after we do
MOST_WAITING = 20_000
TIME_A_PASS = 5  # seconds


class Summaries:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting = ledger.mark(MARK, dict[int, int]) or {}  # tries so far, by run

    def add(self, record: RunRecord) -> None:
        if record.job.state is not State.REQUEUED and len(self._waiting) < MOST_WAITING:
            self._waiting[record.id] = 0

    def store_due(self, scheduler: Scheduler) -> bool:
        """Returns whether it stored any."""
        if not self._waiting:
            return False
        stop, failure, stored = time.monotonic() + TIME_A_PASS, None, False
        for run_id in list(self._waiting):
            if time.monotonic() > stop:
                break
            tries, record = self._waiting.pop(run_id) + 1, self._ledger.run(run_id)
            try:
                if record:
                    scheduler.store_summary(record.job, js1(record.job, record.usage))
                    stored = True
            except SchedulerError as error:
                if tries < TRIES:
                    self._waiting[run_id] = tries
                if tries in (1, TRIES):
                    failure = error
        with self._ledger.transaction():
            self._ledger.set_mark(MARK, self._waiting)
        if failure:
            raise failure
        return stored
