"""The live runs: kept in step with the scheduler, and with the ledger."""

from collections import Counter
from itertools import pairwise
from math import ceil, inf

from msgspec.structs import replace

from jobwarden.ledger.records import RunObservation, RunRecord
from jobwarden.ledger.unrecorded import owe
from jobwarden.ledger.writer import Ledger
from jobwarden.model.job import Job, RunKey, State
from jobwarden.model.readings import Readings
from jobwarden.model.rule_metrics import GPU_SM_ACTIVITY
from jobwarden.model.usage import Usage
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.policy.context import CycleContext, Policy
from jobwarden.policy.extension import Extension
from jobwarden.policy.history import readings_of
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.state import NEVER, RunPolicyState
from jobwarden.policy.track import LONGEST_LAG
from jobwarden.report.totals import totals

RESTORED_FRAMES = 60  # counters lose no time when frames are skipped
EARLIER_RUNS = 20  # looked at for a new run; a scrontab job keeps its id through every one
MAIL_NOTICE = 5  # cycles: how long before a mail the recorder is asked for the run, and how often


class LiveRun(JudgedRun):
    __slots__ = ("checked", "hurried", "judged", "listed", "number", "progress")

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.id, record.job, record.policy_state)
        self.number, self.verdicts = record.run, record.verdicts
        self.judged, self.progress = record.judged, record.progress
        self.listed = record.job  # as of the last listing; the canceller's lookups change `job` too
        self.checked = NEVER  # when the canceller last took it up
        self.hurried = NEVER  # when the recorder was last asked for it

    @property
    def was_pushed_out(self) -> bool:
        """True if it was last seen running no later than our signal or cancellation could have ended it."""
        return 0 < self.judged <= self.policy_state.pushed_until

    def may_be_mailed_soon(self, context: CycleContext) -> bool:
        """True while it is in breach, or could be within MAIL_NOTICE cycles."""
        notice = MAIL_NOTICE * context.policy.interval
        for verdict in self.verdicts:
            if verdict.rehearsal:
                continue
            rule = context.policy.rules[verdict.rule]
            below = rule.below / rule.scale(verdict.evidence[0].power_limit if verdict.evidence else None)
            if verdict.use is not None and verdict.use < below + notice / rule.over:
                return True
            too_early = verdict.status is Status.UNKNOWN and verdict.obstacle is Obstacle.NOT_WARNED
            if too_early and self.job.elapsed + notice >= rule.grace + rule.over:
                return True
        return False


class LiveRuns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.live = {record.job.key: LiveRun(record) for record in ledger.live_runs()}
        # These two stay until a transaction has saved them.
        self._changed: dict[int, LiveRun] = {}  # whose job differs from the ledger's in more than its run time
        self._new: set[int] = set()
        self._finished: set[RunKey] = set()  # recorded, and still listed by the scheduler

    def restore_history(self, policy: Policy) -> None:
        cycles, windows = self._ledger.cycles(), policy.windows
        reach = cycles[-1][1] - max(windows.values(), default=0) if cycles else 0
        wanted = cycles[-1 - sum(tick > reach for _, tick, _ in cycles[1:]) :]
        by_id = {run.id: run for run in self.live.values()}
        for cycle_id, _, _ in _frames_to_restore(wanted, policy):
            frame = self._ledger.frame(cycle_id)
            for seen in frame.sightings if frame else ():
                if frame and (run := by_id.get(seen.run_id)):
                    run.history.add(seen.readings, windows, frame.tick)
                    if cycle_id == wanted[0][0]:
                        run.history.take_gpu_peaks()  # of the whole past as one step; the policy state has true ones

    def update(
        self, jobs: list[Job], readings: Readings, context: CycleContext
    ) -> tuple[list[RunObservation], list[tuple[LiveRun, Extension]]]:
        """Returns what was seen of the live runs, and the extensions that are new."""
        before, self.live = self.live, {}
        seen, extensions = [], []
        try:
            for job in jobs:
                key = job.key
                if key in self.live or (not job.live and key in self._finished):
                    continue
                if (run := before.get(key) or self._admit(job)) is None:
                    continue
                job = _completed(job, run.job)
                run.progress.note(job, run.listed if run.judged else None, run.judged, context.wall)
                if job.live:
                    if replace(run.listed, elapsed=job.elapsed, cpu_seconds=job.cpu_seconds) != job:
                        self._changed[run.id] = run
                    self.live[key], run.listed, run.judged = run, job, context.wall
                    own = readings_of(job, readings.get(job.raw_id, []))
                    extensions += [(run, extension) for extension in run.observe(job, own, context)]
                    requests = run.policy_state.requests
                    seen.append(RunObservation(run.id, job.state, job.elapsed, job.last_suspend, requests, own))
                else:
                    self._end(run, job)
                before.pop(key, None)
        except BaseException:
            self.live |= before  # a ledger that cannot be read must not make us forget the rest
            raise
        requeued = {run.job.raw_id for run in self.live.values() if run.number}
        starts = {job.raw_id: job.started for job in jobs} if before else {}
        for run in before.values():
            state = State.REQUEUED if run.job.raw_id in requeued else State.ENDED
            self._end(run, replace(run.job, state=state, ended=run.judged))
            next_start = starts.get(run.job.raw_id, 0)  # it was over when the job's next run began
            run.progress.gone_by = min(next_start, context.wall) if next_start > run.job.started else context.wall
        self._finished = {job.key for job in jobs if not job.live}
        self._count_sharers()
        return seen, extensions

    def save(self, context: CycleContext) -> None:
        """Call in a transaction, and `saved` after it. The runs' usage is left to the recorder."""
        ledger, interval = self._ledger, float(context.policy.interval)
        for run in self._changed.values():
            if run.id in self._new:
                record = RunRecord(run.id, run.number, run.job, Usage(step=interval), run.policy_state)
                ledger.add_run(record, totals(run.job, record.usage), context.wall, context.now)
            else:
                ledger.save_job(run.id, run.job, context.wall)
        ledger.save_verdicts([*(run for run in self._changed.values() if not run.job.live), *self.live.values()])
        long_ago = context.now - MAIL_NOTICE * interval
        hurried = [run for run in self.live.values() if run.hurried <= long_ago and run.may_be_mailed_soon(context)]
        for run in hurried:
            run.hurried = context.now
        owe(ledger, [id for id, run in self._changed.items() if run.job.live or id in self._new], announced=False)
        owe(ledger, [*self._changed, *(run.id for run in hurried)])

    def saved(self) -> None:
        self._changed.clear()
        self._new.clear()

    def _admit(self, job: Job) -> LiveRun | None:
        """A run that is not in memory: a new one, or one that dropped out of the scheduler's answers."""
        stored = self._ledger.latest_runs(job.raw_id, EARLIER_RUNS)
        earlier = [self._changed.get(record.id) or LiveRun(record) for record in stored]
        if run := next((run for run in earlier if run.job.key == job.key), None):
            if not job.live and run.job.state not in (State.ENDED, State.REQUEUED):
                return None
        else:
            if job.restarts:  # the run before this one goes last, also if the clock was set back before it began
                earlier.sort(key=lambda run: run.number + 1 == job.restarts)
            same_job = [run for run in earlier if job.submitted is not None and run.job.submitted == job.submitted]
            number = job.restarts or (same_job[-1].number + 1 if same_job else 0)
            run = LiveRun(RunRecord(self._ledger.new_run_id(), number, job, Usage(step=0), RunPolicyState()))
            self._new.add(run.id)
            run.policy_state.came_back = bool(number and earlier) and earlier[-1].was_pushed_out
            if number and earlier and earlier[-1].job.state is State.ENDED:
                self._end(earlier[-1], replace(earlier[-1].job, state=State.REQUEUED))
        self._changed[run.id] = run
        return run

    def _end(self, run: LiveRun, job: Job) -> None:
        run.job = replace(job, comment=job.comment or run.job.comment)
        self._changed[run.id] = run

    def _count_sharers(self) -> None:
        shared = [
            (run, gpus)
            for run in self.live.values()
            if (gpus := [(held.node, index) for held in run.job.nodes if held.shared for index in held.gpus])
        ]
        counts = Counter(gpu for _, gpus in shared for gpu in gpus)
        for run, gpus in shared:
            most = {(node, index): count for node, index, count in run.progress.sharers}
            run.progress.sharers = tuple((*gpu, max(counts[gpu], most.get(gpu, 0))) for gpu in gpus)


def _frames_to_restore(cycles: list[tuple[int, float, float]], policy: Policy) -> list[tuple[int, float, float]]:
    """More of them within the windows of power and SM activity, which long steps would leave unknown."""
    kept = {*cycles[:-1][:: ceil(len(cycles) / RESTORED_FRAMES) or 1], *cycles[-1:]}
    for metric, window in {(rule.metric, rule.over) for rule in policy.rules.values() if rule.sampled}:
        last = -inf
        step = min(window / RESTORED_FRAMES, LONGEST_LAG if metric == GPU_SM_ACTIVITY.name else inf)
        for cycle, (_, next_tick, _) in pairwise(cycles):
            if next_tick > max(cycles[-1][1] - window, last + step):
                kept.add(cycle)
                last = cycle[1]
    return [cycle for cycle in cycles if cycle in kept]


def _completed(job: Job, known: Job) -> Job:
    """Schedulers forget parts of an allocation as soon as its job begins to end, and a name lookup can fail."""
    if job.owner_unknown and not known.owner_unknown:
        job = replace(job, user=known.user, owner_unknown=False)
    ending = not job.live or (job.state is State.CHANGING and job.gpu_count < known.gpu_count)
    if ending and known.nodes:
        return replace(job, nodes=known.nodes, unlisted_gpus=known.unlisted_gpus, unasked_gpus=known.unasked_gpus)
    return job
