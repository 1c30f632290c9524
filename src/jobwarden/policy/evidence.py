"""Whether a job's readings prove it under a rule's threshold, over it, or neither."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import RULE_METRICS
from jobwarden.model.units import MINUTE, format_duration, format_percent
from jobwarden.model.verdict import Measurement, Obstacle, Status
from jobwarden.policy.context import CycleContext
from jobwarden.policy.parts import Doubt, Part, asked_for_no_gpu, freshness, stale
from jobwarden.policy.track import LONGEST_LAG, MARGIN, Track

OLDEST_FOR_CANCELLING = 2 * MINUTE  # one minute between scrapes, plus one of delay in the store


class Evidence(Struct, frozen=True, gc=False):
    status: Status
    reason: str
    use: float | None = None
    measurements: tuple[Measurement, ...] = ()
    accused: tuple[str, ...] = ()
    high: float = 1.0  # the job's share if all unobserved time was busy


def under(rule: Rule, share: float) -> bool:
    """True if the share is under the threshold by more than a rounding error."""
    return share < rule.below - MARGIN


def job_share(rule: Rule, job: Job, shares: Sequence[float]) -> float:
    """The one figure that the rule compares with its threshold. GPUs that the job did not ask for do not lower it."""
    if rule.gpus == "all":
        return max(shares)
    asked_for = sorted(shares)[min(_spare(job), len(shares) - 1) :]
    return asked_for[0] if rule.gpus == "any" else fmean(asked_for)


def weigh(rule: Rule, job: Job, parts: list[Part], warned_of: tuple[str, ...]) -> Evidence:
    """The job's status over the rule's window. `warned_of` are the GPUs that its current warning names."""
    judged = measurements = tuple(_measure(rule, part, rule.over) for part in parts)
    if rule.gpus == "any":
        judged = _suspects(rule, measurements, warned_of, _spare(job))
    low, high, use = _combine(rule, job, judged, [part.weight for part in parts])
    if under(rule, high):
        status, side = Status.BREACH, f"under {rule.below}"
    elif not under(rule, low):
        status, side = Status.CLEAR, f"not under {rule.below}"
    elif any(part.untrusted for part in parts):
        reason = "a MIG slice can read as idle while it works, so it counts as idle only while it has no process"
        return Evidence(Status.UNKNOWN, reason)
    else:
        status, side = Status.UNKNOWN, f"but gaps in the data leave {format_percent(low)} to {format_percent(high)}:"
        side += f" neither side of {rule.below}"
    reason = f"use was {format_percent(use)} over {rule.over}, {side}"
    return Evidence(status, reason, use, measurements, tuple(sorted(m.gpu for m in judged if m.gpu)), high)


def share_bounds(rule: Rule, job: Job, parts: list[Part], span: float) -> tuple[float, float]:
    """The least and the most that these GPUs can have been used in the last `span` seconds."""
    low, high, _ = _combine(rule, job, tuple(_measure(rule, part, span) for part in parts))
    return low, high


def doubt_never_used(rule: Rule, job: Job, parts: list[Part]) -> str | None:
    """A reason if a GPU was unobserved, since the job began, for longer than one window tolerates; else None."""
    for part in parts:
        if part.track.unobserved + max(job.elapsed - part.track.age - LONGEST_LAG, 0) >= rule.below * rule.over:
            return f"{part.node} was unobserved for too long to prove that the job never used its GPUs"
    return None


def oldest_for_cancelling(rule: Rule, interval: float) -> float:
    return min(freshness(rule, interval), rule.over, OLDEST_FOR_CANCELLING)


def doubt_present(
    rule: Rule, job: Job, parts: list[Part], accused: tuple[str, ...], context: CycleContext
) -> Doubt | None:
    """None if fresh readings prove that the job is idle now, as cancelling needs. Otherwise, why they do not."""
    now, interval = context.now, context.policy.interval
    for part in parts:
        track = part.track
        stands_still = now - track.arrived_at > 0.9 * max(interval, min(rule.over / 4, MINUTE))
        if stands_still or now - track.taken_at > oldest_for_cancelling(rule, interval):
            return stale(part.node, track, now)
        if not track.observing:
            return Doubt(Obstacle.UNACCOUNTED, f"GPU {part.number} on {part.node} is unobserved", Exclusion.UNOBSERVED)
    judged = [part for part in parts if part.gpu in accused]
    quarter = [part.track.bounds(recent_span(rule.over / 4, part.track, interval)).high for part in judged]
    last_step = [_undiluted_last_step(part.track, interval) for part in judged]
    for label, highs in ((f"the last {format_duration(rule.over / 4)}", quarter), ("the last reading", last_step)):
        high = max(highs) if rule.gpus == "any" else job_share(rule, job, highs)
        if not under(rule, high):
            return Doubt(
                Obstacle.WOKE_UP, f"it may have woken up: use in {label} was up to {format_percent(min(high, 1))}"
            )
    return None


def recent_span(span: float, track: Track, interval: float) -> float:
    """`span`, widened to the last step between readings (up to three intervals), as a shorter one proves nothing."""
    return max(span, min(track.last_step, 3 * interval))


def _undiluted_last_step(track: Track, interval: float) -> float:
    """The highest possible use in the last step. For a very long step, as if all of its work came at the end."""
    step = track.last_step
    return track.bounds(step).high * max(step / max(3 * interval, 2.5 * MINUTE), 1)


def _spare(job: Job) -> int:
    """How many GPUs may idle without blame. A job that asked for none is judged whole, and only warned."""
    return 0 if asked_for_no_gpu(job) else job.unasked_gpus


def _suspects(
    rule: Rule, measurements: tuple[Measurement, ...], warned_of: tuple[str, ...], spare: int
) -> tuple[Measurement, ...]:
    """Under `gpus: any`, the idle GPUs. A warning follows those that it named, and drops one once it is proven busy."""
    named = tuple(m for m in measurements if m.gpu in warned_of)
    if len(named) > spare:
        pool, idle = named, tuple(m for m in named if under(rule, m.low))
    else:
        pool, idle = measurements, tuple(m for m in measurements if under(rule, m.high))
    return idle if len(idle) > spare else pool


def _measure(rule: Rule, part: Part, span: float) -> Measurement:
    bounds = part.track.bounds(span)
    low, high, use = bounds.low, bounds.high, bounds.use
    if part.untrusted and use is not None:
        use = low  # its track lacks the pauses of a running process, so the share of observed time is too high
    if RULE_METRICS[rule.metric].kind == "level" and use is not None:
        # A job needs its peak, however briefly.
        use = low = part.track.highest(span)
        high = max(high, low)
    return Measurement(part.node, part.gpu, part.number, use, low, high)


def _combine(
    rule: Rule, job: Job, judged: tuple[Measurement, ...], weights: Sequence[float] = ()
) -> tuple[float, float, float | None]:
    """The job's least share, its most, and its use over the time observed. `weights` are each node's capacity."""
    if len(judged) == 1:
        return judged[0].low, judged[0].high, judged[0].use
    lows, highs, uses = [m.low for m in judged], [m.high for m in judged], [m.use for m in judged if m.use is not None]
    known = len(uses) == len(judged)
    if RULE_METRICS[rule.metric].kind == "counter" and not rule.on_gpus:
        return fmean(lows, weights), fmean(highs, weights), fmean(uses, weights) if known else None
    if rule.gpus == "any":  # every GPU that is accused must be idle
        return job_share(rule, job, lows), max(highs), max(uses) if known else None
    return job_share(rule, job, lows), job_share(rule, job, highs), job_share(rule, job, uses) if known else None
