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
from jobwarden.ledger.records import EvaluatorStatus, Frame
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.readings import Readings
from jobwarden.model.text import counted
from jobwarden.model.verdict import Status, Step
from jobwarden.notify.base import DeliveryError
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
            self._runs = Runs(ledger)
            self._runs.restore_history(self._policy.windows)
        self._outbox = Outbox(self._journal)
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
        for stage in (self._cycle, self._tell):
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
        canceller = Canceller(situation, wiring, journal)
        canceller.settle_intents()
        try:
            canceller.cancel_due(runs)
        except SchedulerError as error:
            self._health.failed("scheduler", error)
        warn_owners(runs, situation, wiring, journal)
        self._health.cycle_ended(runs, situation, journal.time.tick() - began)
        log.info("%s", self._summary(situation))

    def _tell(self) -> None:
        self._outbox.post(self._wiring)
        self._outbox.send(self._wiring)
        for follow_up in self._wiring.follow_ups:
            follow_up.send_due(self._journal.time.wall())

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
        review(runs, situation)
        if journal.cluster.hold is not hold:
            real = policy.mode != "observe"
            if hold:
                cause = "an admin resumed" if resumed else "the jobs that went quiet have recovered or ended"
                journal.note_event(Kind.HOLD_END, cause, mail=real, post=real)
            if journal.cluster.hold:
                journal.note_event(Kind.HOLD, journal.cluster.hold.reason, mail=real, post=real)
        for run in runs:
            for verdict in run.due(Step.ALL_CLEAR):
                journal.note(
                    journal.action_on(run, policy.rules[verdict.rule], verdict, Outcome.DONE), mail=True, post=True
                )
        for subject, verdict in rehearse(runs, situation):  # last, since it may judge a run again
            journal.note(journal.action_on(subject, policy.rules[verdict.rule], verdict, Outcome.REHEARSED))
        return resumed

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
