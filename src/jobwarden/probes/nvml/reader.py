"""One card or slice, from one drain to the next."""

import pynvml

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import NOISE, GpuSample, is_empty, power_used
from jobwarden.probes.nvml import gauges
from jobwarden.probes.nvml.activity import Engine, SampleBuffer, Span, highest, snapshot
from jobwarden.probes.nvml.calls import if_readable
from jobwarden.probes.nvml.inventory import Found
from jobwarden.probes.nvml.profiler import Profile, Profiler

_LONGEST_ESTIMATE = 5.0  # seconds for which one look at power, throttling or a process list may stand
_JPEG_SAMPLES, _OPTICAL_FLOW_SAMPLES = 8, 9  # older releases of pynvml lack their names
_NO_PROFILE = Profile(None, None, {})


class DeviceReader:
    def __init__(self, found: Found) -> None:
        self.found = found
        self._utilization = SampleBuffer(pynvml.NVML_GPU_UTILIZATION_SAMPLES)
        self._memory_activity = SampleBuffer(pynvml.NVML_MEMORY_UTILIZATION_SAMPLES)
        self._jpeg = Engine(_JPEG_SAMPLES, pynvml.nvmlDeviceGetJpgUtilization)
        self._engines = (
            Engine(pynvml.NVML_ENC_UTILIZATION_SAMPLES, pynvml.nvmlDeviceGetEncoderUtilization),
            Engine(pynvml.NVML_DEC_UTILIZATION_SAMPLES, pynvml.nvmlDeviceGetDecoderUtilization),
            self._jpeg,
            Engine(_OPTICAL_FLOW_SAMPLES, pynvml.nvmlDeviceGetOfaUtilization),
        )
        self._profiler: Profiler | None = None
        self._read_at: float | None = None
        self.needs_polling = False  # the card gives only snapshots, so it must be polled between drains
        self._looked_at: float | None = None
        self._activity: Values = {}  # since the last read
        self._millijoules: int | None = None
        self._power_and_heat: Values = {}
        self._processes: dict[int, int | None] | None = None
        self._was_empty = False  # of a slice, at the last read

    def read(self, now: float, refresh: bool) -> GpuSample:
        """Power, heat and processes are read if `refresh`, and otherwise repeated. The first read has no growth."""
        found, limit = self.found, self._power_and_heat.get(Signal.GPU_POWER_LIMIT)
        if refresh:
            self._power_and_heat = gauges.power_and_heat(found)
            self._profiler = self._profiler or Profiler.open(found)
        if refresh or self._was_empty:  # a slice counts as vacant only between two fresh, empty lists
            self._processes = gauges.processes(found.handle)
        levels = self._power_and_heat | gauges.memory(found.handle)
        since, self._read_at = self._read_at, now
        elapsed = 0.0 if since is None else now - since
        growth = gauges.throttled(found.card_handle, min(elapsed, _LONGEST_ESTIMATE))
        if found.device.card is None:
            self.poll(now)
            growth |= self._activity | self._energy(elapsed, limit)
            self._activity = {}
            if refresh and (memory := self._memory_activity.drain(found.handle, now)):
                growth[Signal.GPU_MEMORY_BUSY] = memory.seconds * memory.share
                growth[Signal.GPU_MEMORY_OBSERVED] = memory.seconds
        elif self._profiler:
            growth |= self._slice_activity(now, elapsed, is_empty(self._processes, levels))
        return GpuSample(found.device, {} if since is None else growth, levels, self._processes)

    def poll(self, now: float) -> None:
        """Adds a whole card's activity since the last look to what the next read returns."""
        since, self._looked_at = self._looked_at, now
        for signal, amount in self._card_activity(now, 0.0 if since is None else now - since).items():
            self._activity[signal] = self._activity.get(signal, 0.0) + amount

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()

    def _profile(self, now: float) -> Profile:
        return (self._profiler and self._profiler.drain(self.found, now)) or _NO_PROFILE

    def _slice_activity(self, now: float, elapsed: float, empty: bool) -> Values:
        profile = self._profile(now)
        work = [span for span in (profile.any_activity, profile.busiest) if span]
        vacant = empty and self._was_empty and elapsed <= _LONGEST_ESTIMATE and all(s.share < NOISE for s in work)
        self._was_empty = empty
        # GPM measures the whole GPU instance, so it may understate the work of one compute instance.
        shows_idle = vacant or not (profile.engine_failed or self.found.divided)
        time = _busy_time(profile.any_activity if shows_idle else None, work)
        if time:
            time[Signal.GPU_VACANT] = time[Signal.GPU_OBSERVED] - time[Signal.GPU_BUSY] if vacant else 0.0
        return profile.growth | time

    def _card_activity(self, now: float, elapsed: float) -> Values:
        handle = self.found.handle
        self.needs_polling = False
        coverage = self._utilization.drain(handle, now)
        if coverage is None and self._utilization.is_between_samples(now):
            return {}  # the next drain covers this time, for every signal
        profile = self._profile(now)
        if coverage is None:
            coverage = self._current_utilization(elapsed)
            if coverage and profile.any_activity:  # the snapshot worked, so GPM's whole span counts as observed
                coverage = Span(profile.any_activity.seconds, coverage.share)
            else:
                self.needs_polling = coverage is not None
        engines = [engine.drain(handle, now, elapsed) for engine in self._engines]
        work = [span for span in (coverage, profile.any_activity, profile.busiest, *engines) if span]
        # An unread engine may be at work. A driver that has no call for JPEG shows that engine through GPM alone.
        all_read = all(engines) and (self._jpeg.has_answered or not profile.engine_failed)
        return profile.growth | _busy_time(coverage if all_read else None, work)

    def _current_utilization(self, elapsed: float) -> Span | None:
        rates = if_readable(pynvml.nvmlDeviceGetUtilizationRates, self.found.handle)
        return None if rates is None else snapshot(rates.gpu, min(elapsed, self._utilization.period))

    def _energy(self, elapsed: float, limit_before: float | None) -> Values:
        before = self._millijoules
        self._millijoules = if_readable(pynvml.nvmlDeviceGetTotalEnergyConsumption, self.found.handle)
        if before is not None and self._millijoules is not None and self._millijoules >= before:
            joules, limit = (self._millijoules - before) / 1000, self._power_and_heat.get(Signal.GPU_POWER_LIMIT)
            return {Signal.GPU_ENERGY: joules} | power_used(joules, elapsed, limit if limit == limit_before else None)
        watts = self._power_and_heat.get(Signal.GPU_POWER)  # the card has no counter, or it began again
        return {} if watts is None else {Signal.GPU_ENERGY: watts * min(elapsed, _LONGEST_ESTIMATE)}


def _busy_time(coverage: Span | None, others: list[Span]) -> Values:
    seconds = highest(coverage, others)
    return {Signal.GPU_BUSY: seconds[0], Signal.GPU_OBSERVED: seconds[1]} if seconds else {}
