"""Keeps a warning valid only while the job is proven to stay in breach, and counts that time toward the deadline."""

from enum import Enum, auto

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.verdict import Status
from jobwarden.policy.context import CycleContext
from jobwarden.policy.evidence import Evidence, share_bounds, under
from jobwarden.policy.parts import Part, freshness
from jobwarden.policy.state import ActiveWarning, RunPolicyState


class Ending(Enum):
    WORKED = auto()  # the newest readings show work during a gap in the data
    LAPSED = auto()  # the job may have worked, so a cancellation needs a new warning


def renew_proof(
    rule: Rule, job: Job, warning: ActiveWarning, parts: list[Part], window: Evidence, context: CycleContext
) -> ActiveWarning | Ending:
    """The renewed warning if every window since its last proof was in breach. Otherwise, how it ends."""
    interval = context.policy.interval
    proven = warning.judged if warning.proven is None else warning.proven
    # A reboot can hide time from the evaluator's clock, but not from the agent's.
    steps = (part.track.last_step for part in parts if part.track.read_at > proven and not part.track.is_first_step)
    gap = max(context.now - proven, max(steps, default=0))
    if gap > freshness(rule, interval):
        low, high = share_bounds(rule, job, [part for part in parts if part.gpu in warning.gpus] or parts, gap)
        if all(part.known_for >= gap for part in parts) and not under(rule, low * min(gap / rule.over, 1)):
            return Ending.WORKED
        if gap > rule.over or not under(rule, warning.high + high * gap / rule.over):
            return Ending.LAPSED
    if window.status is not Status.BREACH:
        return Ending.LAPSED
    return replace(warning, proven=context.now, high=window.high)


def run_clock(
    warning: ActiveWarning, taken_at: float | None, state: RunPolicyState, context: CycleContext
) -> ActiveWarning:
    """Counts the time in breach up to the readings taken at that tick, or stops the clock if it is None."""
    now, in_breach, counted_to = context.now, warning.in_breach, warning.counted_to
    reminded = warning.reminded
    if warning.judged <= max(state.unsettled, context.cluster.stopped):
        in_breach, counted_to, reminded = 0.0, None, False
    if taken_at is None:
        counted_to = None
    elif counted_to is None:
        counted_to = now
    elif taken_at > counted_to:
        in_breach, counted_to = in_breach + taken_at - counted_to, taken_at
    proven = warning.judged if warning.proven is None else warning.proven
    return ActiveWarning(warning.gpus, now, in_breach, counted_to, proven, warning.high, reminded)
