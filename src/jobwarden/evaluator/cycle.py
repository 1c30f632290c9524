"""The enforcer. One cycle: read the scheduler and the agents, judge, record, and only then act."""

import logging
from collections import Counter
from datetime import datetime

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.canceller import Canceller
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.mail.outbox import Outbox
from jobwarden.evaluator.mail.warner import warn_owners
from jobwarden.evaluator.pause import PauseSwitch, read_switch
from jobwarden.evaluator.protections import FILE_NAME as PROTECTIONS_FILE
from jobwarden.evaluator.protections import ProtectionsError, events, read_protections
from jobwarden.evaluator.runs import LiveRuns
from jobwarden.evaluator.tell_jobs import tell_jobs
from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.database import LedgerError, ledger_errors
from jobwarden.ledger.records import CycleRecord, EvaluatorHealth, EvaluatorStatus
from jobwarden.ledger.unrecorded import count_owed
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.model.readings import Readings
from jobwarden.model.text import counted
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Status, Step
from jobwarden.policy.context import CycleContext
from jobwarden.policy.coverage import coverage_of
from jobwarden.policy.describe import describe_test
from jobwarden.policy.hold import release
from jobwarden.policy.judge import judge_all, rehearse
from jobwarden.policy.protections import Protection
from jobwarden.policy.state import Hold
from jobwarden.schedulers.base import SchedulerError
from jobwarden.system.clock import Clock
from jobwarden.telemetry.base import TelemetryError

log = logging.getLogger(__name__)


class Enforcer:
    def __init__(self, wiring: Wiring, ledger: Ledger, clock: Clock, health: Health) -> None:
        self._ledger, self._health = ledger, health
        self.rewire(wiring)
        with ledger_errors(ledger.state_dir):
            self._action_log = ActionLog(ledger, clock, health)
            self._switch = ledger.mark("switch", PauseSwitch) or PauseSwitch()
            self._saved_health = ledger.health()
            self._runs = LiveRuns(ledger)
            self._runs.restore_history(self._policy)
        self._outbox = Outbox(self._action_log)
        self._coverage = self._saved_health.coverage
        self._rebooted = self._action_log.time.lost_count  # until a frame says so

    @property
    def interval(self) -> float:
        return self._policy.interval

    @property
    def time(self) -> TickClock:
        return self._action_log.time

    def rewire(self, wiring: Wiring) -> None:
        self._wiring, self._policy = wiring, wiring.config.policy()
        self._health.cluster = wiring.cluster
        self._health.configured(self._policy)

    def run_once(self) -> None:
        for stage in (self._cycle, self._tell, self._save_health):
            try:
                with ledger_errors(self._ledger.state_dir):
                    stage()
            except SchedulerError as error:
                self._health.failed("scheduler", error)
            except LedgerError as error:
                self._health.failed("ledger", error)

    def _cycle(self) -> None:
        action_log, wiring, began = self._action_log, self._wiring, self._action_log.time.tick()
        queue = wiring.scheduler.queue()
        self._health.worked("scheduler")
        now, wall = action_log.time.tick(), action_log.time.wall()
        readings = self._read(queue.jobs)
        switch = read_switch(wiring.config.state_path, self._switch.at)
        protections = self._read_protections()
        context = CycleContext(
            policy=self._policy,
            cluster=action_log.cluster,
            now=now,
            wall=wall,
            local=datetime.fromtimestamp(wall),
            paused=switch.stops(wall) or protections is None,
            waiting=queue.waiting,
            paused_until=switch.until if switch.stops(wall) else None,
            protections=tuple(each for each in protections or () if each.in_force(wall)),
        )
        signalled = [run for run in self._runs.live.values() if run.policy_state.signals]
        sightings, extensions = self._runs.update(queue.jobs, readings, context)
        for run, extension in extensions:
            action_log.note_extension(run, extension, context.policy)
        if protections is not None:
            self._note_protections(protections, wall)
        interrupted = self._rebooted or switch != self._switch
        resumed = self._judge(switch, context)
        stopped = action_log.cluster.stopped if interrupted else None
        frame = CycleRecord(now, wall, sightings, context.paused, resumed, queue.waiting, stopped, context.protections)
        self._record(frame, context)
        self._rebooted = False

        runs = self._runs.live.values()
        canceller = Canceller(context, switch, wiring, action_log)
        canceller.settle_intents()
        canceller.count_signalled(run for run in signalled if not run.job.live)
        canceller.cancel_due(runs)
        warn_owners(runs, context, wiring, action_log)
        jobs = {run.id: run.job for run in runs}
        warnings = (action for action in action_log.news if action.kind is Kind.WARN and action.outcome is Outcome.DONE)
        tell_jobs([(jobs[each.run_id], each) for each in warnings if each.run_id in jobs], wiring, action_log.time)
        self._coverage = coverage_of(runs, context.policy)
        self._health.cycle_ended(runs, self._coverage, context, action_log.time.tick() - began)
        log.info("%s", self._summary(context))

    def _tell(self) -> None:
        self._outbox.post(self._wiring)
        self._outbox.send(self._wiring)

    def _save_health(self) -> None:
        """For `status`, also when the cycle has failed."""
        health = EvaluatorHealth(self._coverage, self._health.failing())
        if health != self._saved_health:
            with self._ledger.transaction():
                self._ledger.set_mark("health", health)
            self._saved_health = health

    def _read(self, jobs: list[Job]) -> Readings:
        """With no readings the jobs are still followed, and soon count as unknown."""
        nodes = {held.node for job in jobs if job.live for held in job.nodes}
        try:
            readings = self._wiring.telemetry.read(nodes, self._policy.signals)
        except TelemetryError as error:
            self._health.failed("telemetry", error)
            return {}
        self._health.worked("telemetry")
        return readings

    def _read_protections(self) -> tuple[Protection, ...] | None:
        """None if they are not known, which counts as a pause."""
        try:
            protections = read_protections(self._wiring.config.state_path)
        except ProtectionsError as error:
            self._health.failed("protections", error)
            return None
        self._health.worked("protections")
        return protections

    def _note_protections(self, protections: tuple[Protection, ...], wall: float) -> None:
        noted, names = self._action_log.cluster.noted_protections, set()
        for name, protection, action in events(protections):
            names.add(name)
            if name in noted:
                continue
            runs = [run for run in self._runs.live.values() if protection.covers(run.job)]
            if runs and protection.kind == "job":
                action.user, action.run_id = runs[0].job.user, None if runs[1:] else runs[0].id
            if action.kind is Kind.PROTECT and not protection.in_force(wall):  # it came and went between two cycles
                for run in runs:
                    run.lapse_warnings()
            self._action_log.note(action, post=True)
        self._action_log.cluster.noted_protections = names

    def _judge(self, switch: PauseSwitch, context: CycleContext) -> bool:
        """Returns whether an admin has resumed since the cycle before."""
        action_log, policy, runs = self._action_log, context.policy, self._runs.live.values()
        hold, resumed = action_log.cluster.hold, switch.at != self._switch.at and not switch.paused
        if switch != self._switch:
            action_log.note_event(Kind.PAUSE if switch.paused else Kind.RESUME, str(switch), actor=switch.by)
            action_log.cluster.stopped, self._switch = context.now, switch
        if resumed:
            release(context)
        told = hold.told if hold else None
        judge_all(runs, context)
        self._note_hold(hold, told, resumed, context)
        for run in runs:
            for verdict in run.due(Step.ALL_CLEAR):
                action_log.note_all_clear(run, policy.rules[verdict.rule], verdict)
        for judged, verdict in rehearse(runs, context):  # last, since it may judge a run again
            action_log.note(action_log.action_on(judged, policy.rules[verdict.rule], verdict, Outcome.REHEARSED))
        return resumed

    def _note_hold(self, before: Hold | None, told: float | None, resumed: bool, context: CycleContext) -> None:
        """`told` is when the admins had last been told of the hold `before`."""
        hold = context.cluster.hold

        def note(kind: Kind, about: Hold, detail: str) -> None:
            tell = context.policy.mode != "observe" and not about.minor
            self._action_log.note_event(kind, detail, mail=tell, post=tell)

        if before and hold is not before:
            note(Kind.HOLD_END, before, "an admin resumed" if resumed else "jobs work again, or the quiet ones ended")
        if hold and hold is not before:
            note(Kind.HOLD, hold, hold.reason)
        elif hold and hold.told != told:
            lasted = format_duration(context.now - hold.began)
            note(Kind.HOLD, hold, f"the hold has lasted at least {lasted}; it began when {hold.reason}")

    def _record(self, frame: CycleRecord, context: CycleContext) -> None:
        ledger, wiring, hold = self._ledger, self._wiring, context.cluster.hold
        keep = wiring.config.retention
        status = EvaluatorStatus(
            cluster=wiring.cluster,
            scheduler=wiring.scheduler.kind,
            mode=context.policy.mode,
            interval=float(context.policy.interval),
            at=context.wall,
            rules={name: describe_test(rule) for name, rule in context.policy.rules.items()},
            pause=self._pause(context),
            hold=hold.reason if hold else None,
            reads_protections=True,
        )
        with self._action_log.transaction():
            # Counted here, since a recorder that is stuck cannot say so.
            self._health.recorder_owes(count_owed(ledger, context.now - context.policy.interval))
            self._runs.save(context)  # before pruning, since it may change a run that is old enough to go
            ledger.prune(context.wall, context.now, keep_jobs=keep.jobs, keep_readings=keep.readings)
            ledger.save_cycle(frame)
            ledger.set_mark("status", status)
            ledger.set_mark("switch", self._switch)
        self._runs.saved()
        self._health.worked("ledger")

    def _pause(self, context: CycleContext) -> str | None:
        if self._switch.stops(context.wall):
            return str(self._switch)
        return f"{PROTECTIONS_FILE} cannot be read; the evaluator's log says why" if context.paused else None

    def _summary(self, context: CycleContext) -> str:
        runs = self._runs.live.values()
        found = Counter(status for run in runs for status in {verdict.status for verdict in run.verdicts})
        warned = sum(any(verdict.warned for verdict in run.verdicts) for run in runs)
        state = "paused" if context.paused else "on hold" if context.cluster.hold else context.policy.mode
        verdicts = f"{found[Status.BREACH]} in breach, {found[Status.UNKNOWN]} unknown, {warned} under warning"
        return f"{counted(len(runs), 'job')}: {verdicts} ({state})"
