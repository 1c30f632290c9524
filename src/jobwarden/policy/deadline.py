"""The earliest time at which a job can be cancelled, as its owner is told."""

from datetime import timedelta, timezone

from jobwarden.model.rule import Rule
from jobwarden.model.verdict import Delay, Verdict
from jobwarden.model.weekly_hours import WeeklyHours, utc_offset
from jobwarden.policy.context import CycleContext
from jobwarden.policy.state import ActiveWarning, RunPolicyState


def awaits_reminder(rule: Rule, warning: ActiveWarning) -> bool:
    return bool(rule.remind_before) and not warning.reminded


def idle_time_left(rule: Rule, warning: ActiveWarning | None) -> float:
    """The seconds in breach that a cancellation still needs. A late reminder gets its full notice."""
    left = (rule.cancel_after or 0) - (warning.in_breach if warning else 0)
    return max(left, (rule.remind_before or 0) if warning and not warning.reminded else 0)


def deadline_of(
    rule: Rule, warning: ActiveWarning | None, extended: float, state: RunPolicyState, context: CycleContext
) -> tuple[float, Delay | None]:
    """In Unix seconds. A hold, or a pause with no end, counts as ending now."""
    left = idle_time_left(rule, warning)
    plain = context.wall + extended + left
    deadline = max(plain, context.wall + state.saving_until - context.now)
    after_pause = context.paused_until + left if context.paused and context.paused_until else 0
    deadline, paused = max(deadline, after_pause), after_pause > deadline
    if rule.cancel_hours:
        deadline = rule.cancel_hours.first_from(deadline)
    elif deadline == plain:
        return deadline, None
    hours = rule.cancel_hours and "".join(rule.cancel_hours)
    return deadline, Delay(deadline - plain, hours, utc_offset(deadline), paused)


def extended_deadline(verdict: Verdict, asked: float, wall: float) -> float | None:
    """The verdict's deadline once the evaluator has seen a request for `asked` more seconds."""
    if verdict.deadline is None:
        return None
    delay = verdict.delay or Delay(0, None, 0)
    deadline = max(
        verdict.deadline, max(verdict.deadline - delay.seconds, wall) + min(asked, verdict.extension_left or 0)
    )
    if not delay.hours:
        return deadline
    # This host's zone, if it is the evaluator's, also knows when the clocks change.
    zone = None if utc_offset(verdict.deadline) == delay.utc_offset else timezone(timedelta(seconds=delay.utc_offset))
    return WeeklyHours.parse(delay.hours).first_from(deadline, zone)
