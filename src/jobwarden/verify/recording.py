"""The file that `--record` writes: a line of JSON for the header, and then one for each time that the driver was read.

It names no host, user, job, process or device. `tests/support/playback.py` plays it back.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from jobwarden import __version__
from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device
from jobwarden.probes.guard import GuardedSource
from jobwarden.verify.trial import CountedLoad

_RECORDERS = {"NVIDIA": "jobwarden.verify.nvml_recorder", "AMD": "jobwarden.verify.amd_recorder"}


class RecordedLoad(msgspec.Struct, frozen=True):
    """Times are seconds since the recording began."""

    duty: float
    seconds: float
    busy: float
    started: float
    ended: float
    observed: float  # the seconds that the release which made the recording observed


class RecordingHeader(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    note: str = ""  # for whoever adds it to the tests
    jobwarden: str
    vendor: str
    model: str
    loads: list[RecordedLoad]


class RecordedRound(msgspec.Struct, frozen=True, omit_defaults=True):
    at: float
    replies: dict[str, Any]  # by call or file; only those that have changed, and None for one that is gone
    poll: bool = False  # a look between two drains


class RecordingSource(GuardedSource):
    """A `GpuSource` that keeps what the driver replies."""

    def __init__(self, plain: GuardedSource, device: Device) -> None:
        """It takes the place of `plain`, which has `device`."""
        self._model, self._began = device.model, time.monotonic()
        self._rounds = tempfile.NamedTemporaryFile(prefix="jobwarden-verify.")  # noqa: SIM115 - it goes with this object
        self.vendor, self.interface, self.tool = plain.vendor, plain.interface, plain.tool
        self.child = (_RECORDERS[plain.vendor], self._rounds.name, str(self._began), device.uuid)
        super().__init__()

    def save(self, path: Path, loads: list[CountedLoad]) -> None:
        recorded = [self._recorded(load) for load in loads]
        header = RecordingHeader(jobwarden=__version__, vendor=self.vendor, model=self._model, loads=recorded)
        self.close()
        path.write_bytes(msgspec.json.encode(header) + b"\n" + self._rounds.read())

    def _recorded(self, load: CountedLoad) -> RecordedLoad:
        figures = load.busy, load.started - self._began, load.ended - self._began
        observed = load.by_driver.get(Signal.GPU_OBSERVED, 0.0)
        return RecordedLoad(load.duty, load.seconds, *(round(figure, 4) for figure in (*figures, observed)))
