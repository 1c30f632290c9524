"""Folds readings into a run's usage. The agent does so at the source, and the recorder where it cannot ask one."""

import math

from jobwarden.measure.activity import note_activity, note_level, note_work
from jobwarden.measure.timeline import halve, record, record_recent, resampled
from jobwarden.model.job import Job, State
from jobwarden.model.metrics import COUNTERS, RECORDED, Signal
from jobwarden.model.readings import ROUNDING, GpuReading, Reading, Values
from jobwarden.model.usage import (
    MOST_STEPS,
    ActivityChange,
    GpuUsage,
    Measured,
    NodeUsage,
    PackedTimeline,
    Tally,
    Usage,
)

SLOWEST_SCRAPE = 150.0  # a longer wait between readings, and one of over three steps, is drawn as a gap
CLOCK_LEAD = 120.0  # how far an agent's clock may run ahead of the scheduler's, which is read at another moment

# Looking up a member of an enum is slow, and `fold` runs for every reading of every job.
_CPU, _MEMORY, _GPU_MEMORY, _POWER = Signal.CPU, Signal.MEMORY, Signal.GPU_MEMORY, Signal.GPU_POWER
_BUSY, _OBSERVED, _SUSPENDED = Signal.GPU_BUSY, Signal.GPU_OBSERVED, State.SUSPENDED
_KEPT = RECORDED - {Signal.CLOCK, Signal.GPU_INFO, _CPU, _BUSY, _OBSERVED}
_IS_COUNTER = {signal: signal in COUNTERS for signal in _KEPT}
_ORIGIN = Tally(0.0, 0.0, 0.0, 0.0, 0.0)


def fold(usage: Usage, job: Job, readings: list[Reading], wall: float) -> None:
    """Adds what happened since each node was last read. Seeing a reading twice changes nothing.

    The readings were taken at `wall`, in Unix seconds, and `job` is as it was then.
    """
    if job.state is _SUSPENDED:
        for paused in usage.nodes.values():
            paused.suspended = True
        return
    for reading in readings:
        if reading.restarts != job.restarts and None not in (reading.restarts, job.restarts):
            continue  # left over from the run before a requeue
        if not 0 < reading.clock < math.inf:
            continue
        node = usage.nodes.get(reading.node)
        if node is None:
            node = usage.nodes[reading.node] = _new_node(job, reading)
        elif reading.epoch != node.epoch:
            _start_epoch(node, job, reading)
        elif reading.clock <= node.clock:
            continue
        elif node.suspended or node.last_suspend != job.last_suspend:
            _skip_suspension(node, job, reading)
        _fold_node(usage, node, reading, wall)


def adopt(usage: Usage, name: str, node: NodeUsage, step: float, *, late: float, skew: float) -> None:
    """Puts in a node's usage that an agent folded, on steps of `step` seconds.

    The agent's timelines begin `late` seconds into the run, and its wall clock is `skew` seconds behind ours.
    """
    end = node.clock + node.offset
    usage.nodes.pop(name, None)
    while end + late > MOST_STEPS * usage.step:
        _double_step(usage)
    for measured in (node, *node.gpus.values()):
        measured.load = resampled(measured.load, step, end, late, usage.step)
        measured.memory = resampled(measured.memory, step, end, late, usage.step)
        measured.recent_from += late
    for gpu in node.gpus.values():
        gpu.changes = [ActivityChange(change.at + skew, change.busy) for change in gpu.changes]
        gpu.power_highs = [(age + late, watts) for age, watts in gpu.power_highs]
        gpu.memory_highs = [(age + late, held) for age, held in gpu.memory_highs]
        gpu.worked_at = gpu.worked_at and gpu.worked_at + late
        gpu.memory_watched = gpu.memory_watched and (gpu.memory_watched[0] + late, gpu.memory_watched[1] + late)
    node.offset += late
    node.read_at = node.read_at and node.read_at + skew
    usage.nodes[name] = node


def _new_node(job: Job, reading: Reading) -> NodeUsage:
    node = NodeUsage(load=PackedTimeline(), memory=PackedTimeline(), epoch=reading.epoch)
    lead = reading.clock - job.elapsed
    if job.last_suspend is not None:
        _skip_suspension(node, job, reading)
    elif lead > CLOCK_LEAD:
        _start_at(node, job, reading)  # the counters cover time that is not this run's
    else:
        node.offset = max(-lead, 0.0)
    return node


def _start_at(node: NodeUsage, job: Job, reading: Reading) -> None:
    node.since = node.clock = reading.clock
    node.offset = job.elapsed - reading.clock
    node.suspended, node.last_suspend = False, job.last_suspend


def _start_epoch(node: NodeUsage, job: Job, reading: Reading) -> None:
    """The new counters may repeat time that the old ones covered, so this reading is only a baseline."""
    node.epoch = reading.epoch
    for measured in (node, *node.gpus.values()):
        for tally in measured.tallies.values():
            tally.at = -1.0
    _start_at(node, job, reading)


def _skip_suspension(node: NodeUsage, job: Job, reading: Reading) -> None:
    """CPU time is kept, as a stopped job uses none. A GPU's idleness in the span cannot be told from the pause."""
    ran = min(job.elapsed - node.offset, reading.clock) - node.clock
    if ran > 0 and (used := reading.values.get(_CPU)) is not None:
        tally = node.tallies.setdefault(_CPU, Tally(0.0, 0.0, 0.0, 0.0, 0.0))
        if tally.at == node.clock and tally.last <= used < math.inf:
            tally.total += used - tally.last
            tally.seconds += ran
    _start_at(node, job, reading)


def _fold_node(usage: Usage, node: NodeUsage, reading: Reading, wall: float) -> None:
    clock, values, since = reading.clock, reading.values, node.since
    start, end = node.clock + node.offset, clock + node.offset
    while end > MOST_STEPS * usage.step:
        _double_step(usage)
    step = usage.step
    longest = max(3 * step, SLOWEST_SCRAPE)
    drawn, before = end - start <= longest, node.read_at or wall
    node.clock, node.mapping, node.read_at = clock, reading.mapping, wall

    _fold_values(node, values, clock, since, 2 * longest)
    if (used := values.get(_CPU)) is not None:
        growth, seconds = _count(node, _CPU, used, clock, since)
        if 0 < seconds <= longest:
            record_recent(node, end - seconds, end, growth / seconds)
            record(node.load, end - seconds, end, growth / seconds, step)
    _draw_level(node.memory, values.get(_MEMORY), start if drawn else end - ROUNDING, end, step)

    for seen in reading.gpus:
        gpu = node.gpus.get(seen.gpu)
        if gpu is None:
            gpu = node.gpus[seen.gpu] = GpuUsage(load=PackedTimeline(), memory=PackedTimeline(), index=seen.index)
        gpu.model, gpu.shared = seen.model or gpu.model, seen.shared or gpu.shared
        note_work(gpu, end, _fold_values(gpu, seen.values, clock, since, 2 * longest))
        busy, observed, seconds = _count_activity(gpu, seen, clock, since)
        if 0 < seconds <= longest and observed >= seconds / 2:
            record_recent(gpu, end - seconds, end, min(busy / observed, 1.0))
            record(gpu.load, end - seconds, end, min(busy / observed, 1.0), step)
        note_activity(gpu.changes, wall - seconds if seconds else before, wall, busy, observed)
        for highs, signal in ((gpu.power_highs, _POWER), (gpu.memory_highs, _GPU_MEMORY)):
            if (level := seen.values.get(signal)) is not None and 0 <= level < math.inf:
                note_level(highs, end, level)
        _draw_level(gpu.memory, seen.values.get(_GPU_MEMORY), start if drawn else end - ROUNDING, end, step)


def _fold_values(measured: Measured, values: Values, clock: float, since: float, longest: float) -> Values:
    """Returns the growth of each counter for which it is known."""
    tallies, grown = measured.tallies, {}
    for signal, value in values.items():
        counter = _IS_COUNTER.get(signal)
        if counter:
            growth, seconds = _count(measured, signal, value, clock, since)
            if seconds:
                grown[signal] = growth
        elif counter is not None and 0 <= value < math.inf:
            tally = tallies.get(signal)
            if tally is None:
                tally = tallies[signal] = Tally(0.0, 0.0, value, value, 0.0)
            seconds = min(clock - max(tally.at, since), longest)  # one glimpse cannot speak for hours
            tally.total += value * seconds
            tally.seconds += seconds
            tally.last, tally.at = value, clock
            if value > tally.peak:
                tally.peak = value
    return grown


def _count(measured: Measured, signal: Signal, value: float, clock: float, since: float) -> tuple[float, float]:
    """Adds a counter's growth. Returns it with the seconds that it took, which are 0 if it was dropped."""
    if not 0 <= value < math.inf:
        return 0.0, 0.0
    tally = measured.tallies.get(signal)
    if tally is None:
        tally = measured.tallies[signal] = Tally(0.0, 0.0, 0.0, 0.0, 0.0)
    growth, seconds = value - tally.last, clock - tally.at
    usable = tally.at >= since and growth >= 0 and seconds > 0
    tally.last, tally.at = value, clock
    if not usable:
        return 0.0, 0.0
    tally.total += growth
    tally.seconds += seconds
    if growth > tally.peak * seconds:
        tally.peak = growth / seconds
    return growth, seconds


def _count_activity(gpu: GpuUsage, seen: GpuReading, clock: float, since: float) -> tuple[float, float, float]:
    """Busy and observed seconds are kept or dropped together. Returns both, and the seconds that they took."""
    busy, observed = seen.values.get(_BUSY), seen.values.get(_OBSERVED)
    if busy is None or observed is None or not 0 <= busy + observed < math.inf:
        return 0.0, 0.0, 0.0
    was_busy, was_observed = gpu.tallies.get(_BUSY, _ORIGIN), gpu.tallies.get(_OBSERVED, _ORIGIN)
    watched = observed - was_observed.last
    if not 0 <= busy - was_busy.last <= watched + ROUNDING or watched > clock - was_busy.at + ROUNDING:
        since = math.inf
    busy, _ = _count(gpu, _BUSY, max(busy, 0.0), clock, since)
    observed, seconds = _count(gpu, _OBSERVED, max(observed, 0.0), clock, since)
    return busy, observed, seconds


def _draw_level(series: PackedTimeline, value: float | None, start: float, end: float, step: float) -> None:
    if value is not None and 0 <= value < 2**64:
        record(series, start, end, value, step)


def _double_step(usage: Usage) -> None:
    for node in usage.nodes.values():
        for measured in (node, *node.gpus.values()):
            halve(measured.load, usage.step)
            halve(measured.memory, usage.step)
    usage.step *= 2
