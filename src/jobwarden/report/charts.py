"""The geometry of a run's charts. Every chart of a run shares one time axis; x and y run from 0 to 100."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.report import GpuReport, NodeReport, Report, Timeline
from jobwarden.model.units import DAY, HOUR, MINUTE, format_bytes, format_duration, format_percent, format_time
from jobwarden.report.explain import action_title

MOST_TICKS = 5
_TICK_SIZES = (
    *(1, 2, 5, 10, 15, 30),
    *(MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR * count for count in (1, 2, 3, 6, 12)),
    *(DAY * count for count in (1, 2, 5, 10, 30, 100, 1000)),
)


class Mark(NamedTuple):
    x: float
    kind: Kind
    label: str


class Axis(NamedTuple):
    seconds: float
    step: float
    ticks: list[tuple[float, str]]
    marks: list[Mark]


class Chart(NamedTuple):
    title: str
    figure: str
    top: str  # what the upper edge stands for
    line: str  # SVG paths
    area: str
    gaps: list[tuple[float, float]]  # x and width


def time_axis(report: Report, record: RunRecord, actions: list[Action]) -> Axis:
    seconds = max(report.elapsed, 1.0)
    size = next((size for size in _TICK_SIZES if seconds / size < MOST_TICKS), _TICK_SIZES[-1])
    ticks = [(round(100 * age / seconds, 2), format_duration(age)) for age in range(0, int(seconds * 0.94) + 1, size)]
    marks = [
        Mark(
            round(min(max(100 * _age(record, action.at) / seconds, 0), 100), 2),
            action.kind,
            f"{action_title(action)}, {format_time(action.at)}",
        )
        for action in actions
        if action.kind in (Kind.WARN, Kind.CANCEL) and action.outcome is not Outcome.FAILED
    ]
    return Axis(seconds, report.step, ticks, marks)


def gpu_charts(gpu: GpuReport, axis: Axis) -> tuple[Chart, Chart]:
    name = f"GPU {gpu.index}" + (" (shared)" if gpu.shared else "")
    use = f"unknown: {gpu.unknown}" if gpu.unknown else format_percent(gpu.utilization)
    memory, capacity = _peak(gpu.memory_bytes), gpu.memory_capacity_bytes
    return (
        _chart(f"{name} use", use, gpu.timeline, 1.0, format_percent, axis),
        _chart(f"{name} memory", memory, gpu.memory_timeline, capacity, format_bytes, axis),
    )


def node_charts(node: NodeReport, axis: Axis) -> tuple[Chart, Chart]:
    use = f"unknown: {node.unknown}" if node.unknown else format_percent(node.cpu_utilization)
    return (
        _chart("CPU use", use, node.timeline, node.cpus, lambda cpus: f"{round(cpus, 1):g} busy", axis),
        _chart("Memory", _peak(node.memory_bytes), node.memory_timeline, node.memory_limit_bytes, format_bytes, axis),
    )


def _age(record: RunRecord, moment: float) -> float:
    """The run time at a moment. After the last suspension it is counted back from the end, to leave that out."""
    job = record.job
    if job.last_suspend is not None and moment > job.last_suspend:
        return job.elapsed - ((job.ended or record.judged) - moment)
    return moment - job.started


def _peak(size: float | None) -> str:
    return "unknown" if size is None else f"peak {format_bytes(size)}"


def _chart(
    title: str, figure: str, timeline: Timeline, limit: float | None, unit: Callable[[float], str], axis: Axis
) -> Chart:
    top = max([limit or 0.0, *filter(None, timeline)])
    lines, areas, gaps = [], [], []
    for start, end, points in _stretches(timeline, axis):
        if not points:
            gaps.append((start, round(end - start, 2)))
            continue
        heights = [round(100 - 100 * max(point, 0.0) / (top or 1.0), 1) for point in points]
        # Each point is a mean over its step, so it is drawn level across the step.
        path, drawn = "", 0
        for height, level in groupby(heights):
            drawn += len(list(level))
            path += f"V{height:g}H{min(round(start + 100 * drawn * axis.step / axis.seconds, 2), end):g}"
        lines.append(f"M{start:g} {heights[0]:g}{path}")
        areas.append(f"M{start:g} 100{path}V100Z")
    return Chart(title, figure, unit(top) if top else "", "".join(lines), "".join(areas), gaps)


def _stretches(timeline: Timeline, axis: Axis) -> Iterator[tuple[float, float, list[float]]]:
    """Where each stretch of known points starts and ends, and its points. A gap has none."""
    first = 0
    for _, stretch in groupby(timeline or [None], key=lambda point: point is None):
        points = list(stretch)
        start, end = (min(round(100 * i * axis.step / axis.seconds, 2), 100) for i in (first, first + len(points)))
        first += len(points)
        if start < end:
            yield start, end if timeline else 100, [point for point in points if point is not None]
