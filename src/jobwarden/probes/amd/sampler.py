"""Drains every AMD GPU of the node."""

import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.amd.inventory import Inventory, KfdGpu, find_devices
from jobwarden.probes.amd.processes import KfdProcess, list_processes
from jobwarden.probes.amd.reader import CardReader
from jobwarden.probes.amd.sysfs import numbers_in
from jobwarden.probes.gpus import POWER_SIGNALS, REFRESH_EVERY, GpuDrain, GpuSample, without_power
from jobwarden.probes.guard_child import Reply

# One die may draw far more than half, so halves give no counters for a `gpu_power` rule.
_HALVED = POWER_SIGNALS - {Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}


class AmdSampler:
    def __init__(self, root: str, monotonic: Callable[[], float]) -> None:
        self._root, self._monotonic = root, monotonic
        self._readers: dict[KfdGpu, CardReader] = {}
        self._inventory = Inventory([], [], 0)
        self._refresh_at = float("-inf")

    def drain(self) -> Reply:
        try:
            if not numbers_in(f"{self._root}/class/kfd/kfd/topology/nodes"):
                return Reply(GpuDrain(problem="the amdgpu driver is not loaded"))
            return Reply(self._read_devices())
        except OSError as error:
            return Reply(GpuDrain(problem=f"amdgpu: {error}"))

    @property
    def needs_polling(self) -> bool:
        return any(reader.needs_polling for reader in self._readers.values())

    def poll(self) -> None:
        for reader in self._readers.values():
            if reader.needs_polling:
                with contextlib.suppress(OSError):  # the next drain reports it
                    reader.poll(self._monotonic())

    def _read_devices(self) -> GpuDrain:
        if refresh := self._monotonic() >= self._refresh_at:
            self._inventory = find_devices(self._root)
            self._readers = {one: self._readers.get(one) or CardReader(one.card) for one in self._inventory.found}
            self._refresh_at = self._monotonic() + REFRESH_EVERY
        processes, samples, problems = list_processes(self._root), {}, list(self._inventory.problems)
        for found, reader in self._readers.items():
            try:
                # The files are the whole card's, and say nothing of one partition.
                growth, levels = ({}, {}) if found.device.card else reader.read(self._monotonic(), refresh)
                samples[found.device.uuid] = _sample(found, growth, levels, processes)
            except OSError as error:
                problems.append(f"GPU {found.device.index}: {error.strerror}")
        dies = {found.device.uuid for found in self._readers if found.card.is_one_of_two_dies}
        shared = (_with_half_the_power(one, samples) if uuid in dies else one for uuid, one in samples.items())
        return GpuDrain(tuple(shared), "; ".join(problems) or None, self._inventory.denied)


def _sample(found: KfdGpu, growth: Values, levels: Values, processes: list[KfdProcess] | None) -> GpuSample:
    if processes is None:
        return GpuSample(found.device, growth, levels, None)
    kfd_id, known = found.kfd_id, found.card.has_own_memory
    users = {each.pid: each.memory.get(kfd_id) if known else None for each in processes if each.uses(kfd_id)}
    return GpuSample(found.device, growth, levels, users, tuple(p.pid for p in processes if kfd_id in p.memory))


def _with_half_the_power(die: GpuSample, samples: dict[str, GpuSample]) -> GpuSample:
    """The first die's sensor covers the package, so halves add up right for a job that holds both."""

    def half(values: Values) -> Values:
        return {signal: value / 2 for signal, value in values.items() if signal in _HALVED}

    rest = without_power(die)
    if (other := samples.get(die.device.other_die or "")) is None:
        return rest
    first = min(die, other, key=lambda sample: sample.device.bus_position or 0)
    return replace(rest, growth=rest.growth | half(first.growth), levels=rest.levels | half(first.levels))
