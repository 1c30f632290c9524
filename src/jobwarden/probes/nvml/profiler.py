"""GPM, the profiling counters of Hopper and later cards. Two snapshots give the means over all the time between."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any

import pynvml
from msgspec import Struct

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.nvml.activity import Span, snapshot
from jobwarden.probes.nvml.calls import ABSENT, if_readable
from jobwarden.probes.nvml.inventory import Found

# NVML's metric ids, as numbers because older releases of pynvml lack some of the names.
_ANY_ACTIVITY = 1
_PERCENTAGES = {
    2: Signal.GPU_SM_ACTIVE,
    3: Signal.GPU_OCCUPANCY,
    5: Signal.GPU_TENSOR,
    10: Signal.GPU_DRAM,
    11: Signal.GPU_FP64,
    12: Signal.GPU_FP32,
    13: Signal.GPU_FP16,
}
_MIB_PER_SECOND = {
    20: Signal.GPU_PCIE_SENT,
    21: Signal.GPU_PCIE_RECEIVED,
    60: Signal.GPU_NVLINK_RECEIVED,
    61: Signal.GPU_NVLINK_SENT,
}
_FIRST_ENGINES = (*range(30, 38), *range(40, 48), 50)  # video decoders, JPEG decoders and optical flow
_LATER_ENGINES = (51, *range(166, 170))  # optical flow and video encoders; asked apart, as a driver may not know them
_NO_SUCH_METRIC = ABSENT | {pynvml.NVML_ERROR_INVALID_ARGUMENT}

_SHORTEST_SPAN = 0.11  # NVML wants its snapshots more than 100 ms apart


class Profile(Struct, frozen=True):
    any_activity: Span | None
    busiest: Span | None  # the busiest unit or engine; a high share proves work, but a low one does not prove idleness
    growth: Values
    engine_failed: bool = False  # an engine that the device has could not be read


class _Request:
    def __init__(self, ids: Iterable[int]) -> None:
        self._request = pynvml.c_nvmlGpmMetricsGet_t(version=pynvml.NVML_GPM_METRICS_GET_VERSION)
        self._slots = {metric: self._request.metrics[position] for position, metric in enumerate(ids)}
        self._request.numMetrics = len(self._slots)
        for metric, slot in self._slots.items():
            slot.metricId = metric
        self._answered: set[int] = set()

    def between(self, earlier: Any, later: Any) -> dict[int, float]:
        """NaN for a metric that fails. One that the device or the driver does not have is left out."""
        self._request.sample1, self._request.sample2 = earlier, later
        try:
            pynvml.nvmlGpmMetricsGet(self._request)
        except pynvml.NVMLError as error:
            return dict.fromkeys(self._answered if error.value in _NO_SUCH_METRIC else self._slots, math.nan)
        figures = {}
        for metric, slot in self._slots.items():
            # The call succeeds even when a metric fails, and that metric then reads 0.
            if (status := slot.nvmlReturn) == pynvml.NVML_SUCCESS:
                figures[metric] = slot.value
                self._answered.add(metric)
            elif status not in _NO_SUCH_METRIC or metric in self._answered:
                figures[metric] = math.nan
        return figures


class Profiler:
    def __init__(self) -> None:
        self._units = _Request([_ANY_ACTIVITY, *_PERCENTAGES, *_MIB_PER_SECOND])
        self._engines = _Request(_FIRST_ENGINES), _Request(_LATER_ENGINES)
        self._earlier, self._later = pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()
        self._taken_at: float | None = None
        self._reported: set[Signal] = set()

    @classmethod
    def open(cls, found: Found) -> "Profiler | None":
        support = if_readable(pynvml.nvmlGpmQueryDeviceSupport, found.card_handle)
        if support is None or not support.isSupportedDevice:
            return None
        profiler: Profiler | None = if_readable(cls)
        return profiler

    def close(self) -> None:
        for sample in (self._earlier, self._later):
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(sample)

    def drain(self, found: Found, now: float) -> Profile | None:
        if self._taken_at is not None and now - self._taken_at < _SHORTEST_SPAN:
            return None
        since, self._taken_at = self._taken_at, None
        self._earlier, self._later = self._later, self._earlier
        if self._take_snapshot(found) is None:
            return None
        self._taken_at = now
        if since is None:
            return None
        pair = self._earlier, self._later
        engines = [percent for request in self._engines for percent in request.between(*pair).values()]
        return self._profile(self._units.between(*pair), engines, now - since)

    def _take_snapshot(self, found: Found) -> Any:
        if found.device.card is None:
            return if_readable(pynvml.nvmlGpmSampleGet, found.handle, self._later)
        return if_readable(pynvml.nvmlGpmMigSampleGet, found.card_handle, found.device.gpu_instance, self._later)

    def _profile(self, figures: dict[int, float], engines: list[float], seconds: float) -> Profile:
        growth, weighted = {}, {}
        valid = [percent for percent in engines if 0 <= percent <= 100]
        busiest = max(valid, default=0.0)
        any_activity = snapshot(figures.pop(_ANY_ACTIVITY, math.nan), seconds)
        for metric, figure in figures.items():
            if metric in _MIB_PER_SECOND:
                if 0 <= figure < math.inf:
                    growth[_MIB_PER_SECOND[metric]] = figure * 2**20 * seconds
            elif 0 <= figure <= 100:
                busiest = max(busiest, figure)
                weighted[_PERCENTAGES[metric]] = figure / 100 * seconds
        # These counters share one denominator, so one that skipped a span would read as if its unit had been idle.
        self._reported.update(weighted)
        if weighted and len(weighted) == len(self._reported):
            growth |= weighted
            growth[Signal.GPU_PROFILED] = seconds
        return Profile(any_activity, Span(seconds, busiest / 100), growth, len(valid) < len(engines))
