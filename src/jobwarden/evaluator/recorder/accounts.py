"""Takes in the scheduler's accounts: the CPU time and end of each run, and the runs that no cycle saw."""

from collections.abc import Callable

from msgspec.structs import replace

from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.unrecorded import owe
from jobwarden.ledger.writer import Ledger
from jobwarden.model.job import Job, State
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.model.usage import Usage
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals
from jobwarden.schedulers.base import Scheduler

MARK = "accounted_to"
OVERLAP = 5 * MINUTE  # the accounts hear of a job's end late
LONGEST_REACH = 30 * DAY
SPAN, MOST_SPANS = HOUR, 24  # of one question, and in one pass
JOBS_A_TRANSACTION = 200


class Accounts:
    def __init__(self, ledger: Ledger, time: TickClock) -> None:
        """Make it before the first cycle, so that it knows since when the evaluator was down."""
        self._ledger, self._time = ledger, time
        status = ledger.status()
        self._read_to = ledger.mark(MARK, float) or (status.at if status else None)
        self._first = 0.0 if self._read_to else time.wall()  # what ended before the first start is not taken in
        self._done: set[Job] = set()

    def read(self, scheduler: Scheduler, between: Callable[[], None]) -> bool:
        """Up to the last cycle; False before the first. `between` is called between two transactions."""
        if (status := self._ledger.status()) is None:
            return False
        for _ in range(MOST_SPANS):
            since = min(max(self._read_to or self._first, status.at - LONGEST_REACH), status.at)
            until = min(since + SPAN, status.at)
            overlap = max(OVERLAP, 3 * status.interval)
            jobs = scheduler.ended_between(max(since - overlap, self._first), until + 1)
            self._done &= set(jobs)
            new = [job for job in jobs if job not in self._done]
            for start in range(0, len(new), JOBS_A_TRANSACTION):
                between()
                with self._ledger.transaction():
                    done = [
                        job
                        for job in new[start : start + JOBS_A_TRANSACTION]
                        if self._take(job, status.at, status.interval)
                    ]
                self._done.update(done)
            with self._ledger.transaction():
                self._ledger.set_mark(MARK, until)
            self._read_to = until
            if until >= status.at:
                break
        return True

    def _take(self, job: Job, last_cycle: float, interval: float) -> bool:
        """False if a cycle has yet to record the job's end, or may still do so."""
        run = self._ledger.run_started_near(job.raw_id, job.started, 0)
        if run and not run.job.live:
            self._amend(run, job)
        elif not run and (job.ended or 0) < last_cycle - interval:
            self._add(job, interval)
        else:
            return False
        return True

    def _amend(self, run: RunRecord, job: Job) -> None:
        known, wall = run.job, self._time.wall()
        run.job = replace(known, cpu_seconds=job.cpu_seconds, oom_killed=job.oom_killed)
        if known.exit_code is None and known.exit_signal is None:
            run.job = replace(run.job, exit_code=job.exit_code, exit_signal=job.exit_signal)
        if run.progress.gone_by:
            # A suspension that no cycle saw can only be placed somewhere after the last one.
            unseen = (
                job.last_suspend and (job.ended or 0) - run.judged - (job.elapsed - (run.progress.elapsed or 0)) > 5
            )
            run.job = replace(run.job, state=job.state, ended=job.ended, elapsed=job.elapsed)
            run.progress.note(
                replace(job, last_suspend=job.last_suspend if unseen else known.last_suspend), known, run.judged, wall
            )
            self._ledger.save_verdicts([run])
            owe(self._ledger, [run.id])
        if run.job != known:
            self._ledger.save_job(run.id, run.job, wall)
            self._ledger.save_usage(run, totals(run.job, run.usage), wall, self._time.tick())

    def _add(self, job: Job, interval: float) -> None:
        before = self._ledger.run_before(job.raw_id, job.started)
        number = before.run + 1 if before and before.job.state is State.REQUEUED else 0
        run = RunRecord(self._ledger.new_run_id(), job.restarts or number, job, Usage(step=interval), RunPolicyState())
        run.progress.note(job, None, job.started, self._time.wall())
        self._ledger.add_run(run, totals(job, run.usage), self._time.wall(), self._time.tick())
        owe(self._ledger, [run.id], announced=False)
