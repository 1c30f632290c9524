"""Whether a job's readings prove it under a rule's threshold, over it, or neither."""

from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import RULE_METRICS
from jobwarden.model.units import MINUTE, format_duration, format_percent, format_watts
from jobwarden.model.verdict import Measurement, Obstacle, Status, format_use
from jobwarden.policy.context import CycleContext
from jobwarden.policy.parts import Doubt, Part, asked_for_no_gpu, freshness, stale, unmeasured
from jobwarden.policy.track import LONGEST_LAG, MARGIN, Track

OLDEST_FOR_CANCELLING = 2 * MINUTE  # one minute between scrapes, plus one of delay in the store


class Evidence(Struct, frozen=True, gc=False):
    status: Status
    reason: str
    use: float | None = None
    measurements: tuple[Measurement, ...] = ()
    accused: tuple[str, ...] = ()
    high: float = 1.0  # the job's use if all unobserved time was busy, in the unit of the rule's threshold
    spared: bool = False  # the rule would leave the job alone however idle it was


def under(rule: Rule, share: float) -> bool:
    """True if the share is under the threshold by more than a rounding error."""
    return share < rule.below - MARGIN


def spare_gpus(job: Job) -> int:
    """How many GPUs may idle without blame. A job that asked for none is judged whole, and only warned."""
    return 0 if asked_for_no_gpu(job) else job.unasked_gpus


def job_share(rule: Rule, job: Job, shares: Sequence[float]) -> float:
    """The one figure that the rule compares with its threshold. GPUs that the job did not ask for do not lower it."""
    if rule.gpus == "all":
        return max(shares)
    asked_for = sorted(shares)[min(spare_gpus(job), len(shares) - 1) :]
    return asked_for[0] if rule.gpus == "any" else fmean(asked_for)


def weigh(rule: Rule, job: Job, parts: list[Part], warned_of: tuple[str, ...], excused: Collection[str]) -> Evidence:
    """The job's status over the rule's window.

    `warned_of` are the GPUs that its current warning names. Under `gpus: any`, none of `excused` is accused.
    """
    judged = measurements = tuple(_measure(rule, part, rule.over) for part in parts)
    if rule.gpus == "any":
        judged = _suspects(rule, tuple(m for m in measurements if m.gpu not in excused), warned_of, spare_gpus(job))
    low, high, use = _combine(rule, job, judged, [part.weight for part in parts])
    if parts[0].blocked and under(rule, low):
        if evidence := _weigh_beside_cpu(rule, parts, use, measurements):
            return evidence
        high = max(high, _beside_cpu(parts, lambda track: track.bounds(rule.over).high))
    if under(rule, high):
        status, side = Status.BREACH, f"under {rule.below}"
    elif not under(rule, low):
        status, side = Status.CLEAR, f"not under {rule.below}"
    elif any(part.untrusted for part in parts):
        reason = "a MIG slice can read as idle while it works, so it counts as idle only while it has no process"
        return Evidence(Status.UNKNOWN, reason)
    elif any(part.unconfirmed for part in parts):
        reason = "SM activity can read 0 on a GPU that works, and power and memory activity do not both confirm it"
        return Evidence(Status.UNKNOWN, reason)
    else:
        status, side = Status.UNKNOWN, f"but gaps in the data leave {_figure(rule, low)} to {_figure(rule, high)}:"
        side += f" neither side of {rule.below}"
    if rule.in_watts:
        measurements, judged = tuple(map(_as_shares, measurements)), tuple(map(_as_shares, judged))
        _, _, use = _combine(rule, job, judged)
    elif any(part.unconfirmed for part in parts):  # a bound on the job needs one on each of its GPUs
        measurements, judged = (tuple(_as_bound(m, status) for m in each) for each in (measurements, judged))
        _, _, use = _combine(rule, job, judged)
    reason = f"{_what_was_used(rule, use, judged)} over {rule.over}, {side}"
    return Evidence(status, reason, use, measurements, tuple(sorted(m.gpu for m in judged if m.gpu)), high)


def share_bounds(rule: Rule, job: Job, parts: list[Part], span: float) -> tuple[float, float]:
    """The least and the most that these parts can have been used in the last `span` seconds."""
    measurements = tuple(_measure(rule, part, span) for part in parts)
    low, high, _ = _combine(rule, job, measurements, [part.weight for part in parts])
    return low, max(high, _beside_cpu(parts, lambda track: track.bounds(span).high))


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
        if not all(each.observing for each in (track, part.blocked, part.outside) if each):
            what = f"GPU {part.number}" if part.gpu else "the job"
            return Doubt(Obstacle.UNACCOUNTED, f"{what} on {part.node} is unobserved", unmeasured(rule))
    judged = [part for part in parts if part.gpu is None or part.gpu in accused]
    spans: dict[str, Callable[[Track | Part], float]] = {
        format_duration(rule.over / 4): lambda track: track.bounds(recent_span(rule.over / 4, track, interval)).high,
        "reading": lambda track: _undiluted_last_step(track, interval),
    }
    for label, highest in spans.items():
        if not under(rule, high := _job_high(rule, job, judged, highest)):
            reason = f"use in the last {label} was up to {_figure(rule, high if rule.in_watts else min(high, 1))}"
            if _is_under_in_whole_steps(rule, job, judged, interval):
                cause = "the readings are far apart" if label == "reading" else "that time begins between two readings"
                reason += f", since {cause}"
                return Doubt(Obstacle.WOKE_UP, f"it is too near the threshold: {reason}", Exclusion.NOT_CONFIRMED)
            return Doubt(Obstacle.WOKE_UP, f"it may have woken up: {reason}")
        if not under(rule, _beside_cpu(parts, highest)):
            reason = (
                f"it may have waited for I/O or a CPU, moved data, or worked outside its cgroup, in the last {label}"
            )
            return Doubt(Obstacle.WOKE_UP, reason)
    return None


def recent_span(span: float, track: Track | Part, interval: float) -> float:
    """`span`, widened to the last step between readings (up to three intervals), as a shorter one proves nothing."""
    return max(span, min(track.last_step, 3 * interval))


def uncut_span(rule: Rule, span: float, track: Track, interval: float) -> float:
    """`recent_span` in whole steps. A cut step widens the bounds, and leaves a load near the threshold unknown."""
    return track.whole_steps(recent_span(span, track, interval), min(max(3 * interval, LONGEST_LAG), rule.over / 2))


def _job_high(rule: Rule, job: Job, judged: list[Part], highest: Callable[[Part], float]) -> float:
    highs = [highest(part) for part in judged]
    if not rule.on_gpus:
        return fmean(highs, [part.weight for part in judged])
    return max(highs) if rule.gpus == "any" else job_share(rule, job, highs)


def _is_under_in_whole_steps(rule: Rule, job: Job, judged: list[Part], interval: float) -> bool:
    highests: tuple[Callable[[Part], float], ...] = (
        lambda part: part.bounds(uncut_span(rule, rule.over / 4, part.track, interval)).high,
        lambda part: part.bounds(part.last_step).high,
    )
    return all(under(rule, _job_high(rule, job, judged, highest)) for highest in highests)


def _undiluted_last_step(track: Track | Part, interval: float) -> float:
    """The highest possible use in the last step. For a very long step, as if all of its work came at the end."""
    step = track.last_step
    return track.bounds(step).high * max(step / max(3 * interval, 2.5 * MINUTE), 1)


def _beside_cpu(parts: list[Part], share: Callable[[Track], float]) -> float:
    """The highest on any node, since one rank that waits or works can keep all the others waiting."""
    return max((share(track) for part in parts for track in (part.blocked, part.outside) if track), default=0.0)


def _weigh_beside_cpu(
    rule: Rule, parts: list[Part], use: float | None, measurements: tuple[Measurement, ...]
) -> Evidence | None:
    """Why the job is not idle, or may not be, although its CPUs are."""
    cpus = f"use was {format_percent(use)} over {rule.over}"
    for part in parts:
        if part.blocked and not under(rule, waited := part.blocked.bounds(rule.over).low):
            share = format_percent(min(waited, 1))
            reason = f"{cpus}, but it waited for I/O or a CPU on {part.node} {share} of the time"
            return Evidence(Status.CLEAR, reason, use, measurements)
    for part in parts:
        if part.outside and not under(rule, part.outside.bounds(rule.over).low):
            reason = f"{cpus}, but a process on {part.node} that is in no job did work that may be this job's"
            reason += ", or its owner moved data over the network there, or the agent there was down"
            return Evidence(Status.UNKNOWN, reason, use, measurements)
    return None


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
    """In the unit of the rule's threshold."""
    bounds = part.bounds(span)
    low, high, use = bounds.low, bounds.high, bounds.use
    if part.untrusted and use is not None:
        use = low  # its track lacks idle time that is not believed, so the share of observed time is too high
    if RULE_METRICS[rule.metric].kind == "level" and use is not None:
        # A job needs its peak, however briefly.
        use = low = part.track.highest(span)
        high = max(high, low)
    return Measurement(part.node, part.gpu, part.number, use, low, high, part.power_limit)


def _as_shares(watts: Measurement) -> Measurement:
    limit = watts.power_limit or 1
    return replace(watts, use=watts.use and watts.use / limit, low=watts.low / limit, high=watts.high / limit)


def _as_bound(sm: Measurement, status: Status) -> Measurement:
    """What was read may be a false zero, so the owner is told the bound that the status rests on."""
    if status is Status.BREACH:
        return replace(sm, use=sm.high, bound="or less")
    return replace(sm, use=sm.low, bound="or more")


def _figure(rule: Rule, amount: float) -> str:
    return format_watts(amount) if rule.in_watts else format_percent(amount)


def _what_was_used(rule: Rule, use: float | None, judged: tuple[Measurement, ...]) -> str:
    if not rule.sampled:
        return f"use was {format_percent(use)}"
    has_watts = use is not None and all(each.power_limit for each in judged)
    share = f" ({format_percent(use)})" if has_watts and not rule.in_watts else ""
    return f"{RULE_METRICS[rule.metric].label} was {format_use(use, judged)}{share}"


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
