"""Records the runs that are due: when they start or end, before a mail, and at a checkpoint."""

import logging
import re
from collections.abc import Callable
from math import ceil

from msgspec.structs import replace

from jobwarden.evaluator.health import Health
from jobwarden.evaluator.mail.hangs import HANG_MAIL, hang_to_tell
from jobwarden.evaluator.recorder.accounts import Accounts
from jobwarden.evaluator.recorder.collect import Collected, collect
from jobwarden.evaluator.recorder.coordinators import CoordinatorCopier
from jobwarden.evaluator.recorder.summaries import Summaries
from jobwarden.evaluator.recorder.suspicions import Suspicions, examine, save_suspicions
from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.database import LedgerError, ledger_errors
from jobwarden.ledger.outbox import Queued, enqueue
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.unrecorded import count_owed, due_runs, owe, settle
from jobwarden.ledger.writer import Ledger
from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import DAY
from jobwarden.report.totals import totals
from jobwarden.schedulers.base import SchedulerError
from jobwarden.telemetry.base import TelemetryError

log = logging.getLogger(__name__)

RUNS_A_BATCH = 100
EARLIER_BATCHES_A_PASS = 100
CHECKPOINTS_A_CYCLE = 300
LONGEST_CHECKPOINT = 30  # cycles
ANNOUNCE_WITHIN = 5  # cycles after its end, also if a node has not answered
GIVE_UP_AFTER = 7 * DAY  # as long as an agent keeps an ended job

_REPORT_ASKED = re.compile(r"jobwarden:report\b", re.IGNORECASE)


class Recorder:
    """`ledger` is a connection of its own. `wiring` may be replaced from another thread."""

    def __init__(self, wiring: Wiring, ledger: Ledger, time: TickClock, health: Health) -> None:
        self.wiring, self._ledger, self._time, self._health = wiring, ledger, time, health
        with ledger_errors(ledger.state_dir):
            self._accounts, self._summaries = Accounts(ledger, time), Summaries(ledger)
        self._coordinators = CoordinatorCopier(ledger, time)

    def run_once(self, between: Callable[[], None] = lambda: None) -> None:
        """Does all that is due. `between` is called between two pieces of work, and may wait."""
        wiring = self.wiring
        stages: list[tuple[str, Callable[[], bool]]] = [
            ("accounting", lambda: self._accounts.read(wiring.scheduler, between)),
            ("recorder", lambda: self._record_due(wiring, between)),
        ]
        if wiring.config.visibility == "owner":
            interval = wiring.config.interval
            stages.append(("coordinators", lambda: self._coordinators.copy_if_due(wiring.scheduler, interval)))
        if wiring.config.jobstats.admin_comment:
            stages.append(("summaries", lambda: self._summaries.store_due(wiring.scheduler)))
        for source, stage in stages:
            try:
                with ledger_errors(self._ledger.state_dir):
                    done_something = stage()
                if done_something or source not in self._health.failing():  # a pass between two tries proves nothing
                    self._health.worked(source)
            except (LedgerError, SchedulerError, TelemetryError) as error:
                self._health.failed(source, error)
        self._look_for_another_evaluator(wiring)

    def _look_for_another_evaluator(self, wiring: Wiring) -> None:
        """It only tells the admins. Anyone may talk to an agent, so what an agent says must not stop enforcement."""
        if other := wiring.usage.other_evaluator((LONGEST_CHECKPOINT + 5) * wiring.config.interval):
            harm = "so owners are warned twice, and a pause or protection here does not bind it; stop one of the two"
            self._health.failed("sole_evaluator", JobwardenError(f"{other} also acts on this cluster, {harm}"))
        else:
            self._health.worked("sole_evaluator")

    def _record_due(self, wiring: Wiring, between: Callable[[], None]) -> bool:
        interval, began = wiring.config.interval, self._time.tick()
        cycles_apart = min(ceil(count_owed(self._ledger) / CHECKPOINTS_A_CYCLE), LONGEST_CHECKPOINT) or 1
        failure, tried = None, set[int]()
        while due := {id: v for id, v in due_runs(self._ledger, began, RUNS_A_BATCH).items() if id not in tried}:
            between()
            tried.update(due)
            runs = [run for run_id in due if (run := self._ledger.run(run_id))]
            now, status = self._time.wall(), self._ledger.status()
            try:
                # Not past the last cycle, since a later suspension is not known yet.
                result = collect(runs, wiring.usage, now, min(status.at, now) if status else now, between)
            except TelemetryError as error:
                failure, result = error, Collected(set(due), set())
            found = {run.id: self._examine(run, wiring) for run in runs}
            with self._ledger.transaction():
                for run in runs:
                    wait = 1 if run.id in result.sampled else _to_checkpoint(run.id, began / interval, cycles_apart)
                    if (suspicions := found[run.id]) and suspicions.watch:
                        wait = min(wait, max(int(wiring.config.diagnosis.min_runtime / interval), 1))
                    self._save(run, wiring, began + (wait - 0.5) * interval, due[run.id], run.id in result.incomplete)
                    if suspicions:
                        self._save_suspicions(run, wiring, suspicions)
        self._charge_earlier_runs(between)
        if failure:
            raise failure
        return bool(tried)

    def _examine(self, run: RunRecord, wiring: Wiring) -> Suspicions | None:
        try:
            return examine(self._ledger, run, wiring.scheduler.kind, wiring.config.diagnosis)
        except (ArithmeticError, LookupError, ValueError):  # a fault in a guess must not stop the recording
            log.exception("cannot examine job %s", run.job.jobid)
            return None

    def _save_suspicions(self, run: RunRecord, wiring: Wiring, found: Suspicions) -> None:
        ledger, wall = self._ledger, self._time.wall()
        if not run.job.holds_gpus or ledger.job(run.id) is None:
            return
        save_suspicions(ledger, run, found)
        if found.hang and hang_to_tell(ledger, run, wiring.config, wall):
            enqueue(ledger, [Queued(HANG_MAIL, found.hang.since, run.job.user, run.id)])

    def _charge_earlier_runs(self, between: Callable[[], None]) -> None:
        """After an upgrade, a part in each pass, so that a large ledger delays neither the start nor other work."""
        for _ in range(EARLIER_BATCHES_A_PASS):
            if not self._ledger.has_uncharged_runs():
                return
            between()
            with self._ledger.transaction():
                self._ledger.charge_earlier_runs(RUNS_A_BATCH)

    def _save(self, run: RunRecord, wiring: Wiring, checkpoint: float, announced: bool, incomplete: bool) -> None:
        ledger, wall, tick, job = self._ledger, self._time.wall(), self._time.tick(), run.job
        if (stored := ledger.job(run.id)) is None:
            return
        ledger.save_usage(run, totals(job, run.usage), wall, tick)
        if stored.state is not job.state:
            return  # a cycle has changed it meanwhile, and made it due again
        ledger.save_job(
            run.id, replace(stored, elapsed=job.elapsed, cpu_seconds=job.cpu_seconds, ended=job.ended), wall
        )
        if job.live:
            owe(ledger, [run.id], checkpoint)
            return
        interval, ago = wiring.config.interval, wall - (job.ended or wall)
        announce = not incomplete or ago >= ANNOUNCE_WITHIN * interval
        if announce and not announced:
            self._announce(run, wiring)
        if incomplete and ago < GIVE_UP_AFTER:
            owe(ledger, [run.id], tick + max(interval, ago) / 2, announced=announced or announce)
        else:
            settle(ledger, run.id)

    def _announce(self, run: RunRecord, wiring: Wiring) -> None:
        job = run.job
        if wiring.config.email and _REPORT_ASKED.search(job.comment):
            enqueue(self._ledger, [Queued("report", job.ended or job.started + job.elapsed, job.user, run.id)])
        if wiring.config.jobstats.admin_comment:
            self._summaries.add(run)


def _to_checkpoint(run_id: int, cycle: float, cycles_apart: int) -> int:
    """In cycles. Runs that were recorded together are spread out."""
    return cycles_apart - (round(cycle) + run_id) % cycles_apart
