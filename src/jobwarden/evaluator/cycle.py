"""One cycle: read the scheduler and the agents, judge, record, and only then act."""

import logging
from collections import Counter
from datetime import datetime
from itertools import count

from jobwarden.evaluator.canceller import Canceller
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.journal import Journal
from jobwarden.evaluator.outbox import Outbox
from jobwarden.evaluator.pause import Switch, read_switch
from jobwarden.evaluator.runs import Runs
from jobwarden.evaluator.turns import Turn, turn_of
from jobwarden.evaluator.warner import warn_owners
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.database import LedgerError, ledger_errors
from jobwarden.ledger.records import EvaluatorHealth, EvaluatorStatus, Frame
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.readings import Readings
from jobwarden.model.text import counted
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Status, Step
from jobwarden.notify.base import DeliveryError
from jobwarden.policy.case import Hold
from jobwarden.policy.coverage import coverage_of
from jobwarden.policy.describe import describe_test
from jobwarden.policy.hold import release
from jobwarden.policy.review import rehearse, review
from jobwarden.policy.situation import Situation
from jobwarden.schedulers.base import SchedulerError
from jobwarden.system.clock import Clock
from jobwarden.telemetry.base import TelemetryError

log = logging.getLogger(__name__)


class Evaluator:
    def __init__(self, wiring: Wiring, ledger: Ledger, clock: Clock, health: Health) -> None:
        self._ledger, self._health = ledger, health
        self.rewire(wiring)
        with ledger_errors(ledger.state_dir):
            self._journal = Journal(ledger, clock, health)
            self._switch = ledger.mark("switch", Switch) or Switch()
            self._saved_health = ledger.health()
            self._runs = Runs(ledger)
            self._runs.restore_history(self._policy.windows)
        self._outbox = Outbox(self._journal)
        self._coverage = self._saved_health.coverage
        self._cycles = count()
        self._rebooted = self._journal.time.lost_count  # until a frame says so

    @property
    def interval(self) -> float:
        return self._policy.interval

    def rewire(self, wiring: Wiring) -> None:
        self._wiring, self._policy = wiring, wiring.config.policy()
        self._health.cluster = wiring.cluster
        self._health.configured(self._policy)

    def tick(self) -> None:
        for stage in (self._cycle, self._tell, self._save_health):
            try:
                with ledger_errors(self._ledger.state_dir):
                    stage()
            except SchedulerError as error:
                self._health.failed("scheduler", error)
            except LedgerError as error:
                self._health.failed("ledger", error)
            except DeliveryError as error:
                self._health.failed("mail", error)

    def _cycle(self) -> None:
        journal, wiring, began = self._journal, self._wiring, self._journal.time.tick()
        queue = wiring.scheduler.queue()
        self._health.worked("scheduler")
        turn = turn_of(next(self._cycles), queue.jobs)
        now, wall = journal.time.tick(), journal.time.wall()
        readings = self._read(turn)
        switch = read_switch(wiring.config.state_path, self._switch.at)
        situation = Situation(
            policy=self._policy,
            cluster=journal.cluster,
            now=now,
            wall=wall,
            local=datetime.fromtimestamp(wall),
            paused=switch.stops(wall),
            waiting=queue.waiting,
        )
        sightings, grants = self._runs.update(queue.jobs, readings, situation)
        for run, grant in grants:
            journal.note_extension(run, grant)
        interrupted = self._rebooted or switch != self._switch
        resumed = self._judge(switch, situation)
        stopped = journal.cluster.stopped if interrupted else None
        frame = Frame(now, wall, sightings, situation.paused, resumed, queue.waiting, stopped)
        self._record(frame, turn, situation)
        self._rebooted = False

        runs = self._runs.live.values()
        canceller = Canceller(situation, switch, wiring, journal)
        canceller.settle_intents()
        canceller.cancel_due(runs)
        warn_owners(runs, situation, wiring, journal)
        self._coverage = coverage_of(runs, situation.policy)
        self._health.cycle_ended(runs, self._coverage, situation, journal.time.tick() - began)
        log.info("%s", self._summary(situation))

    def _tell(self) -> None:
        self._outbox.post(self._wiring)
        self._outbox.send(self._wiring)
        for follow_up in self._wiring.follow_ups:
            follow_up.send_due(self._journal.time.wall())

    def _save_health(self) -> None:
        """For `status`, also when the cycle has failed."""
        health = EvaluatorHealth(self._coverage, self._health.failing())
        if health != self._saved_health:
            with self._ledger.transaction():
                self._ledger.set_mark("health", health)
            self._saved_health = health

    def _read(self, turn: Turn) -> Readings:
        """With no readings the jobs are still followed, and soon count as unknown."""
        try:
            readings = self._wiring.telemetry.read(turn.nodes, turn.detailed)
        except TelemetryError as error:
            self._health.failed("telemetry", error)
            return {}
        self._health.worked("telemetry")
        return readings

    def _judge(self, switch: Switch, situation: Situation) -> bool:
        """Returns whether an admin has resumed since the cycle before."""
        journal, policy, runs = self._journal, situation.policy, self._runs.live.values()
        hold, resumed = journal.cluster.hold, switch.at != self._switch.at and not switch.paused
        if switch != self._switch:
            journal.note_event(Kind.PAUSE if switch.paused else Kind.RESUME, str(switch))
            journal.cluster.stopped, self._switch = situation.now, switch
        if resumed:
            release(situation)
        told = hold.told if hold else None
        review(runs, situation)
        self._note_hold(hold, told, resumed, situation)
        for run in runs:
            for verdict in run.due(Step.ALL_CLEAR):
                journal.note_all_clear(run, policy.rules[verdict.rule], verdict)
        for subject, verdict in rehearse(runs, situation):  # last, since it may judge a run again
            journal.note(journal.action_on(subject, policy.rules[verdict.rule], verdict, Outcome.REHEARSED))
        return resumed

    def _note_hold(self, before: Hold | None, told: float | None, resumed: bool, situation: Situation) -> None:
        """`told` is when the admins had last been told of the hold `before`."""
        hold = situation.cluster.hold

        def note(kind: Kind, about: Hold, detail: str) -> None:
            tell = situation.policy.mode != "observe" and not about.minor
            self._journal.note_event(kind, detail, mail=tell, post=tell)

        if before and hold is not before:
            note(Kind.HOLD_END, before, "an admin resumed" if resumed else "jobs work again, or the quiet ones ended")
        if hold and hold is not before:
            note(Kind.HOLD, hold, hold.reason)
        elif hold and hold.told != told:
            lasted = format_duration(situation.now - hold.began)
            note(Kind.HOLD, hold, f"the hold has lasted at least {lasted}; it began when {hold.reason}")

    def _record(self, frame: Frame, turn: Turn, situation: Situation) -> None:
        ledger, wiring, hold = self._ledger, self._wiring, situation.cluster.hold
        keep = wiring.config.retention
        status = EvaluatorStatus(
            cluster=wiring.cluster,
            scheduler=wiring.scheduler.kind,
            mode=situation.policy.mode,
            interval=float(situation.policy.interval),
            at=situation.wall,
            rules={name: describe_test(rule) for name, rule in situation.policy.rules.items()},
            pause=str(self._switch) if situation.paused else None,
            hold=hold.reason if hold else None,
        )
        with self._journal.transaction():
            ledger.prune(situation.wall, situation.now, keep_jobs=keep.jobs, keep_readings=keep.readings)
            self._runs.save(turn, situation)
            for run in self._runs.just_ended.values():
                for follow_up in wiring.follow_ups:
                    follow_up.job_ended(run.record())
            ledger.save_frame(frame)
            ledger.set_mark("status", status)
            ledger.set_mark("switch", self._switch)
        self._runs.saved()
        self._health.worked("ledger")

    def _summary(self, situation: Situation) -> str:
        runs = self._runs.live.values()
        found = Counter(status for run in runs for status in {verdict.status for verdict in run.verdicts})
        warned = sum(any(verdict.warned for verdict in run.verdicts) for run in runs)
        state = "paused" if situation.paused else "on hold" if situation.cluster.hold else situation.policy.mode
        verdicts = f"{found[Status.BREACH]} in breach, {found[Status.UNKNOWN]} unknown, {warned} under warning"
        return f"{counted(len(runs), 'job')}: {verdicts} ({state})"
