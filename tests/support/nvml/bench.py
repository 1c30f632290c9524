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
        self.sampler = Sampler(clock.monotonic)
        self._counters = defaultdict(GpuCounters)
        self._polling = 0.0  # seconds spent on polls since the last drain
        self.first = self.last = self.sampler.drain().drain

    def tick(self, seconds=1.0):
        self.gpus.advance(seconds)
        self.last = self.sampler.drain().drain
        samples = {sample.device.uuid: sample for sample in self.last.samples}
        for uuid in {*samples, *self._counters}:
            self._counters[uuid].add(samples.get(uuid), seconds + self._polling)
        self._polling = 0.0

    def poll(self, seconds):
        self.gpus.advance(seconds)
        self._polling += seconds
        self.sampler.poll()

    def run(self, seconds, every=1.0, *, glancing=False):
        """Starts the counters afresh, and drains for that long."""
        self._counters.clear()
        for _ in range(round(seconds / every)):
            for _ in range(9 * glancing):
                self.poll(every / 10)
            self.tick(every - self._polling)

    def totals(self, which=0):
        return self._counters[self.gpus[which].uuid].totals

    def time(self, which=0):
        """Busy and observed seconds."""
        return self.totals(which).get(Signal.GPU_BUSY), self.totals(which).get(Signal.GPU_OBSERVED)

    def sample(self, which=0):
        return {sample.device.uuid: sample for sample in self.last.samples}[self.gpus[which].uuid]
