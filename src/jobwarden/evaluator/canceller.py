"""All that can end a job is called here: ask and read again, decide again, write the intent, act, read the outcome."""

import logging
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.array_hold import count_toward_hold
from jobwarden.evaluator.pause import PauseSwitch, read_switch
from jobwarden.evaluator.protections import may_be_protected
from jobwarden.evaluator.runs import LiveRun
from jobwarden.evaluator.tell_jobs import tell_jobs
from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.queries import actions_on
from jobwarden.model.action import ENDINGS, Action, Kind, Outcome
from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job, State
from jobwarden.model.readings import Reading
from jobwarden.model.rule import Rule, threshold_text
from jobwarden.model.rule_metrics import RULE_METRICS
from jobwarden.model.units import MINUTE, format_duration
from jobwarden.model.verdict import Obstacle, Step, Verdict
from jobwarden.policy.context import CycleContext
from jobwarden.policy.evidence import OLDEST_FOR_CANCELLING
from jobwarden.policy.history import readings_of
from jobwarden.policy.overlap import with_earliest_deadline
from jobwarden.policy.parts import Doubt
from jobwarden.policy.signal_request import SignalRequest
from jobwarden.schedulers.base import NotRequeueableError, NotSentError, SchedulerError
from jobwarden.telemetry.base import TelemetryError

log = logging.getLogger(__name__)

LONGEST_DYING = 10 * MINUTE
TIME_A_CYCLE = MINUTE  # the jobs that are left come first in the next
LEAST_TIME_TO_ACT = 10  # seconds that the scheduler gets, however old the reading already is


class Canceller:
    def __init__(self, context: CycleContext, switch: PauseSwitch, wiring: Wiring, action_log: ActionLog) -> None:
        """`switch` is the admin's, as it stood when the jobs were judged."""
        self._context, self._switch, self._wiring, self._action_log = context, switch, wiring, action_log
        self._open: dict[int | None, Action] = {}  # by run: the cancellations whose outcome is not known yet

    def settle_intents(self) -> None:
        """Finds the outcome of what earlier cycles began, also if they crashed."""
        intents = self._action_log.ledger.intended_actions()
        for action in intents:
            record = self._action_log.ledger.run(action.run_id or 0)
            if action.kind in ENDINGS and record:
                self._settle(action, record.job, wanted=any(verdict.warned for verdict in record.verdicts))
            else:
                action.outcome, action.detail = Outcome.UNKNOWN, "interrupted; it counts as not done"
                self._action_log.note(action)
        if intents:
            self._action_log.commit()

    def count_signalled(self, ended: Iterable[LiveRun]) -> None:
        """A task that exits on its signal is never cancelled, and still counts toward the hold on its array."""
        ledger = self._action_log.ledger
        for run in ended:
            if run.job.array and run.policy_state.signals and run.was_pushed_out and (record := ledger.run(run.id)):
                last = [each for each in actions_on(ledger, [record]) if each.kind in (Kind.SIGNAL, *ENDINGS)][-1:]
                if last and last[0].kind is Kind.SIGNAL:
                    self._count_toward_hold(last[0], run.job)
                    self._action_log.commit()

    def cancel_due(self, runs: Iterable[LiveRun]) -> None:
        """One job that cannot be checked or cancelled holds up no other."""
        time, health = self._action_log.time, self._action_log.health
        due = sorted((run for run in runs if run.due(Step.CANCEL)), key=lambda run: run.checked)
        stop = time.tick() + TIME_A_CYCLE
        for run in due:
            if time.tick() > stop:
                _withhold(run, Obstacle.RETRY, "this cycle's time for cancelling is used up")
                continue
            run.checked = time.tick()
            try:
                self._confirm_and_cancel(run)
            except SchedulerError as error:
                health.failed("scheduler", error)
                _withhold(run, Obstacle.NOT_RUNNING, "the scheduler could not be asked again")
            except TelemetryError as error:
                health.failed("telemetry", error)
                _withhold(run, Obstacle.STALE, "its nodes could not be read again")
        if due:
            self._action_log.commit(due)

    def _confirm_and_cancel(self, run: LiveRun) -> None:
        run.judge(self._context)  # the jobs before it may have used up the hourly limit
        if not run.due(Step.CANCEL) or self._admin_stepped_in(run.job):
            return
        job = self._wiring.scheduler.lookup(run.job.jobid)
        if job is None or not job.live or _identity(job) != _identity(run.job):
            log.info("job %s is spared: the scheduler no longer shows the same run", run.job.jobid)
            _withhold(run, Obstacle.NOT_RUNNING, "the scheduler no longer shows the same run")
            return
        asked = self._action_log.time.tick()
        readings = self._read_again(job)
        judged = {held.node for held in job.nodes if held.gpus or not job.holds_gpus}
        if silent := sorted(judged - {reading.node for reading in readings}):
            _withhold(run, Obstacle.STALE, f"{silent[0]} gave no reading when it was read again")
            return
        for extension in run.observe(job, readings, replace(self._context, now=asked)):
            self._action_log.note_extension(run, extension, self._context.policy)
        context = self._now()
        run.judge(context)
        for verdict in run.due(Step.ALL_CLEAR):
            self._action_log.note_all_clear(run, context.policy.rules[verdict.rule], verdict)
        if not (due := run.due(Step.CANCEL)) or self._admin_stepped_in(job):
            return
        rule, taken_at = context.policy.rules[due[0].rule], asked - max(reading.age for reading in readings)
        act_by = max(taken_at + OLDEST_FOR_CANCELLING, context.now + LEAST_TIME_TO_ACT)
        request = run.signal_due(rule, context)
        action = self._next_action(run, rule, due[0], signal=request is not None)
        if not run.policy_state.rule_states[rule.name].attempts:
            tell_jobs([(job, action)], self._wiring, self._action_log.time)  # afterwards the job may be gone
            if self._admin_stepped_in(job):
                return
        if request:
            self._signal(run, rule, action, request, context, act_by)
        else:
            self._end(run, rule, action, context, act_by)

    def _next_action(self, run: LiveRun, rule: Rule, verdict: Verdict, *, signal: bool) -> Action:
        if not signal and run.id in self._open:
            return self._open[run.id]
        action = self._action_log.action_on(run, rule, verdict, Outcome.INTENDED)
        # A job that requeues itself would undo a cancellation, but not a hold.
        holds = rule.action == "requeue_hold" or run.policy_state.came_back
        action.kind = Kind.SIGNAL if signal else Kind.REQUEUE_HOLD if holds else Kind.CANCEL
        return action

    def _read_again(self, job: Job) -> list[Reading]:
        found = self._wiring.telemetry.read([held.node for held in job.nodes], self._context.policy.signals)
        return readings_of(job, found.get(job.raw_id, []))

    def _now(self) -> CycleContext:
        now, wall = self._action_log.time.tick(), self._action_log.time.wall()
        return replace(self._context, now=now, wall=wall, local=datetime.fromtimestamp(wall))

    def _admin_stepped_in(self, job: Job) -> bool:
        """Since the jobs were judged. A pause that has ended again counts too: it restarts the breach clocks."""
        state_dir = self._wiring.config.state_path
        paused = read_switch(state_dir, self._switch.at) != self._switch
        return paused or may_be_protected(job, state_dir, self._action_log.time.wall())

    def _signal(
        self, run: LiveRun, rule: Rule, action: Action, request: SignalRequest, context: CycleContext, act_by: float
    ) -> None:
        """A signal that failed may have arrived, so the job gets its time either way, and then the signal again."""
        action_log, time, state = self._action_log, self._action_log.time, run.policy_state
        before = state.saving_until, state.pushed_until
        _start_saving(run, request, time)
        state.signal_owed = True
        self._intend(run, rule, action, context)
        try:
            within = act_by - time.tick()
            self._wiring.scheduler.signal(run.job, request.name, script_only=request.script_only, within=within)
            run.signalled(rule, context)
            action.outcome = Outcome.DONE
            action.detail = f"{request.name} was sent, and the job has {format_duration(request.wait)} to save"
        except NotSentError as error:
            state.saving_until, state.pushed_until = before
            self._not_sent(run, action, error)
            return
        except SchedulerError as error:
            action.outcome, action.detail = Outcome.FAILED, str(error)
            action_log.health.failed("scheduler", error)
        _start_saving(run, request, time)
        saved_by = time.wall() + request.wait
        deadline = rule.cancel_hours.first_from(saved_by) if rule.cancel_hours else saved_by
        run.judge(self._now())
        if action.verdict:
            action.verdict = with_earliest_deadline(replace(action.verdict, deadline=deadline), run.verdicts)
        action_log.note(action, mail=action.outcome is Outcome.DONE, post=True)
        action_log.commit([run])

    def _end(self, run: LiveRun, rule: Rule, action: Action, context: CycleContext, act_by: float) -> None:
        action_log, state = self._action_log, run.policy_state
        first_try, pushed_until = not action.id, state.pushed_until
        state.pushed_until = action_log.time.wall() + LONGEST_DYING if action.kind is Kind.CANCEL else 0
        self._intend(run, rule, action, context)
        try:
            self._ask_to_end(run.job, rule, action, act_by)
            action.request, action.detail = "accepted", "the scheduler took the request"
        except SchedulerError as error:
            if isinstance(error, NotSentError):
                state.pushed_until = pushed_until
                if first_try:
                    action.request = "refused"
                    self._not_sent(run, action, error)
                    return
            if action.request is None:
                action.request, action.detail = "refused", str(error)
            action_log.health.failed("scheduler", error)
        action_log.note(action)
        action_log.commit([run])
        try:
            job = self._wiring.scheduler.lookup(run.job.jobid)
        except SchedulerError as error:
            action_log.health.failed("scheduler", error)  # the next cycle finds the outcome
            return
        if job and job.key == run.job.key:
            self._settle(action, job, wanted=True)
        elif action.kind is Kind.REQUEUE_HOLD:
            self._settle(action, replace(run.job, state=State.ENDED), wanted=True)
        else:
            # A cancelled run stays listed for a while. One that is gone at once was requeued, or never hit.
            action.outcome, action.detail = Outcome.UNKNOWN, "the scheduler no longer shows this run"
            action_log.note(action, post=True)
        action_log.commit()

    def _not_sent(self, run: LiveRun, action: Action, error: NotSentError) -> None:
        """If the job has ended or is requeued now, someone else did that."""
        action.outcome, action.detail = Outcome.FAILED, str(error)
        self._action_log.health.failed("scheduler", error)
        self._action_log.note(action, post=True)
        self._action_log.commit([run])

    def _intend(self, run: LiveRun, rule: Rule, action: Action, context: CycleContext) -> None:
        run.try_cancelling(rule, context)
        self._action_log.note(action)
        self._action_log.commit([run])

    def _ask_to_end(self, job: Job, rule: Rule, action: Action, act_by: float) -> None:
        action_log, scheduler = self._action_log, self._wiring.scheduler
        if action.kind is Kind.REQUEUE_HOLD:
            try:
                return scheduler.requeue_hold(job, act_by - action_log.time.tick())
            except NotRequeueableError as error:
                log.info("job %s cannot be requeued, so it is cancelled: %s", job.jobid, error)
                action.kind = Kind.CANCEL
                action_log.note(action)
                action_log.commit()
        label, below = RULE_METRICS[rule.metric].label, threshold_text(rule.as_json())
        reason = f"jobwarden: {rule.name}: {label} under {below} for {rule.over}"
        return scheduler.cancel(job, reason, act_by - action_log.time.tick())

    def _settle(self, action: Action, job: Job, *, wanted: bool) -> None:
        """An ending is `wanted` for as long as the job's warning stands."""
        accepted, overdue = action.request == "accepted", self._action_log.time.wall() - action.at > LONGEST_DYING
        held = False
        if action.kind is Kind.REQUEUE_HOLD and job.state in (State.ENDED, State.REQUEUED):
            try:
                held = accepted or self._wiring.scheduler.is_held(job)  # a crash or a timeout can lose the answer
            except SchedulerError as error:
                self._action_log.health.failed("scheduler", error)
                if not overdue:
                    return
        if held:
            action.outcome, action.detail = Outcome.DONE, "the job is back in the queue, and held"
        elif action.kind is Kind.CANCEL and (
            job.state is State.CANCELLED or (accepted and job.state in (State.ENDED, State.FAILED))
        ):
            action.outcome, action.detail = Outcome.DONE, f"the scheduler shows {job.state}"
        elif not job.live:
            action.outcome = Outcome.UNKNOWN if job.state is State.ENDED else Outcome.FAILED
            action.detail = f"the job ended as {job.state}"
        elif job.state is not State.CHANGING and (overdue or (not accepted and (action.request or not wanted))):
            action.outcome, action.detail = Outcome.FAILED, f"{action.detail or 'interrupted'}; the job still runs"
        else:
            self._open[action.run_id] = action
            return
        self._action_log.note(action, mail=action.outcome is Outcome.DONE, post=True)
        if action.outcome is Outcome.DONE:
            self._count_toward_hold(action, job)

    def _count_toward_hold(self, action: Action, job: Job) -> None:
        if job.array and not self._admin_stepped_in(job):
            count_toward_hold(action, job, self._context, self._wiring.scheduler, self._action_log)


def _start_saving(run: LiveRun, request: SignalRequest, time: TickClock) -> None:
    run.policy_state.saving_until = time.tick() + request.wait
    run.policy_state.pushed_until = time.wall() + request.wait + LONGEST_DYING


def _withhold(run: LiveRun, obstacle: Obstacle, reason: str) -> None:
    for verdict in run.due(Step.CANCEL):
        run.withhold(verdict, Doubt(obstacle, reason, Exclusion.NOT_CONFIRMED))


def _identity(job: Job) -> object:
    return job.key, job.jobid, job.user, job.nodes
