"""The process that holds NVIDIA's driver for `--record`. Its arguments: a file, the time of the start, and a UUID."""

import ctypes
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pynvml

from jobwarden.probes.guard_child import serve
from jobwarden.probes.nvml.calls import if_readable
from jobwarden.probes.nvml.sampler import Sampler
from jobwarden.verify.recorder import RecordingSampler

TESTED = "tested"  # in place of the UUID of the GPU under load, after its prefix
SNAPSHOTS = ("nvmlGpmSampleGet", "nvmlGpmMigSampleGet")
CALLS = [name for name in dir(pynvml) if name.startswith(("nvmlDeviceGet", "nvmlGpmQuery")) or name in SNAPSHOTS]
_HANDLE = "device"  # and a number, in place of its address
_PUBLIC_TEXTS = ("nvmlDeviceGetName", "nvmlSystemGetDriverVersion")


def call_key(name: str, arguments: Sequence[object]) -> str:
    """Leaves out a cursor or a buffer, so that a later release's call finds the same reply."""
    kept = arguments[:-1] if name in ("nvmlDeviceGetSamples", *SNAPSHOTS) else arguments
    return " ".join([name, *map(str, kept)])


def metric_key(snapshot: str, metric: int) -> str:
    """`snapshot` is the key of the call that took the later of GPM's two snapshots."""
    return f"{snapshot} metric {metric}"


class NvmlCalls:
    """Wraps pynvml's functions, and keeps the last reply to each call. A failure is kept as `{"error": CODE}`."""

    def __init__(self, tested: str) -> None:
        self._replies: dict[str, object] = {}
        self._tested, self._snapshot = tested, ""
        self._card_of: dict[object, object] = {}  # these two hold aliases of handles
        self._tested_card: object = None
        self._numbers: dict[str, dict[object, int]] = {}
        for name in (*CALLS, "nvmlSystemGetDriverVersion"):
            setattr(pynvml, name, partial(self._call, name, getattr(pynvml, name)))
        pynvml.nvmlGpmMetricsGet = partial(self._metrics, pynvml.nvmlGpmMetricsGet)
        pynvml.nvmlInit = partial(_init, pynvml.nvmlInit)

    def replies(self) -> dict[str, object]:
        """Those about the driver and the tested card. Other cards work for other people."""
        return {key: reply for key, reply in self._replies.items() if self._is_of_tested_card(key)}

    def _is_of_tested_card(self, key: str) -> bool:
        handles = [word for word in key.split() if word.startswith(_HANDLE)]
        return all(self._card_of.get(handle, handle) == self._tested_card for handle in handles)

    def _call(self, name: str, call: Callable[..., Any], *arguments: object) -> Any:
        plain = [self._plain(argument) for argument in arguments]
        key = call_key(name, plain)
        if name in SNAPSHOTS:
            self._snapshot = key
        try:
            reply = call(*arguments)
        except pynvml.NVMLError as error:
            self._replies[key] = {"error": error.value}
            raise
        if name == "nvmlDeviceGetMigDeviceHandleByIndex":
            self._card_of[self._plain(reply)] = plain[0]
        if name == "nvmlDeviceGetUUID":
            if reply == self._tested:
                self._tested_card = self._card_of.get(plain[0], plain[0])
            alias = TESTED if reply == self._tested else self._number("uuid", reply)
            self._replies[key] = f"{'MIG' if reply.startswith('MIG-') else 'GPU'}-{alias}"
        else:
            self._replies[key] = reply if name in _PUBLIC_TEXTS else name in SNAPSHOTS or self._plain(reply)
        return reply

    def _metrics(self, call: Callable[[Any], Any], request: Any) -> Any:
        slots = {metric_key(self._snapshot, slot.metricId): slot for slot in request.metrics[: request.numMetrics]}
        try:
            call(request)
        except pynvml.NVMLError as error:
            self._replies.update({key: {"error": error.value} for key in slots})
            raise
        for key, slot in slots.items():
            self._replies[key] = {"error": slot.nvmlReturn} if slot.nvmlReturn else round(slot.value, 3)
        return request

    def _plain(self, value: Any) -> object:
        """Numbers, and lists and records of them. Any text could be a name, and is dropped."""
        if isinstance(value, int | float):
            return value
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        if isinstance(value, pynvml.c_nvmlDevice_t):
            return f"{_HANDLE}{self._number('handle', ctypes.cast(value, ctypes.c_void_p).value)}"
        if isinstance(value, pynvml.c_nvmlSample_t):
            return [value.timeStamp, value.sampleValue.uiVal]
        if isinstance(value, ctypes.Structure):
            return {field[0]: self._field(value, field[0]) for field in value._fields_}
        if isinstance(value, pynvml.nvmlFriendlyObject):
            return {name: self._field(value, name) for name in vars(value)}
        return None

    def _field(self, record: object, name: str) -> object:
        value = getattr(record, name)
        return self._number("pid", value) if name == "pid" else self._plain(value)

    def _number(self, kind: str, value: object) -> int:
        """From 1, in the order in which they were first seen."""
        numbers = self._numbers.setdefault(kind, {})
        return numbers.setdefault(value, len(numbers) + 1)


def _init(init: Callable[[], None]) -> None:
    init()
    if_readable(pynvml.nvmlSystemGetDriverVersion)  # only for the recording


if __name__ == "__main__":
    path, began, uuid = sys.argv[1:]
    serve(RecordingSampler(Sampler(time.monotonic), NvmlCalls(uuid).replies, path, float(began)))
