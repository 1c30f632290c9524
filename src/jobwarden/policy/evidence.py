"""Whether a job's readings prove it under a rule's threshold, over it, or neither."""

from statistics import fmean

from msgspec import Struct

from jobwarden.model.job import Job
from jobwarden.model.readings import Mapping
from jobwarden.model.rule import Rule
from jobwarden.model.units import MINUTE, format_duration, format_percent
from jobwarden.model.verdict import Measurement, Obstacle, Status
from jobwarden.policy.history import History
from jobwarden.policy.track import LONGEST_LAG, Track

MARGIN = 1e-9  # so that rounding cannot put a job at exactly the threshold under it


class Part(Struct, frozen=True, gc=False):
    """A GPU or a node that a rule looks at."""

    node: str
    gpu: str | None
    number: str | None
    track: Track
    weight: float = 1.0


class Doubt(Struct, frozen=True, gc=False):
    obstacle: Obstacle
    reason: str


class Evidence(Struct, frozen=True, gc=False):
    status: Status
    reason: str
    use: float | None = None
    measurements: tuple[Measurement, ...] = ()
    accused: tuple[str, ...] = ()


def parts_of(rule: Rule, job: Job, history: History, fresh_since: float) -> list[Part] | Doubt:
    """Everything that the scheduler allocated, with fresh readings, or the reason why that cannot be had."""
    if rule.on_gpus and job.unlisted_gpus:
        return Doubt(Obstacle.UNACCOUNTED, "the scheduler does not say which GPUs the job holds")
    parts = []
    for allocation in job.nodes:
        node, reading = allocation.node, history.newest.get(allocation.node)
        if rule.on_gpus and not allocation.gpus:
            if reading and reading.mapping is Mapping.STRAY:
                return _stray(node)
            if not (reading and reading.gpus):
                continue
        if reading is None:
            return Doubt(Obstacle.UNACCOUNTED, f"there is no reading from {node}")
        if not rule.on_gpus:
            wanted: list[tuple[str | None, str | None]] = [(None, None)]
        elif reading.mapping is Mapping.STRAY:
            return _stray(node)
        elif reading.mapping is not Mapping.PROVEN:
            return Doubt(Obstacle.UNACCOUNTED, f"the mapping from job to GPU is not proven on {node}")
        elif sorted(gpu.index for gpu in reading.gpus) != sorted(allocation.gpus):
            return Doubt(Obstacle.UNACCOUNTED, f"the GPUs measured on {node} are not those the scheduler allocated")
        else:
            wanted = [(gpu.gpu, gpu.index) for gpu in reading.gpus]
        for gpu, number in wanted:
            track = history.tracks.get((rule.metric, gpu or node))
            if track is None or track.read_at < fresh_since:
                return Doubt(Obstacle.STALE, f"the readings from {node} are stale")
            weight = history.capacities.get((rule.metric, node)) if rule.metric == "cpu_utilization" else 1
            if weight is None:
                return Doubt(Obstacle.UNACCOUNTED, f"the number of the job's CPUs on {node} is not known yet")
            parts.append(Part(node, gpu, number, track, weight))
    if len(parts) > 1 and len({part.track for part in parts}) < len(parts):
        return Doubt(Obstacle.UNACCOUNTED, "two of the job's GPUs report the same UUID")
    return parts or Doubt(Obstacle.UNACCOUNTED, "the scheduler does not say where the job runs")


def freshness(rule: Rule, interval: float) -> float:
    """For how long a reading that has not advanced still speaks for the present."""
    return max(3 * interval, min(rule.over / 4, 3 * MINUTE))


def weigh(rule: Rule, parts: list[Part], warned_of: tuple[str, ...]) -> Evidence:
    """Over the rule's window. `warned_of` are the GPUs that a standing warning names."""
    measurements = tuple(_measure(rule, part, rule.over) for part in parts)
    judged, weights = measurements, [part.weight for part in parts]
    if rule.gpus == "any":
        judged = tuple(m for m in measurements if m.gpu in warned_of) or measurements
        idle = tuple(m for m in judged if m.high < rule.below - MARGIN)
        # A warning follows the GPUs that it named, and drops one only when that one is proven busy.
        judged = (tuple(m for m in judged if m.low < rule.below - MARGIN) if warned_of else idle) or judged
    low, high, use = _combine(rule, judged, weights)
    if high < rule.below - MARGIN:
        status, side = Status.BREACH, "under"
    elif low >= rule.below - MARGIN:
        status, side = Status.CLEAR, "not under"
    else:
        status, side = Status.UNKNOWN, f"but gaps in the data leave {format_percent(low)} to {format_percent(high)}:"
        side += " neither side of"
    reason = f"use was {format_percent(use)} over {rule.over}, {side} {rule.below}"
    return Evidence(status, reason, use, measurements, tuple(sorted(m.gpu for m in judged if m.gpu)))


def doubt_never_used(rule: Rule, job: Job, parts: list[Part]) -> str | None:
    """A GPU counts as never used only if its whole life was watched, bar the gap that one window tolerates."""
    for part in parts:
        if part.track.unobserved + max(job.elapsed - part.track.age - LONGEST_LAG, 0) >= rule.below * rule.over:
            return f"{part.node} was unobserved for too long to prove that the job never used its GPUs"
    return None


def doubt_present(rule: Rule, parts: list[Part], accused: tuple[str, ...], now: float, interval: float) -> Doubt | None:
    """Cancelling needs proof that the job is idle now, and not only that it was."""
    for part in parts:
        track = part.track
        overdue = now - track.read_at + track.late > 0.9 * max(interval, min(rule.over / 4, MINUTE))
        if overdue or track.last_step > max(3 * interval, 2.5 * MINUTE):
            return Doubt(Obstacle.STALE, f"two fresh readings from {part.node} are needed")
        if not track.observing:
            return Doubt(Obstacle.UNACCOUNTED, f"GPU {part.number} on {part.node} is unobserved")
    judged = [part for part in parts if part.gpu in accused]
    quarter = [_measure(rule, p, recent_span(rule.over / 4, p.track, interval)) for p in judged]
    last_step = [_measure(rule, p, p.track.last_step) for p in judged]
    for label, measurements in (
        (f"the last {format_duration(rule.over / 4)}", quarter),
        ("the last reading", last_step),
    ):
        _, high, _ = _combine(rule, tuple(measurements), [1.0] * len(judged))
        if high >= rule.below - MARGIN:
            return Doubt(Obstacle.WOKE_UP, f"it may have woken up: {label} allows {format_percent(high)}")
    return None


def recent_span(span: float, track: Track, interval: float) -> float:
    """Nothing can be proven of a span that is shorter than the usual step between two readings."""
    return max(span, min(track.last_step, 3 * interval))


def _measure(rule: Rule, part: Part, span: float) -> Measurement:
    bounds = part.track.bounds(span)
    low, high, use = bounds.low, bounds.high, bounds.use
    if rule.metric in ("memory", "gpu_memory") and use is not None:
        # A job needs its peak, however briefly.
        use = low = part.track.highest(span)
        high = max(high, low)
    return Measurement(part.node, part.gpu, part.number, use, low, high)


def _combine(rule: Rule, judged: tuple[Measurement, ...], weights: list[float]) -> tuple[float, float, float | None]:
    if len(judged) == 1:
        return judged[0].low, judged[0].high, judged[0].use
    lows, highs, uses = [m.low for m in judged], [m.high for m in judged], [m.use for m in judged if m.use is not None]
    known = len(uses) == len(judged)
    if rule.gpus == "mean" or rule.metric == "cpu_utilization":
        return fmean(lows, weights), fmean(highs, weights), fmean(uses, weights) if known else None
    return (min if rule.gpus == "any" else max)(lows), max(highs), max(uses) if known else None


def _stray(node: str) -> Doubt:
    return Doubt(Obstacle.UNACCOUNTED, f"a process of the job ran on a GPU outside its allocation on {node}")
