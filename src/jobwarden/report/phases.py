"""Splits a run into start-up, work, pauses and a final stall, by its GPUs or, if they never worked, by its CPUs."""

from collections.abc import Callable, Iterable
from itertools import groupby, pairwise, takewhile
from math import inf
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.subject import IDLE_NODE_CPUS
from jobwarden.diagnosis.wording import is_loaded
from jobwarden.model.job import State
from jobwarden.model.metrics import Signal
from jobwarden.model.report import GpuReport, Phase, PhaseKind, Report, Timeline
from jobwarden.model.units import MINUTE
from jobwarden.model.usage import GpuUsage, Usage
from jobwarden.report.loads import Step, loads, mean_load, steps_of

LONGEST_GAP = 3 * MINUTE  # in the readings; a shorter one does not end a phase
LONGEST_LAG = 10 * MINUTE  # of the last reading; after that it is not known that a stall goes on
FULL_USE = 0.95
POLLING_CPUS = 0.1  # for each GPU that holds a model; a rank that waits for the others takes about 0.03
EXITING = 5.0  # seconds of CPU use at the end of a run that was stopped or failed, which are not work
STALL_OVER_PAUSE = 1.5  # a job that has paused before has stalled only once it is quiet this many times as long


class _Stretch(NamedTuple):
    kind: PhaseKind
    start: float
    end: float


def with_phases(
    report: Report, usage: Usage, settings: DiagnosisSettings, clock_time: Callable[[float], float]
) -> Report:
    """Adds the phases, and each node's and GPU's part in them. `clock_time` turns run time into Unix seconds."""
    return _Phases(report, usage, settings, clock_time).report() if usage.nodes else report


def hang_power(gpu: GpuUsage, settings: DiagnosisSettings) -> float:
    """The watts under which it looks stuck while it reads as full."""
    return settings.gpu_hang_power * (gpu.last(Signal.GPU_POWER_LIMIT) or 0.0)


def last_worked(gpu: GpuUsage, settings: DiagnosisSettings) -> float:
    """The run time at which its power, its memory or its arithmetic units last showed work; 0 if they never did."""
    low = hang_power(gpu, settings)
    return max([gpu.worked_at, *(age for age, watts in gpu.power_highs if watts >= low)])


class _Phases:
    def __init__(
        self, report: Report, usage: Usage, settings: DiagnosisSettings, clock_time: Callable[[float], float]
    ) -> None:
        self._report, self._settings, self._clock_time = report, settings, clock_time
        self._steps = steps_of(usage)
        gaps: Timeline = [None] * len(self._steps)
        nodes = [usage.nodes.get(row.node) for row in report.nodes]
        self._cpu_loads = [loads(node, usage.step, self._steps) if node else gaps for node in nodes]
        self._gpus = [usage.nodes[row.node].gpus[row.gpu] if row.gpu and row.proven else None for row in report.gpus]
        self._gpu_loads = [loads(gpu, usage.step, self._steps) if gpu else gaps for gpu in self._gpus]
        started = [load for row, load in zip(report.nodes, self._cpu_loads, strict=True) if not row.started_nothing]
        self._cpu_load, self._gpu_load = self._combined(started, sum), self._combined(self._gpu_loads, fmean)

    def report(self) -> Report:
        report = self._report
        hangs = [self._hang(*gpu) for gpu in zip(report.gpus, self._gpus, self._gpu_loads, strict=True)]
        stretches = self._of_the_job(hangs)
        work = [(each.start, each.end) for each in stretches if each.kind == "work"]
        phases = [self._phase(each, self._gpu_load) for each in stretches]
        return replace(
            report,
            phases=phases,
            idle_since=phases[-1].started if phases and phases[-1].kind == "stall" else None,
            nodes=[
                replace(row, busy_cpus_at_work=mean_load(load, self._steps, *work))
                for row, load in zip(report.nodes, self._cpu_loads, strict=True)
            ],
            gpus=[
                self._gpu_row(*gpu, work) for gpu in zip(report.gpus, self._gpus, self._gpu_loads, hangs, strict=True)
            ],
        )

    def _of_the_job(self, hangs: list[Phase | None]) -> list[_Stretch]:
        own = list(map(self._own, self._report.gpus, self._gpu_loads))
        working = list(map(self._without, hangs, own))
        if any((point or 0) >= self._settings.gpu_idle for load in working for point in load):
            busiest = self._combined(working, max)
            return self._to_the_minute(self._split(busiest, self._quiet_below(busiest)), filter(None, self._gpus))
        # Quiet CPUs do not show that a job is idle while one of its GPUs is unknown.
        load = [
            None if self._gpus and gpu is None and (cpu or 0) < IDLE_NODE_CPUS else cpu
            for cpu, gpu in zip(self._cpu_load, self._combined(own, max), strict=True)
        ]
        quiet_below = max(POLLING_CPUS * sum(map(is_loaded, self._report.gpus)), IDLE_NODE_CPUS)
        return self._split(self._without_exit(load, quiet_below), quiet_below)

    def _own(self, row: GpuReport, load: Timeline) -> Timeline:
        """Work on a shared GPU may be another job's."""
        return [None if (point or 0) >= self._settings.gpu_idle else point for point in load] if row.shared else load

    def _without_exit(self, load: Timeline, quiet_below: float) -> Timeline:
        """The CPU time that it takes to exit does not end a stall."""
        if self._report.live or self._report.state is State.COMPLETED:
            return load
        kept = sum(start < self._steps[-1][1] - EXITING for start, _ in self._steps)
        before = load[kept - 1] if kept else None
        return load if before is None or before >= quiet_below else load[:kept] + [before] * (len(load) - kept)

    def _gpu_row(
        self, row: GpuReport, gpu: GpuUsage | None, load: Timeline, hang: Phase | None, work: list[Step]
    ) -> GpuReport:
        own_load = self._own(row, load)
        own = self._to_the_minute(self._split(own_load, self._quiet_below(own_load)), [gpu]) if gpu else []
        stall = self._phase(own[-1], load) if own and own[-1].kind == "stall" else None
        until = stop.offset if (stop := stall or hang) and stop.offset >= self._settings.min_runtime else inf
        return replace(
            row,
            stall=stall,
            hang=hang,
            worked_seconds=sum(max(min(each.end, until) - each.start, 0.0) for each in own if each.kind == "work"),
            utilization_at_work=mean_load(load, self._steps, *((start, min(end, until)) for start, end in work)),
        )

    def _combined(self, timelines: list[Timeline], combine: Callable[[list[float]], float]) -> Timeline:
        """A gap in any is a gap."""
        known = ([point for point in points if point is not None] for points in zip(*timelines, strict=True))
        combined = [combine(points) if len(points) == len(timelines) else None for points in known]
        return combined or [None] * len(self._steps)

    def _quiet_below(self, load: Timeline) -> float:
        """A quarter of the highest use that lasted for `min_runtime` in all, within `gpu_idle` and `gpu_stalled`."""
        settings, seconds = self._settings, 0.0
        for point, (start, end) in sorted(zip((each or 0.0 for each in load), self._steps, strict=True), reverse=True):
            if (seconds := seconds + end - start) >= settings.min_runtime:
                return max(min(point / 4, settings.gpu_stalled), settings.gpu_idle)
        return settings.gpu_idle

    def _split(self, load: Timeline, quiet_below: float) -> list[_Stretch]:
        found: list[_Stretch] = []
        for point, step in zip(load, self._steps, strict=True):
            found.append(_Stretch("unknown" if point is None else "pause" if point < quiet_below else "work", *step))
        if found and self._report.elapsed - found[-1].end > LONGEST_LAG:
            found.append(_Stretch("unknown", found[-1].end, self._report.elapsed))
        found = _joined(found)
        short = min(LONGEST_GAP, self._settings.min_runtime)
        found = _joined(each for each in found if each.kind != "unknown" or each.end - each.start > short)
        # Quiet time before a gap may be part of the stall, so only a pause that ended in work counts.
        pauses = [
            one.end - one.start for one, then in pairwise(found[1:]) if (one.kind, then.kind) == ("pause", "work")
        ]
        least_stall = max(self._settings.min_runtime, STALL_OVER_PAUSE * max(pauses, default=0))

        def named(place: int, each: _Stretch) -> _Stretch:
            if each.kind != "pause":
                return each
            if place == len(found) - 1 and each.end - each.start >= least_stall:
                return each._replace(kind="stall")
            if place == 0:
                return each._replace(kind="start-up")
            brief = each.end - each.start < self._settings.min_runtime and found[place - 1].kind == "work"
            return each._replace(kind="work") if brief else each

        return _joined(named(place, each) for place, each in enumerate(found))

    def _to_the_minute(self, found: list[_Stretch], gpus: Iterable[GpuUsage]) -> list[_Stretch]:
        """Places a stall's start, within the steps around it, by the time at which its last GPU went idle."""
        if len(found) < 2 or found[-1].kind != "stall" or found[-2].kind not in ("work", "unknown"):
            return found
        *earlier, before, stall = found
        stops = (takewhile(lambda change: not change.busy, reversed(gpu.changes)) for gpu in gpus)
        stopped = max((min((each.at for each in stop if each.busy is False), default=0.0) for stop in stops), default=0)
        start = stall.start + stopped - self._clock_time(stall.start)
        around = [edge for step in self._steps if step[0] <= stall.start <= step[1] for edge in step]
        earliest = min(around) if before.kind == "work" else stall.start
        if not (earliest <= start <= max(around) and before.start < start < stall.end):
            return found
        return [*earlier, before._replace(end=start), stall._replace(start=start)]

    def _hang(self, row: GpuReport, gpu: GpuUsage | None, load: Timeline) -> Phase | None:
        """The last stretch, if the GPU read as full in it, drew little power and showed no other sign of work."""
        if not (gpu and gpu.has_own_power) or row.shared or self._report.state is State.COMPLETED:
            return None
        low, worked = hang_power(gpu, self._settings), last_worked(gpu, self._settings)
        if not worked and ((gpu.peak(Signal.GPU_POWER) or 0.0) >= low or row.activity.get("sm", 0.0) >= 0.3):
            return None
        last, (read_at, watts) = next(reversed(self._split(load, FULL_USE)), None), gpu.power_highs[-1]
        if last is None or last.kind != "work" or not 0 < watts < low or last.end - read_at > LONGEST_GAP:
            return None
        start = max(last.start, worked)
        full = (mean_load(load, self._steps, (start, last.end)) or 0.0) >= FULL_USE
        lasted = last.end - start >= self._settings.min_runtime
        return self._phase(_Stretch("stall", start, last.end), load) if full and lasted else None

    def _without(self, hang: Phase | None, load: Timeline) -> Timeline:
        """A hang counts as no work, if the GPU had worked before it."""
        since = hang.offset if hang and hang.offset >= self._settings.min_runtime else inf
        return [0.0 if sum(step) / 2 >= since else point for point, step in zip(load, self._steps, strict=True)]

    def _phase(self, stretch: _Stretch, gpu_load: Timeline) -> Phase:
        kind, start, end = stretch
        gpu, cpus = (mean_load(load, self._steps, (start, end)) for load in (gpu_load, self._cpu_load))
        return Phase(kind, self._clock_time(start), start, end - start, gpu, cpus)


def _joined(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    """Makes one of neighbours of one kind. A hole goes to the stretch before it, or to the first."""
    found = [list(alike) for _, alike in groupby(stretches, lambda each: each.kind)]
    starts = [0.0, *(alike[0].start for alike in found[1:]), found[-1][-1].end] if found else []
    return [_Stretch(alike[0].kind, starts[place], starts[place + 1]) for place, alike in enumerate(found)]
