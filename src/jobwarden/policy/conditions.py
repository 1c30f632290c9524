"""What must hold, beyond a breach, before an owner is warned or a job is cancelled."""

from datetime import datetime

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.units import HOUR, format_duration
from jobwarden.model.verdict import Obstacle
from jobwarden.policy.context import CycleContext, Policy
from jobwarden.policy.deadline import idle_time_left
from jobwarden.policy.evidence import doubt_present
from jobwarden.policy.parts import Doubt, Part, asked_for_no_gpu, unmeasured
from jobwarden.policy.state import NEVER, ActiveWarning, RuleState, RunPolicyState


def against_warning(
    rule: Rule, job: Job, rule_state: RuleState, extended: float, context: CycleContext
) -> Doubt | None:
    if doubt := _against_acting(extended, context):
        return doubt
    if context.now - context.cluster.recovered < rule.over:
        return Doubt(Obstacle.NOT_WARNED, "it is not warned until a full window has passed since the outage")
    if (wait := rule_state.warn_from - context.now) > 0:
        cause = "the owner could not be warned by mail" if rule_state.attempts else "its last warning ended recently"
        # A job near the threshold can lose every warning to a doubt that shows for one cycle only.
        recurs = rule_state.lapsed and rule_state.warnings > 1 and not rule_state.attempts
        exclusion = unmeasured(rule) if recurs else None
        return Doubt(Obstacle.NOT_WARNED, f"{cause}, and the next warning waits {format_duration(wait)}", exclusion)
    if job.array and context.pace(rule).array_warnings.get(array_key(rule, job), NEVER) > context.now:
        return Doubt(Obstacle.NOT_WARNED, "its warning waits, since the owner was just warned about this array")
    return None


def against_reminding(
    rule: Rule, warning: ActiveWarning, rule_state: RuleState, extended: float, context: CycleContext
) -> Doubt | None:
    if doubt := _against_acting(extended, context):
        return doubt
    if (left := idle_time_left(rule, warning)) > (rule.remind_before or 0):
        return _not_yet(rule, left)
    if rule.cancel_hours and not rule.cancel_hours.include(datetime.fromtimestamp(context.wall + left)):
        return _out_of_hours(rule)
    if (wait := rule_state.remind_from - context.now) > 0:
        reason = f"the owner could not be reminded by mail, and the next try waits {format_duration(wait)}"
        return Doubt(Obstacle.NOT_WARNED, reason)
    return None


def against_cancelling(
    rule: Rule,
    job: Job,
    parts: list[Part],
    warning: ActiveWarning,
    rule_state: RuleState,
    extended: float,
    protected: Doubt | None,
    context: CycleContext,
) -> Doubt | None:
    policy, now = context.policy, context.now
    if rule.cancel_after is None:
        return Doubt(Obstacle.MODE, "the rule only warns")
    if not policy.cancels(rule):
        return Doubt(Obstacle.MODE, "the mode is warn")
    if doubt := protected or _against_acting(extended, context):
        return doubt
    if (left := idle_time_left(rule, warning)) > 0:
        return _not_yet(rule, left)
    if doubt := doubt_present(rule, job, parts, warning.gpus, context):
        return doubt
    if rule.cancel_only_if_waiting and job.partition not in context.waiting:
        return Doubt(Obstacle.NO_DEMAND, "no job is waiting for GPUs in its partition")
    if rule.cancel_hours and not rule.cancel_hours.include(context.local):
        return _out_of_hours(rule)
    lately = {group for group, tick in context.pace(rule).cancels.items() if now - tick < HOUR}
    if len(lately | {limit_key(job)}) > policy.cancels_per_hour:
        reason = f"the limit of {policy.cancels_per_hour} cancellations an hour is reached"
        return Doubt(Obstacle.LIMIT, reason, Exclusion.HOURLY_LIMIT)
    if rule_state.cancel_from > now:
        return Doubt(Obstacle.RETRY, "the scheduler was asked to cancel it, and is not asked again yet")
    return None


def protection(rule: Rule, job: Job, state: RunPolicyState, policy: Policy) -> Doubt | None:
    """Why the job can only be warned, or None if it can be cancelled."""
    if not rule.on_gpus and job.holds_gpus:
        return Doubt(Obstacle.PROTECTED, "a job that holds a GPU is not cancelled for idle CPUs", Exclusion.NOT_COVERED)
    if job.protected:
        return Doubt(Obstacle.PROTECTED, f"it is never cancelled: {job.protected}", Exclusion.PROTECTED)
    if asked_for_no_gpu(job):
        reason = "it is never cancelled: it asked for no GPU, and holds them only through --exclusive"
        return Doubt(Obstacle.PROTECTED, reason, Exclusion.EXCLUSIVE)
    if policy.distrusts(state):
        reason = "it is only warned: the site does not yet trust the readings of AMD GPUs"
        return Doubt(Obstacle.PROTECTED, reason, Exclusion.UNTRUSTED_AMD)
    return None


def limit_key(job: Job) -> str:
    """The tasks of one array count once toward the hourly limit."""
    return job.array or job.jobid


def array_key(rule: Rule, job: Job) -> str:
    return f"{job.array} {rule.name}"


def _not_yet(rule: Rule, left: float) -> Doubt:
    stays = "that stays so" if rule.sampled else "it stays idle"
    return Doubt(Obstacle.DEADLINE, f"it can be cancelled if {stays} for another {format_duration(left)}")


def _out_of_hours(rule: Rule) -> Doubt:
    return Doubt(Obstacle.HOURS, f"the rule cancels only in the hours {rule.cancel_hours}")


def _against_acting(extended: float, context: CycleContext) -> Doubt | None:
    if context.paused:
        return Doubt(Obstacle.PAUSED, "an admin has paused warnings and cancelling")
    if context.cluster.hold:
        return Doubt(Obstacle.HOLD, "warnings and cancelling are on hold, since many jobs went quiet together")
    if extended:
        return Doubt(Obstacle.EXTENDED, f"the owner's extension runs for another {format_duration(extended)}")
    return None
