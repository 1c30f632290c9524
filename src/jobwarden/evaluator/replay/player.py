"""Plays a policy over the past, through the live policy's own code, and acts on nothing."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Reading
from jobwarden.model.rule import Rule
from jobwarden.model.units import HOUR
from jobwarden.model.verdict import Status, Step, Verdict
from jobwarden.policy.context import CycleContext, Policy
from jobwarden.policy.evidence import job_share
from jobwarden.policy.history import History
from jobwarden.policy.hold import release
from jobwarden.policy.judge import judge_all, judge_runs, rehearse
from jobwarden.policy.judged_run import JudgedRun
from jobwarden.policy.parts import Part, least_work, sampled_part
from jobwarden.policy.protections import Protection
from jobwarden.policy.state import ClusterPolicyState, RunPolicyState


class PastCycle(Struct, frozen=True):
    tick: float
    wall: float
    runs: list[tuple[int, Job, list[Reading]]]  # each live run's id, its job as it then was, and its readings
    paused: bool = False
    resumed: bool = False
    waiting: frozenset[str] = frozenset()
    stopped: float | None = None
    protections: tuple[Protection, ...] = ()


class Fate(Struct, kw_only=True):
    """What a policy would have done to one run."""

    jobid: str
    user: str
    started: float
    rule: str  # the one that cancels, or else the first that warns
    warned_at: float
    warnings: list[str]  # the rule of each
    cancelled_at: float | None = None
    gpu_hours_freed: float = 0.0
    regret: bool = False  # it would have been cancelled, and went on to work


class Replay:
    def __init__(self, rules: Iterable[Rule], interval: float, config: EvaluatorConfig, *, holds: bool = True) -> None:
        """Without `holds` there is no outage hold, and a cycle may then leave out the runs that cannot be in breach."""
        self._judge = judge_all if holds else judge_runs
        self.policy = Policy(list(rules), "observe", interval, config.limits.cancels_per_hour, config.trusted_hardware)
        self.fates: dict[int, Fate] = {}
        self.unjudged = set(self.policy.rules)  # the rules under which no run was yet clear or in breach
        self._cluster = ClusterPolicyState.new()
        self._runs: dict[int, JudgedRun] = {}
        self._left: dict[int, RunPolicyState] = {}  # a run may only have dropped out of one answer of the scheduler
        self._cancelled: dict[int, _CancelledRun] = {}

    def play(self, cycle: PastCycle) -> None:
        context = CycleContext(
            policy=self.policy,
            cluster=self._cluster,
            now=cycle.tick,
            wall=cycle.wall,
            local=datetime.fromtimestamp(cycle.wall),
            paused=cycle.paused,
            waiting=cycle.waiting,
            protections=cycle.protections,
        )
        before, self._runs = self._runs, {}
        for run_id, job, readings in cycle.runs:
            if cancelled := self._cancelled.get(run_id):
                cancelled.follow(job, readings, context)
            else:
                run = before.pop(run_id, None) or JudgedRun(run_id, job, self._left.pop(run_id, RunPolicyState()))
                self._runs[run_id] = run
                run.observe(job, readings, context)
        self._left |= {
            s.id: s.policy_state for s in before.values() if s.policy_state.rule_states or s.policy_state.extensions
        }
        if cycle.stopped is not None:
            self._cluster.stopped = cycle.stopped
        if cycle.resumed:
            release(context)
        self._judge(self._runs.values(), context)
        if self.unjudged:
            verdicts = (verdict for run in self._runs.values() for verdict in run.verdicts)
            self.unjudged -= {verdict.rule for verdict in verdicts if verdict.status in (Status.CLEAR, Status.BREACH)}
        for run, verdict in rehearse(self._runs.values(), context):
            self._note(run, verdict, cycle.wall)

    def recall(
        self, run_id: int, job: Job, earlier: Iterable[tuple[float, list[Reading]]], peaks: dict[str, float]
    ) -> None:
        """Prepares a run that the last cycle left out, from a window of readings by tick and each GPU's peak so far."""
        run = self._runs[run_id] = JudgedRun(run_id, job, self._left.pop(run_id, RunPolicyState()))
        for tick, readings in earlier:
            run.history.add(readings, self.policy.windows, tick)
        run.history.take_gpu_peaks()  # the first reading sums up all that came before it, and looks like a burst
        run.policy_state.note_peaks(peaks, of_each_gpu=self.policy.follows_each_gpu)

    def accused(self, run_id: int) -> tuple[str, ...]:
        """The GPUs for which a run was cancelled."""
        return self._cancelled[run_id].gpus

    def _note(self, run: JudgedRun, verdict: Verdict, wall: float) -> None:
        job = run.job
        if verdict.step is Step.WARN and not verdict.warned:
            first = Fate(
                jobid=job.jobid, user=job.user, started=job.started, rule=verdict.rule, warned_at=wall, warnings=[]
            )
            self.fates.setdefault(run.id, first).warnings.append(verdict.rule)
        elif verdict.step is Step.CANCEL:
            fate = self.fates[run.id]
            fate.rule, fate.cancelled_at = verdict.rule, wall
            self._cancelled[run.id] = _CancelledRun(fate, run, self.policy.rules[verdict.rule], verdict)


class _CancelledRun:
    """Follows a run past the point at which it would have been cancelled."""

    def __init__(self, fate: Fate, run: JudgedRun, rule: Rule, verdict: Verdict) -> None:
        self._fate, self._rule, self.gpus, self._elapsed = fate, rule, verdict.accused, run.job.elapsed
        self._last: dict[str, tuple[str, float, float]] = {}  # by GPU or node: the epoch, busy and observed seconds
        self._cpus = {node: cpus for (metric, node), cpus in run.history.capacities.items() if metric == rule.metric}
        self._history = run.history if rule.sampled else None
        self._latest = dict.fromkeys(self.gpus, 0.0) | self._shares(run.history.newest.values())

    def follow(self, job: Job, readings: list[Reading], context: CycleContext) -> None:
        self._fate.gpu_hours_freed = job.gpu_count * (job.elapsed - self._elapsed) / HOUR
        shares = self._sampled_shares(self._history, readings, context) if self._history else self._shares(readings)
        if shares:
            self._latest |= shares  # a mean needs every GPU, also those that this cycle did not read
            latest = list(self._latest.values())
            use = job_share(self._rule, job, latest) if self._rule.gpus == "mean" else max(latest)
            self._fate.regret |= use >= self._rule.below

    def _sampled_shares(self, history: History, readings: list[Reading], context: CycleContext) -> dict[str, float]:
        """In the rule's unit. The counters alone would mislead under a false zero, or a change of the power limit."""
        history.add(readings, context.policy.windows, context.now)
        shares = {}
        for gpu in self.gpus:
            if (track := history.tracks[self._rule.metric, gpu]).read_at == context.now:
                part = sampled_part(self._rule, Part("", gpu, None, track), history, track.last_step)
                if isinstance(part, Part):
                    shares[gpu] = least_work(part, history, track.last_step)
        return shares

    def _shares(self, readings: Iterable[Reading]) -> dict[str, float]:
        shares = {}
        for reading in readings:
            for part, busy, observed in self._counters(reading):
                if busy is None or observed is None:
                    continue
                epoch, was_busy, was_observed = self._last.get(part, ("", 0.0, 0.0))
                if epoch == reading.epoch and observed > was_observed:
                    shares[part] = (busy - was_busy) / (observed - was_observed)
                self._last[part] = reading.epoch, busy, observed
        return shares

    def _counters(self, reading: Reading) -> Iterator[tuple[str, float | None, float | None]]:
        if cpus := self._cpus.get(reading.node):
            yield reading.node, reading.values.get(Signal.CPU), cpus * reading.clock
        for gpu in reading.gpus:
            if gpu.gpu in self.gpus:
                yield gpu.gpu, gpu.values.get(Signal.GPU_BUSY), gpu.values.get(Signal.GPU_OBSERVED)
