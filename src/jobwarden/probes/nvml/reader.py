"""One card or slice, from one drain to the next."""

import pynvml

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import GpuSample
from jobwarden.probes.nvml import gauges
from jobwarden.probes.nvml.activity import SampleBuffer, Span, VideoEngine, highest, snapshot
from jobwarden.probes.nvml.calls import if_readable
from jobwarden.probes.nvml.inventory import Found
from jobwarden.probes.nvml.profiler import Profile, Profiler

_LONGEST_ESTIMATE = 5.0  # seconds for which one look at power or throttling may stand


class DeviceReader:
    def __init__(self, found: Found) -> None:
        self.found = found
        self._utilization = SampleBuffer(pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        self._video = (
            VideoEngine(pynvml.NVML_ENC_UTILIZATION_SAMPLES, pynvml.nvmlDeviceGetEncoderUtilization),
            VideoEngine(pynvml.NVML_DEC_UTILIZATION_SAMPLES, pynvml.nvmlDeviceGetDecoderUtilization),
        )
        self._profiler: Profiler | None = None
        self._read_at: float | None = None
        self.wants_glances = False  # nothing but snapshots covers the card's time
        self._looked_at: float | None = None
        self._activity: Values = {}  # since the last read
        self._millijoules: int | None = None
        self._power_and_heat: Values = {}
        self._processes: dict[int, int | None] | None = None

    def read(self, now: float, survey: bool) -> GpuSample:
        """Slow figures are read on a survey, and repeated until the next. The first read only sets the cursors."""
        found = self.found
        if survey:
            self._power_and_heat = gauges.power_and_heat(found)
            self._processes = gauges.processes(found.handle)
            self._profiler = self._profiler or Profiler.open(found)
        since, self._read_at = self._read_at, now
        elapsed = 0.0 if since is None else now - since
        growth = gauges.throttled(found.card_handle, min(elapsed, _LONGEST_ESTIMATE))
        if found.device.card is None:
            self.glance(now)
            growth |= self._activity | self._energy(elapsed)
            self._activity = {}
        elif profile := self._profile(now):
            growth |= profile.growth | _busy_time(profile.any_activity, profile.work)
        levels = self._power_and_heat | gauges.memory(found.handle)
        return GpuSample(found.device, {} if since is None else growth, levels, self._processes)

    def glance(self, now: float) -> None:
        """Adds a whole card's activity since the last look to what the next read returns."""
        since, self._looked_at = self._looked_at, now
        for signal, amount in self._card_activity(now, 0.0 if since is None else now - since).items():
            self._activity[signal] = self._activity.get(signal, 0.0) + amount

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()

    def _profile(self, now: float) -> Profile | None:
        return self._profiler.drain(self.found, now) if self._profiler else None

    def _card_activity(self, now: float, elapsed: float) -> Values:
        handle = self.found.handle
        self.wants_glances = False
        coverage = self._utilization.drain(handle, now)
        if coverage is None and self._utilization.is_between_samples(now):
            return {}  # the next drain covers this time, for every signal
        profile = self._profile(now) or Profile(None, [], {})
        if coverage is None:
            coverage = self._current_utilization(elapsed)
            if coverage and profile.any_activity:  # backed by the snapshot, GPM speaks for the time around it
                coverage = Span(profile.any_activity.seconds, coverage.share)
            else:
                self.wants_glances = coverage is not None
        video = [engine.drain(handle, now, elapsed) for engine in self._video]
        work = [span for span in (coverage, profile.any_activity, *profile.work, *video) if span]
        return profile.growth | _busy_time(coverage if all(video) else None, work)  # an unread engine may be at work

    def _current_utilization(self, elapsed: float) -> Span | None:
        rates = if_readable(pynvml.nvmlDeviceGetUtilizationRates, self.found.handle)
        return None if rates is None else snapshot(rates.gpu, min(elapsed, self._utilization.period))

    def _energy(self, elapsed: float) -> Values:
        before = self._millijoules
        self._millijoules = if_readable(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.found.handle)
        if before is not None and self._millijoules is not None and self._millijoules >= before:
            return {Signal.GPU_ENERGY: (self._millijoules - before) / 1000}
        watts = self._power_and_heat.get(Signal.GPU_POWER)  # the card has no counter, or it began again
        return {} if watts is None else {Signal.GPU_ENERGY: watts * min(elapsed, _LONGEST_ESTIMATE)}


def _busy_time(coverage: Span | None, others: list[Span]) -> Values:
    seconds = highest(coverage, others)
    return {Signal.GPU_BUSY: seconds[0], Signal.GPU_OBSERVED: seconds[1]} if seconds else {}
