"""When, in the course of a run, its hours were held, used and wasted. It divides the run's totals among periods."""

from collections.abc import Iterable
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.progress import Progress
from jobwarden.model.readings import Mapping
from jobwarden.model.units import MINUTE
from jobwarden.model.usage import MOST_STEPS, Usage

SHORTEST_STEP = 15 * MINUTE
WHOLE = 60_000  # shares are stored as parts of this, in two bytes


class Shares(NamedTuple):
    """Of a run's totals, each from 0 to 1."""

    held: float
    used_gpu: float
    wasted_gpu: float
    wasted_cpu: float


class Spread(Struct, frozen=True, array_like=True, gc=False):
    """The default is an even spread from the run's start to its end."""

    clock: tuple[tuple[float, float], ...] = ()  # around suspensions: Unix seconds, and the share of run time by then
    step: float = 1.0  # as a share of the run time
    # How much of the total had come by the end of each step but the last.
    used_gpu: tuple[int, ...] = ()
    wasted_gpu: tuple[int, ...] = ()
    wasted_cpu: tuple[int, ...] = ()

    def shares_by(self, wall: float, started: float, ended: float) -> Shares:
        if wall <= started:
            return Shares(0.0, 0.0, 0.0, 0.0)
        if wall >= ended:
            return Shares(1.0, 1.0, 1.0, 1.0)
        before, after = (started, 0.0), (ended, 1.0)
        for point in self.clock:
            if before[0] <= point[0] <= wall:
                before = point
            elif wall < point[0] < after[0]:
                after = point
        held = before[1] + (after[1] - before[1]) * (wall - before[0]) / (after[0] - before[0])
        return Shares(
            held, self._by(self.used_gpu, held), self._by(self.wasted_gpu, held), self._by(self.wasted_cpu, held)
        )

    def _by(self, curve: tuple[int, ...], held: float) -> float:
        index = min(int(held / self.step), len(curve))
        start, low = index * self.step, curve[index - 1] / WHOLE if index else 0.0
        end, high = (start + self.step, curve[index] / WHOLE) if index < len(curve) else (1.0, 1.0)
        return low + (high - low) * (held - start) / (end - start) if end > start else high


def spread_of(job: Job, usage: Usage, progress: Progress) -> Spread:
    if job.elapsed <= 0:
        return Spread()
    clock = tuple((wall, min(age / job.elapsed, 1.0)) for wall, age in _clock(job, progress))
    if not usage.nodes or job.elapsed <= max(usage.step, SHORTEST_STEP):
        return Spread(clock)
    count = ceil(job.elapsed / usage.step)
    if count > 100 * MOST_STEPS:  # the readings stopped very early, and so say nothing of the run's course
        return Spread(clock)
    used, wasted, idle_cpus = [0.0] * count, [0.0] * count, [0.0] * count
    for node in usage.nodes.values():
        # The totals take an unobserved step at the mean for use and for CPUs, and as no waste of a GPU.
        if (cpus := node.last(Signal.CPUS)) and (busy := node.mean(Signal.CPU)) is not None:
            for index, load in enumerate(_padded(node.load.points(), count)):
                idle_cpus[index] += max(cpus - (busy if load is None else load), 0.0)
        for gpu in node.gpus.values():
            if (mean := gpu.utilization) is None:
                continue
            part, proven = 1 / max(gpu.sharers, 1), node.mapping is not Mapping.UNPROVEN
            for index, load in enumerate(_padded(gpu.load.points(), count)):
                used[index] += part * (mean if load is None else load)
                if proven and load is not None and load < 1:
                    wasted[index] += part * (1 - load)
    merged, last = ceil(SHORTEST_STEP / usage.step), job.elapsed / usage.step - (count - 1)
    curves = (_curve(rates, last, merged) for rates in (used, wasted, idle_cpus))
    return Spread(clock, merged * usage.step / job.elapsed, *curves)


def _clock(job: Job, progress: Progress) -> Iterable[tuple[float, float]]:
    """The time and the run time at which each suspension began and ended."""
    resumed, age = job.started, 0.0
    for suspension in progress.suspensions:
        yield suspension.since, min(age + max(suspension.since - resumed, 0.0), suspension.elapsed)
        if suspension.until is not None:
            resumed, age = suspension.until, suspension.elapsed
            yield resumed, age


def _padded(points: list[float | None], count: int) -> list[float | None]:
    return points[:count] + [None] * (count - len(points))


def _curve(rates: list[float], last: float, merged: int) -> tuple[int, ...]:
    """`last` is the length of the last step, in steps. Empty if the rate is steady."""
    *sums, total = accumulate([*rates[:-1], rates[-1] * last])
    if total <= 0 or max(rates) - min(rates) < 1e-4:
        return ()
    return tuple(round(WHOLE * so_far / total) for so_far in sums[merged - 1 :: merged])
