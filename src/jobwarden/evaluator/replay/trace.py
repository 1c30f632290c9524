"""One past run's GPU use, as running totals at every step. Step n is the Unix time n times the step's length."""

from bisect import bisect_left, bisect_right
from enum import StrEnum
from itertools import accumulate
from math import ceil, floor
from operator import mul, sub

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.telemetry.gpu_spans import GpuLabels, GpuSpan


class Unknown(StrEnum):
    """Why a run's GPU use is unknown, for some or all of its time. The values are in the JSON."""

    NO_SAMPLES = "no_samples"
    SHARED = "shared"
    OTHER_GPUS = "other_gpus"
    SHIFTED = "shifted"
    SUSPENDED = "suspended"
    UNTRUSTED = "untrusted"


class RunTotals(Struct, kw_only=True, gc=False):
    """What is kept of a run once it is over. `start` and `end` lie within the period."""

    jobid: str
    user: str
    account: str
    partition: str
    start: float
    end: float
    gpus: int = 0
    nodes: tuple[str, ...] = ()
    busy: float = 0.0  # GPU-seconds
    observed: float = 0.0
    unknown: Unknown | None = None


class GpuTrace:
    """The lists begin at the step `RunTrace.first`."""

    def __init__(self, labels: GpuLabels) -> None:
        self.labels = labels
        self.busy, self.observed = [0.0], [0.0]  # seconds so far
        self.peaks = [0.0]  # the highest sample since the step before; the first is that of all earlier time

    def fill(self, length: int) -> None:
        """Nothing was observed in the steps that this adds."""
        missing = length - len(self.busy)
        self.busy += [self.busy[-1]] * missing
        self.observed += [self.observed[-1]] * missing
        self.peaks += [0.0] * missing

    def forget(self, steps: int) -> None:
        self.peaks[: steps + 1] = [max(self.peaks[: steps + 1])]
        del self.busy[:steps], self.observed[:steps]


class RunTrace:
    def __init__(self, id: int, job: Job, totals: RunTotals, step: float) -> None:
        self.id, self.totals, self.step = id, totals, step
        self.job = replace(job, state=State.RUNNING, ended=None, last_suspend=None, comment="", unlisted_gpus=False)
        self.gpus: dict[str, GpuTrace] = {}
        self.first = floor(totals.start / step)
        self.unseen_age = 0.0  # stands for the time that it ran before the history begins, where that is unknown

    def steps(self, chunk: range) -> range:
        """Those of the chunk at which the run was live."""
        first, last = floor(self.totals.start / self.step) + 1, floor(self.totals.end / self.step)
        return range(max(chunk.start, first), min(chunk.stop, last + 1))

    def claim(self, labels: GpuLabels) -> None:
        if labels.gpu in self.gpus:
            return
        self.gpus[labels.gpu] = GpuTrace(labels)
        held: dict[str, list[str]] = {}
        for gpu, trace in self.gpus.items():
            held.setdefault(trace.labels.node, []).append(gpu)
        self.totals.nodes = tuple(held)
        self.job = replace(self.job, nodes=tuple(Allocation(node, gpus=tuple(gpus)) for node, gpus in held.items()))

    def add(self, span: GpuSpan, start: float, end: float) -> None:
        """Adds the span's samples between two times that lie within it. A GPU's spans must come in order."""
        edges, shares, step, gpu = span.edges, span.shares, self.step, self.gpus[span.labels.gpu]
        if shares is None:
            return
        first, last = floor(start / step) + 1, ceil(end / step)
        times = [start, *(number * step for number in range(first, last)), end]
        so_far = list(accumulate(map(mul, map(sub, edges[1:], edges), shares), initial=0.0))
        at = [min(bisect_right(edges, time), len(shares)) - 1 for time in times]
        busy = [so_far[n] + shares[n] * (time - edges[n]) for n, time in zip(at, times, strict=True)]
        ends = [bisect_left(edges, time) for time in times[1:]]
        peaks = [max(shares[n:stop], default=0.0) for n, stop in zip(at, ends, strict=False)]
        index = first - self.first
        gpu.fill(index + 1)
        more_busy, more_observed = gpu.busy[-1] - busy[0], gpu.observed[-1] - start
        gpu.busy[index:] = [more_busy + seconds for seconds in busy[1:]]
        gpu.observed[index:] = [more_observed + time for time in times[1:]]
        gpu.peaks[index:] = [max(gpu.peaks[index], *peaks[:1]), *peaks[1:]]
        self.totals.busy += busy[-1] - busy[0]
        self.totals.observed += end - start

    def fill(self, last: int) -> None:
        """Makes every GPU's lists reach that step, or the one after the run's end."""
        for gpu in self.gpus.values():
            gpu.fill(min(last, ceil(self.totals.end / self.step)) - self.first + 1)

    def forget(self, before: int) -> None:
        if before > self.first:
            for gpu in self.gpus.values():
                gpu.fill(before - self.first + 1)
                gpu.forget(before - self.first)
            self.first = before

    def job_at(self, step: int) -> Job:
        return replace(self.job, elapsed=step * self.step - self.job.started)

    def readings_at(self, step: int) -> list[Reading]:
        """As our agents would have given them."""
        index, clock, readings = step - self.first, step * self.step - self.job.started + self.unseen_age, []
        for held in self.job.nodes:
            gpus = []
            for name in held.gpus:
                gpu = self.gpus[name]
                values = {Signal.GPU_BUSY: gpu.busy[index], Signal.GPU_OBSERVED: gpu.observed[index]}
                gpus.append(GpuReading(name, name, values, gpu.labels.model))
            readings.append(Reading(held.node, "past", clock, {}, tuple(gpus), Mapping.PROVEN))
        return readings
