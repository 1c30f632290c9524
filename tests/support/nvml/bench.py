import ctypes
from collections import defaultdict

import pynvml

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.metrics import Signal
from jobwarden.probes.nvml.sampler import Sampler
from tests.support.clock import FakeClock
from tests.support.nvml.gpus import FakeGpus


class Bench:
    """The sampler, the real pynvml and the stand-in in this process, on a stepped clock, so that figures are exact."""

    def __init__(self, directory, monkeypatch, count=1, **settings):
        clock = FakeClock()
        self.gpus = FakeGpus(directory, count, clock=clock, **settings)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(self.gpus.library)))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        self._sampler = Sampler(clock.monotonic)
        self._counters = defaultdict(GpuCounters)
        self.first = self.last = self._sampler.drain().drain

    def tick(self, seconds=1.0):
        self.gpus.advance(seconds)
        self.last = self._sampler.drain().drain
        samples = {sample.device.uuid: sample for sample in self.last.samples}
        for uuid in {*samples, *self._counters}:
            self._counters[uuid].add(samples.get(uuid), seconds)

    def run(self, seconds, every=1.0):
        """Starts the counters afresh, and drains for that long."""
        self._counters.clear()
        for _ in range(round(seconds / every)):
            self.tick(every)

    def totals(self, which=0):
        return self._counters[self.gpus[which].uuid].totals

    def time(self, which=0):
        """Busy and observed seconds."""
        return self.totals(which).get(Signal.GPU_BUSY), self.totals(which).get(Signal.GPU_OBSERVED)

    def sample(self, which=0):
        return {sample.device.uuid: sample for sample in self.last.samples}[self.gpus[which].uuid]
