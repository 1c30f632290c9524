"""The live runs: kept in step with the scheduler, and with the ledger."""

from collections import Counter
from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from jobwarden.evaluator.turns import Turn
from jobwarden.ledger.records import RunObservation, RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.measure.usage import fold
from jobwarden.model.job import Job, RunKey, State
from jobwarden.model.metrics import METRICS
from jobwarden.model.readings import Reading, Readings, Values
from jobwarden.model.usage import Usage
from jobwarden.policy.context import CycleContext
from jobwarden.policy.extension import Extension
from jobwarden.policy.history import CAPACITIES, Windows, readings_of
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.state import NEVER, RunPolicyState
from jobwarden.report.totals import totals

RESTORED_FRAMES = 60  # counters lose nothing when frames are skipped
EARLIER_RUNS = 20  # looked at for a new run; a scrontab job keeps its id through every one

_FOR_POLICY = frozenset([signal for signal, metric in METRICS.items() if metric.use == "policy"]) | {*CAPACITIES}


class LiveRun(JudgedRun):
    __slots__ = ("_saved_peak", "_saved_quiet", "checked", "judged", "number", "usage")

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.id, record.job, record.policy_state)
        self.number, self.usage, self.verdicts, self.judged = record.run, record.usage, record.verdicts, record.judged
        self.checked = NEVER  # when the canceller last took it up
        self.note_saved()

    def note_saved(self) -> None:
        self._saved_peak, self._saved_quiet = self.policy_state.gpu_peak, self.policy_state.quiet_since.copy()

    def has_unsaved_work(self, never_used_below: list[float]) -> bool:
        """What spares a job in an outage or under `never_used`. The frames that a restart reads can hide it."""
        if self.policy_state.quiet_since != self._saved_quiet:
            return True
        return any(self._saved_peak < below <= self.policy_state.gpu_peak for below in never_used_below)

    def record(self) -> RunRecord:
        return RunRecord(self.id, self.number, self.job, self.usage, self.policy_state, self.verdicts, self.judged)


class LiveRuns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.live = {record.job.key: LiveRun(record) for record in ledger.live_runs()}
        self.just_ended: dict[int, LiveRun] = {}  # these, and the next, stay until a transaction has saved them
        self._unsaved: dict[int, LiveRun] = {}
        self._finished: set[RunKey] = set()  # recorded, and still listed by the scheduler
        self._last_id = ledger.last_run_id()

    def restore_history(self, windows: Windows) -> None:
        cycles = self._ledger.cycles()
        reach = cycles[-1][1] - max(windows.values(), default=0) if cycles else 0
        wanted = cycles[-1 - sum(tick > reach for _, tick, _ in cycles[1:]) :]
        by_id = {run.id: run for run in self.live.values()}
        for cycle_id, _, _ in wanted[:-1][:: ceil(len(wanted) / RESTORED_FRAMES) or 1] + wanted[-1:]:
            frame = self._ledger.frame(cycle_id)
            for sighting in frame.sightings if frame else ():
                if frame and (run := by_id.get(sighting.run_id)):
                    run.history.add(sighting.readings, windows, frame.tick)
                    if cycle_id == wanted[0][0]:
                        run.history.take_gpu_peak()  # of the whole past as one step; the policy state has the true one

    def update(
        self, jobs: list[Job], readings: Readings, context: CycleContext
    ) -> tuple[list[RunObservation], list[tuple[LiveRun, Extension]]]:
        """Returns what was seen of the live runs, and the extensions that are new."""
        before, self.live = self.live, {}
        sightings, extensions = [], []
        try:
            for job in jobs:
                key = job.key
                if key in self.live or (not job.live and key in self._finished):
                    continue
                if (run := before.get(key) or self._admit(job, context.policy.interval)) is None:
                    continue
                job = _with_allocation(job, run.job)
                if job.owner_unknown and not run.job.owner_unknown:
                    job = replace(job, user=run.job.user, owner_unknown=False)
                own = readings_of(job, readings.get(job.raw_id, []))
                fold(run.usage, job, own)
                if job.live:
                    if job.state is not run.job.state:
                        self._unsaved[run.id] = run
                    self.live[key], run.judged = run, context.wall
                    extensions += [(run, extension) for extension in run.observe(job, own, context)]
                    seen = [_for_policy(reading) for reading in own]
                    sightings.append(
                        RunObservation(
                            run.id, job.state, job.elapsed, job.last_suspend, run.policy_state.requests, seen
                        )
                    )
                else:
                    self._end(run, job)
                before.pop(key, None)
        except BaseException:
            self.live |= before  # a ledger that cannot be read must not make us forget the rest
            raise
        requeued = {run.job.raw_id for run in self.live.values() if run.number}
        for run in before.values():
            state = State.REQUEUED if run.job.raw_id in requeued else State.ENDED
            self._end(run, replace(run.job, state=state, ended=run.judged))
        self._finished = {job.key for job in jobs if not job.live}
        self._count_sharers()
        return sightings, extensions

    def save(self, turn: Turn, context: CycleContext) -> None:
        """In a transaction. On a large cluster the runs take turns, but what a later decision rests on never waits."""
        whole = self._unsaved | self.just_ended
        never_used_below: list[float] = [rule.below for rule in context.policy.rules.values() if rule.only_if]
        for run in self.live.values():
            policy_state = run.policy_state
            pressing = policy_state.rule_states or policy_state.extensions or policy_state.unsettled == context.now
            if turn.includes(run.job) or run.id in whole:
                whole[run.id] = run
            elif pressing or run.has_unsaved_work(never_used_below):
                self._ledger.save_policy_state(run.record())
        for run in whole.values():
            self._ledger.save_run(run.record(), totals(run.job, run.usage), context.wall, context.now)

    def saved(self) -> None:
        for run in self.live.values():
            run.note_saved()
        self._unsaved.clear()
        self.just_ended.clear()

    def _admit(self, job: Job, interval: float) -> LiveRun | None:
        """A run that is not in memory: a new one, or one that dropped out of the scheduler's answers."""
        earlier = list(self._earlier(job))
        if run := next((run for run in earlier if run.job.key == job.key), None):
            if not job.live and run.job.state not in (State.ENDED, State.REQUEUED):
                return None
            self.just_ended.pop(run.id, None)
        else:
            same_job = [run for run in earlier if job.submitted is not None and run.job.submitted == job.submitted]
            number = same_job[-1].number + 1 if same_job else 0
            self._last_id += 1
            run = LiveRun(
                RunRecord(self._last_id, job.restarts or number, job, Usage(step=float(interval)), RunPolicyState())
            )
            if run.number and earlier and earlier[-1].job.state is State.ENDED:
                earlier[-1].job = replace(earlier[-1].job, state=State.REQUEUED)
                self._unsaved[earlier[-1].id] = earlier[-1]
        self._unsaved[run.id] = run
        return run

    def _earlier(self, job: Job) -> Iterator[LiveRun]:
        for record in self._ledger.latest_runs(job.raw_id, EARLIER_RUNS):
            yield self.just_ended.get(record.id) or LiveRun(record)

    def _end(self, run: LiveRun, job: Job) -> None:
        run.job = replace(job, comment=job.comment or run.job.comment)
        self.just_ended[run.id] = run

    def _count_sharers(self) -> None:
        nodes = (node for run in self.live.values() for node in run.usage.nodes.values())
        shared = [(uuid, gpu) for node in nodes for uuid, gpu in node.gpus.items() if gpu.shared]
        counts = Counter(uuid for uuid, _ in shared)
        for uuid, gpu in shared:
            gpu.sharers = max(gpu.sharers, counts[uuid])


def _with_allocation(job: Job, known: Job) -> Job:
    """Schedulers forget parts of an allocation as soon as its job begins to end."""
    ending = not job.live or (job.state is State.CHANGING and job.gpu_count < known.gpu_count)
    return replace(job, nodes=known.nodes, unlisted_gpus=known.unlisted_gpus) if ending and known.nodes else job


def _for_policy(reading: Reading) -> Reading:
    if reading.values.keys() <= _FOR_POLICY:
        return reading
    gpus = tuple(replace(gpu, values=_policy_values(gpu.values)) for gpu in reading.gpus)
    return replace(reading, values=_policy_values(reading.values), gpus=gpus)


def _policy_values(values: Values) -> Values:
    return {signal: value for signal, value in values.items() if signal in _FOR_POLICY}
