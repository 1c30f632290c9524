"""One past run's GPU use, as running totals at every step. Step n is the Unix time n times the step's length."""

from bisect import bisect_right
from enum import StrEnum
from itertools import accumulate, pairwise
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
    """What was known at each step from `RunTrace.first` on, which is what the last scrape before it had told."""

    def __init__(self, labels: GpuLabels) -> None:
        self.labels = labels
        self.busy, self.observed = [0.0], [0.0]  # seconds so far
        self.ages = [0.0]  # of that scrape
        self.peaks = [0.0]  # the highest sample since the step before; the first is that of all earlier time
        self.total_busy = self.total_observed = 0.0

    def fill(self, length: int) -> None:
        """Nothing was observed in the steps that this adds."""
        missing = length - len(self.busy)
        self.busy += [self.total_busy] * missing
        self.observed += [self.total_observed] * missing
        self.ages += [0.0] * missing
        self.peaks += [0.0] * missing

    def forget(self, steps: int) -> None:
        self.peaks[: steps + 1] = [max(self.peaks[: steps + 1])]
        del self.busy[:steps], self.observed[:steps], self.ages[:steps]


class RunTrace:
    def __init__(self, id: int, job: Job, totals: RunTotals, step: float) -> None:
        self.id, self.totals, self.step = id, totals, step
        self.job = replace(job, state=State.RUNNING, ended=None, last_suspend=None, comment="", unlisted_gpus=False)
        self.gpus: dict[str, GpuTrace] = {}
        self.first = floor(totals.start / step)
        self._interval = 0.0  # the longest between its scrapes
        self.unseen_age = 0.0  # stands for the time that it ran before the history begins, where that is unknown

    def steps(self, chunk: range) -> range:
        """Those of the chunk at which the run was live."""
        first, last = floor(self.totals.start / self.step) + 1, floor(self.totals.end / self.step)
        return range(max(chunk.start, first), min(chunk.stop, last + 1))

    def steps_in(self, window: float) -> int:
        """How many steps back a window reaches, given that it ends with the last scrape."""
        return ceil((window + self._interval) / self.step)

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
        self._interval = max(self._interval, span.interval)
        first, last = floor(start / step) + 1, ceil(end / step)
        last = max(first, last)  # they can cross by a rounding error
        walls = [number * step for number in range(first, last + 1)]
        so_far = list(accumulate(map(mul, map(sub, edges[1:], edges), shares), initial=0.0))
        scrapes = [bisect_right(edges, wall) - 1 for wall in walls]
        at_start, at_end = (min(bisect_right(edges, time), len(shares)) - 1 for time in (start, end))
        busy_from = so_far[at_start] + shares[at_start] * (start - edges[at_start])
        busy = so_far[at_end] + shares[at_end] * (end - edges[at_end]) - busy_from
        # A sample counts toward the peak of the step in which it was scraped.
        cuts = [at_start, *scrapes[:-1], bisect_right(edges, end) - 1]
        peaks = [max(shares[since:until]) if since < until else 0.0 for since, until in pairwise(cuts)]

        index = first - self.first
        gpu.fill(index + 1)
        more_busy, more_observed = gpu.total_busy - busy_from, gpu.total_observed - start
        gpu.busy[index:] = [more_busy + so_far[n] for n in scrapes]
        gpu.observed[index:] = [more_observed + edges[n] for n in scrapes]
        gpu.ages[index:] = [wall - edges[n] for wall, n in zip(walls, scrapes, strict=True)]
        gpu.peaks[index:] = [max([gpu.peaks[index], *peaks[:1]]), *peaks[1:]]
        gpu.total_busy += busy
        gpu.total_observed += end - start
        if walls[-1] > end:
            gpu.busy[-1], gpu.observed[-1], gpu.ages[-1] = gpu.total_busy, gpu.total_observed, 0.0
        self.totals.busy += busy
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
            gpus, age = [], 0.0
            for name in held.gpus:
                gpu = self.gpus[name]
                values = {Signal.GPU_BUSY: gpu.busy[index], Signal.GPU_OBSERVED: gpu.observed[index]}
                gpus.append(GpuReading(name, name, values, gpu.labels.model))
                age = max(age, gpu.ages[index])
            readings.append(Reading(held.node, "past", clock - age, {}, tuple(gpus), Mapping.PROVEN, age=age))
        return readings
