"""Plays a file of `jobwarden gpus verify --record` to the real readers, in place of the driver."""

import math
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import msgspec
import pynvml
import pytest

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.metrics import Signal
from jobwarden.probes.amd.sampler import AmdSampler
from jobwarden.probes.nvml.sampler import Sampler as NvmlSampler
from jobwarden.verify.amd_recorder import TABLE
from jobwarden.verify.checks import TOLERANCE
from jobwarden.verify.nvml_recorder import CALLS, SNAPSHOTS, TESTED, call_key, metric_key
from jobwarden.verify.recording import RecordedRound, RecordingHeader


class RecordedNvml:
    """Each call gets the last reply that was recorded for it, so a reader may ask in another order than it did."""

    def __init__(self, monotonic, directory, monkeypatch):
        self._replies, self._snapshot = {}, ""
        for name in CALLS:
            monkeypatch.setattr(pynvml, name, partial(self._call, name))
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlGpmSampleAlloc", pynvml.c_nvmlGpmSample_t)
        monkeypatch.setattr(pynvml, "nvmlGpmSampleFree", lambda sample: None)
        monkeypatch.setattr(pynvml, "nvmlGpmMetricsGet", self._metrics)
        self.sampler = NvmlSampler(monotonic)

    def update(self, replies):
        self._replies |= replies

    def is_tested(self, device):
        return device.uuid.endswith(TESTED)

    def _reply(self, key):
        reply = self._replies.get(key, {"error": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND})
        if isinstance(reply, dict) and "error" in reply:
            raise pynvml.NVMLError(reply["error"])
        return reply

    def _call(self, name, *arguments):
        key = call_key(name, arguments)
        if name in SNAPSHOTS:
            self._snapshot = key
        reply = self._reply(key)
        if name == "nvmlDeviceGetSamples":
            return reply[0], [pynvml.c_nvmlSample_t(at, pynvml.c_nvmlValue_t(uiVal=value)) for at, value in reply[1]]
        return _with_attributes(reply)

    def _metrics(self, request):
        for slot in request.metrics[: request.numMetrics]:
            try:
                value = self._reply(metric_key(self._snapshot, slot.metricId))
                slot.nvmlReturn, slot.value = pynvml.NVML_SUCCESS, math.nan if value is None else value
            except pynvml.NVMLError as error:
                slot.nvmlReturn, slot.value = error.value, 0


def _with_attributes(reply):
    if isinstance(reply, list):
        return [_with_attributes(item) for item in reply]
    return SimpleNamespace(**reply) if isinstance(reply, dict) else reply


class RecordedSysfs:
    """A tree with the recorded files. One that could not be read is a directory."""

    def __init__(self, monotonic, directory, monkeypatch):
        self._root = directory
        self.sampler = AmdSampler(str(directory), monotonic)

    def update(self, replies):
        for name, reply in replies.items():
            path = self._root / name
            assert path.resolve().is_relative_to(self._root.resolve())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.rmdir() if path.is_dir() else path.unlink(missing_ok=True)
            if isinstance(reply, dict):
                path.mkdir()
            elif reply is not None:
                path.write_bytes(bytes.fromhex(reply) if path.name == TABLE else reply.encode())

    def is_tested(self, device):
        return True


DRIVERS = {"NVIDIA": RecordedNvml, "AMD": RecordedSysfs}


def play(path, directory, monkeypatch):
    """The header, the tested GPU's last sample, and its counters for each of the header's loads."""
    first, *lines = path.read_bytes().splitlines()
    header, now, drained = msgspec.json.decode(first, type=RecordingHeader), 0.0, 0.0
    driver = DRIVERS[header.vendor](lambda: now, directory, monkeypatch)
    counters = defaultdict(GpuCounters)
    for line in lines:
        recorded = msgspec.json.decode(line, type=RecordedRound)
        now = recorded.at
        driver.update(recorded.replies)
        if recorded.poll:
            driver.sampler.poll()
            continue
        sample = next((each for each in driver.sampler.drain().drain.samples if driver.is_tested(each.device)), None)
        load = next((load for load in header.loads if load.started < now <= load.ended), None)
        counters[load].add(sample, now - drained)
        drained = now
    return header, sample, {load: counters[load].totals for load in header.loads}


def play_and_check(path, directory, monkeypatch):
    """The readers must count each load as `verify` demands, and observe as much as they did then."""
    header, sample, counts = play(path, directory, monkeypatch)
    assert sample.device.model == header.model
    assert sample.processes
    for load, totals in counts.items():
        assert totals.get(Signal.GPU_OBSERVED, 0) == pytest.approx(load.observed, abs=1)
        if load.observed:
            busy = pytest.approx(load.busy, abs=TOLERANCE * load.seconds)
            assert totals[Signal.GPU_BUSY] == busy, f"the load of {load.duty:.0%} is miscounted"
