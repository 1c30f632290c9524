"""A run's figures over its run time, ready to be drawn."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from jobwarden.ledger.records import RunRecord
from jobwarden.model.metrics import Signal
from jobwarden.model.report import GpuReport, NodeReport, Timeline
from jobwarden.model.usage import GpuUsage, Measured
from jobwarden.report.loads import Step, loads, steps_of
from jobwarden.report.phases import LONGEST_GAP
from jobwarden.report.run_clock import RunClock


class Curve(NamedTuple):
    steps: list[Step]
    points: Timeline
    gaps: list[Step]


class RunCurves:
    def __init__(self, record: RunRecord) -> None:
        self._usage, self._elapsed = record.usage, record.job.elapsed
        self._steps = steps_of(record.usage)
        self.clock = RunClock(record)

    def gpu_use(self, gpu: GpuReport) -> Curve:
        node = self._usage.nodes.get(gpu.node)
        measured = node.gpus.get(gpu.gpu or "") if node else None
        return self._curve(self._steps, self._load(measured), self._unobserved(measured) if measured else [])

    def busy_cpus(self, node: NodeReport) -> Curve:
        points = self._load(self._usage.nodes.get(node.node))
        return self._curve(self._steps, [0.0] * len(points) if node.started_nothing else points)

    def cpu_use(self, node: NodeReport) -> Curve:
        busy = self.busy_cpus(node)
        shares = [point / node.cpus if point is not None and node.cpus else None for point in busy.points]
        return self._curve(self._steps, shares)

    def memory(self, row: GpuReport | NodeReport) -> Curve:
        step = self._usage.step
        steps = [(index * step, (index + 1) * step) for index in range(len(row.memory_timeline))]
        return self._curve(steps, row.memory_timeline)

    def mean(self, curves: list[Curve]) -> Curve:
        """In each step, the mean of those that are known."""
        steps = zip(*(curve.points for curve in curves), strict=True)
        known = ([point for point in points if point is not None] for points in steps)
        means: Timeline = [fmean(points) if points else None for points in known]
        in_all = set.intersection(*(set(curve.gaps) for curve in curves))
        return self._curve(self._steps, means, in_all)

    def _load(self, measured: Measured | None) -> Timeline:
        return loads(measured, self._usage.step, self._steps) if measured else [None] * len(self._steps)

    def _unobserved(self, gpu: GpuUsage) -> list[Step]:
        """The steps of a long run are too coarse to hold a gap, but the GPU's changes have it."""
        spans = ((one.at, then.at) for one, then in pairwise(gpu.changes) if one.busy is None)
        ages = ((self.clock.age(start), self.clock.age(end)) for start, end in spans)
        gaps = [(start, end) for start, end in ages if end - start > LONGEST_GAP]
        # A change is also unknown between two readings that are far apart, although the counters missed nothing.
        missed = self._elapsed - (gpu.total(Signal.GPU_OBSERVED) or 0.0)
        return gaps if sum(end - start for start, end in gaps) <= 2 * missed else []

    def _curve(self, steps: list[Step], points: Timeline, more_gaps: Iterable[Step] = ()) -> Curve:
        unread = [step for step, point in zip(steps, points, strict=True) if point is None]
        gaps = joined([*unread, *more_gaps, (steps[-1][1] if steps else 0.0, self._elapsed)])
        # The last reading is always a little behind the scheduler's count.
        return Curve(steps, points, [gap for gap in gaps if gap[0] <= 0 or gap[0] < self._elapsed - LONGEST_GAP])


def joined(spans: Iterable[Step]) -> list[Step]:
    """Makes one of spans that touch."""
    found: list[Step] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        elif start < end:
            found.append((start, end))
    return found


def levels(curve: Curve, top: float, precision: int) -> list[tuple[float, float, int]]:
    """The start, end and level, 0 to `precision`, of each stretch of known points on one level."""
    heights = (None if point is None else round(precision * min(max(point / top, 0), 1)) for point in curve.points)
    found = []
    for level, stretch in groupby(zip(heights, curve.steps, strict=True), lambda pair: pair[0]):
        if level is not None:
            steps = [step for _, step in stretch]
            found.append((steps[0][0], steps[-1][1], level))
    return found
