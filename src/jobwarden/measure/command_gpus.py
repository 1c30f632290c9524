"""Which of a machine's GPUs are a command's, with no scheduler to say."""

from collections.abc import Collection, Mapping
from itertools import takewhile

import psutil

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.gpu_names import AMD, NVIDIA, vendor_of
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import AMD_PREFIX, GpuReading
from jobwarden.model.units import GIB
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample, for_holder

DESKTOP_BYTES = GIB  # others who hold less are taken for a desktop, and not for a second user
WORKING = 0.05
_CUDA = NVIDIA.visible_devices


class CommandGpus:
    """A GPU is the command's if the environment names it, or once a process of the command is on it.

    Where the driver hides process ids or gives the host's, what arrives on a GPU after the start is the command's.
    """

    def __init__(
        self, before: GpuDrain, environment: Mapping[str, str], *, in_container: bool, allocated: int | None = None
    ) -> None:
        """`allocated` is how many a job around the command holds. If the driver shows just so many, they are those."""
        devices = [sample.device for sample in before.samples]
        self.vendor = vendor_of(device.model for device in devices)
        named = (_named_for_rocm if self.vendor is AMD else _named_for_cuda)(devices, environment)
        self.claimed = named or set()
        if allocated == len(devices) and not any(device.among_others for device in devices):
            self.claimed = {device.uuid for device in devices}
        self.problem = before.problem
        self._guessing = named is None and allocated is None
        self._in_container = in_container
        self._earlier = {pid for sample in before.samples for pid in sample.processes or ()}
        self._busy_before = {sample.device.uuid for sample in before.samples if _working(sample)}
        self._ours: set[int] = set()
        self._shared: set[str] = set()
        self._devices = {device.uuid: device for device in devices}
        self._counters: dict[str, GpuCounters] = {}

    def read(self, drain: GpuDrain, elapsed: float, pids: Collection[int]) -> tuple[GpuReading, ...]:
        """Every GPU's reading, since one may prove to be the command's later."""
        self.problem = drain.problem or self.problem
        self._devices |= {sample.device.uuid: sample.device for sample in drain.samples}
        samples = {sample.device.uuid: sample for sample in drain.samples}
        readings = []
        for uuid, device in self._devices.items():
            counters, sample = (
                self._counters.setdefault(uuid, GpuCounters()),
                for_holder(samples.get(uuid), self.claimed),
            )
            counters.add(sample, elapsed)
            values = counters.totals | (self._levels(sample, pids) if sample else {})
            is_mig = device.card and self.vendor is not AMD  # ROCm gives a partition a number of its own
            index = f"{device.index}.{device.gpu_instance}" if is_mig else str(device.index)
            readings.append(GpuReading(uuid, index, values, device.model, uuid in self._shared))
        return tuple(readings)

    def at_work(self, drain: GpuDrain) -> bool:
        return any(_working(sample) for sample in drain.samples if sample.device.uuid in self.claimed)

    def _levels(self, sample: GpuSample, pids: Collection[int]) -> dict[Signal, float]:
        uuid, processes = sample.device.uuid, sample.processes or {}
        # The driver may list a process for a moment after it has left the tree.
        self._ours.update(pid for pid in processes if pid in pids or self._arrived_from_outside(pid))
        own = [memory for pid, memory in processes.items() if pid in self._ours]
        others = [memory for pid, memory in processes.items() if pid not in self._ours]
        if own or (self._guessing and not processes and _working(sample) and uuid not in self._busy_before):
            self.claimed.add(uuid)
        if None in others or sum(filter(None, others)) >= DESKTOP_BYTES:
            self._shared.add(uuid)
        levels = dict(sample.levels)
        if others:
            levels.pop(Signal.GPU_MEMORY, None)
            if None not in own:
                levels[Signal.GPU_MEMORY] = sum(filter(None, own))
        return levels

    def _arrived_from_outside(self, pid: int) -> bool:
        return self._in_container and pid not in self._earlier and not psutil.pid_exists(pid)


def _working(sample: GpuSample) -> bool:
    return sample.growth.get(Signal.GPU_BUSY, 0.0) > WORKING * sample.growth.get(Signal.GPU_OBSERVED, 0.0)


def _named_for_rocm(devices: list[Device], environment: Mapping[str, str]) -> set[str] | None:
    """None if no variable is set. HIP's variable, or else CUDA's, picks from the GPUs that ROCr's has left."""
    lists = environment.get(AMD.visible_devices), environment.get("HIP_VISIBLE_DEVICES", environment.get(_CUDA))
    if lists == (None, None):
        return None
    left = {str(device.index): device.uuid for device in devices}
    for names in (each for each in lists if each is not None):
        # ROCm's name for a GPU is "GPU-" and its serial.
        known = left | {f"GPU-{uuid.removeprefix(AMD_PREFIX).partition('-')[0]}": uuid for uuid in left.values()}
        picked = takewhile(known.__contains__, map(str.strip, names.split(",")))
        left = {str(number): known[name] for number, name in enumerate(picked)}
    return set(left.values())


def _named_for_cuda(devices: list[Device], environment: Mapping[str, str]) -> set[str] | None:
    """None if no variable is set. CUDA numbers unlike cards fastest first, so there a number is not NVML's index.

    ROCm obeys the variable too, so beside an Instinct card a number may mean that.
    """
    if _CUDA not in environment:
        return None
    same_order = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({each.model for each in devices}) == 1
    numbered = [each for each in devices if same_order and not each.card and not each.among_others]
    named = set()
    for name in map(str.strip, environment[_CUDA].split(",")):
        by_uuid = {each.uuid for each in devices if name.startswith(("GPU-", "MIG-")) and each.uuid.startswith(name)}
        by_index = {each.uuid for each in numbered if name == str(each.index)}
        if not by_uuid and not by_index:
            break  # as CUDA does
        named |= by_uuid | by_index
    return named
