"""Drains every device of the node, in the process that holds the driver."""

import contextlib
from collections.abc import Callable

import pynvml

from jobwarden.probes.gpus import REFRESH_EVERY, Device, GpuDrain
from jobwarden.probes.guard_child import Reply
from jobwarden.probes.nvml.inventory import find_devices
from jobwarden.probes.nvml.reader import DeviceReader


class Sampler:
    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic = monotonic
        self._started = False
        self._readers: dict[Device, DeviceReader] = {}
        self._unlisted: list[str] = []
        self._refresh_at = float("-inf")

    def drain(self) -> Reply:
        try:
            if not self._started:
                pynvml.nvmlInit()
                self._started = True
            return Reply(self._read_devices())
        except pynvml.NVMLError as error:
            found = error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
            return Reply(GpuDrain(problem=f"NVML: {error}"), installed=found)

    @property
    def needs_polling(self) -> bool:
        return any(reader.needs_polling for reader in self._readers.values())

    def poll(self) -> None:
        """Reads the cards that give no samples. Called between drains, since a snapshot covers one sample period."""
        for reader in self._readers.values():
            if reader.needs_polling:
                with contextlib.suppress(pynvml.NVMLError):  # the next drain reports a card that is gone
                    reader.poll(self._monotonic())

    def _read_devices(self) -> GpuDrain:
        refresh = self._monotonic() >= self._refresh_at or any(r.found.is_stale() for r in self._readers.values())
        if refresh:
            self._list_devices()
            self._refresh_at = self._monotonic() + REFRESH_EVERY
        samples, problems = [], list(self._unlisted)
        for device, reader in self._readers.items():
            try:
                samples.append(reader.read(self._monotonic(), refresh))
            except pynvml.NVMLError as error:
                problems.append(f"GPU {device.index}: {error}")
        return GpuDrain(tuple(samples), "; ".join(dict.fromkeys(problems)) or None)

    def _list_devices(self) -> None:
        devices, self._unlisted = find_devices()
        earlier, self._readers = self._readers, {}
        for found in devices:
            reader = earlier.pop(found.device) if found.device in earlier else DeviceReader(found)
            reader.found = found
            self._readers[found.device] = reader
        for reader in earlier.values():
            reader.close()
