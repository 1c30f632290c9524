"""Adds up runs into GPU-hours."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from heapq import nlargest

from msgspec.structs import asdict

from jobwarden.assess.record import GpuHours, JobHours
from jobwarden.evaluator.replay.trace import RunTotals
from jobwarden.model.period import Period
from jobwarden.model.units import HOUR

WORST_JOBS = 100


class DailyHours:
    def __init__(self, period: Period) -> None:
        self._days = period.split("day", None)
        self._names, self._starts = list(self._days), [day.since for day in self._days.values()]
        # Busy and observed seconds, by day and by a run's nodes, which may be distrusted later.
        self._seconds: defaultdict[tuple[str, tuple[str, ...]], list[float]] = defaultdict(lambda: [0.0, 0.0])

    def parts(self, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """Each day between the two times, with the bounds of its part."""
        for name in self._names[max(bisect_right(self._starts, start) - 1, 0) : bisect_right(self._starts, end)]:
            if (since := max(start, self._days[name].since)) < (until := min(end, self._days[name].until)):
                yield name, since, until

    def add(self, day: str, nodes: tuple[str, ...], busy: float, observed: float) -> None:
        seconds = self._seconds[day, nodes]
        seconds[0] += busy
        seconds[1] += observed

    def rows(self, runs: list[RunTotals], distrusted: set[str]) -> list[GpuHours]:
        """From the first day with a run."""
        jobs, held, busy, observed = Counter[str](), *(defaultdict[str, float](float) for _ in range(3))
        for run in runs:
            for day, since, until in self.parts(run.start, run.end):
                jobs[day] += 1
                held[day] += run.gpus * (until - since)
        for (day, nodes), seconds in self._seconds.items():
            if distrusted.isdisjoint(nodes):
                busy[day] += seconds[0]
                observed[day] += seconds[1]
        first = min(jobs, default="")
        return [_row(day, jobs[day], held[day], busy[day], observed[day]) for day in self._names if day >= first]


def hours_of(name: str, runs: list[RunTotals]) -> GpuHours:
    held = sum(run.gpus * (run.end - run.start) for run in runs)
    return _row(name, len(runs), held, sum(run.busy for run in runs), sum(run.observed for run in runs))


def hours_by(key: Callable[[RunTotals], str], runs: list[RunTotals]) -> list[GpuHours]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    rows = [hours_of(name, group) for name, group in groups.items()]
    return sorted(rows, key=lambda row: (-(row.idle_gpu_hours or 0), -row.gpu_hours, row.name))


def worst_jobs(runs: list[RunTotals]) -> list[JobHours]:
    return [
        JobHours(
            **asdict(hours_of(run.jobid, [run])),
            user=run.user,
            account=run.account,
            partition=run.partition,
            gpus=run.gpus,
            start=run.start,
            end=run.end,
        )
        for run in nlargest(WORST_JOBS, (run for run in runs if run.observed), key=lambda run: run.observed - run.busy)
    ]


def _row(name: str, jobs: int, held: float, busy: float, observed: float) -> GpuHours:
    def hours(seconds: float) -> float:
        return round(max(seconds, 0) / HOUR, 6)

    return GpuHours(
        name=name,
        jobs=jobs,
        gpu_hours=hours(held),
        used_gpu_hours=hours(busy) if observed else None,
        idle_gpu_hours=hours(observed - busy) if observed else None,
        unmeasured_gpu_hours=hours(held - observed),
    )
