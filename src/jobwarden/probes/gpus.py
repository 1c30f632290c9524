"""What the agent and `run` ask of a node's GPUs."""

import math
from collections.abc import Container
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.model.units import MIB

NOISE = 0.01  # a busy share under this is no sign of work
REFRESH_EVERY = 4.5  # seconds between looks at what changes slowly: every fifth drain, at one a second
_EMPTY_MEMORY = 256 * MIB  # the most that the driver is taken to use on a device with no process
POWER_SIGNALS = frozenset(
    {Signal.GPU_POWER, Signal.GPU_POWER_LIMIT, Signal.GPU_ENERGY, Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}
)


class Device(Struct, frozen=True):
    """A whole card, or one slice: a MIG slice or an AMD partition. A divided card appears only as its slices."""

    uuid: str  # a MIG slice's starts with "MIG-", and an AMD GPU's with "AMD-"
    index: int  # NVML's index of the card, or the GPU's number in ROCR_VISIBLE_DEVICES
    minor: int | None  # N of the card's /dev/nvidiaN, or of /dev/dri/renderDN
    model: str = ""  # a slice's ends in its profile, such as "MIG 3g.20gb"
    card: str | None = None  # for a slice, its card's UUID
    gpu_instance: int | None = None
    compute_instance: int | None = None
    bus_position: int | None = None  # of an AMD card: its number in rocm-smi
    other_die: str | None = None  # the UUID of the GPU with which it shares one power sensor
    among_others: bool = False  # the node has GPUs of a kind that is not read, and the scheduler may mean those


class GpuSample(Struct, frozen=True):
    """A signal that could not be read is left out."""

    device: Device
    growth: Values  # of each counter, since the drain before
    levels: Values  # each gauge, for the whole device
    processes: dict[int, int | None] | None  # GPU memory by pid; None when the list could not be read
    open_to: tuple[int, ...] = ()  # of an AMD GPU: the pids of the driver's clients whose device cgroup allows it


def without_power(sample: GpuSample) -> GpuSample:
    def rest(values: Values) -> Values:
        return {signal: value for signal, value in values.items() if signal not in POWER_SIGNALS}

    return replace(sample, growth=rest(sample.growth), levels=rest(sample.levels))


def for_holder(sample: GpuSample | None, held: Container[str]) -> GpuSample | None:
    """What counts for the holder of these GPUs. The power of two dies is known only together."""
    if sample and sample.device.other_die and sample.device.other_die not in held:
        return without_power(sample)
    return sample


def is_empty(processes: dict[int, int | None] | None, levels: Values) -> bool:
    """Whether a device has no process. Memory in use gives away one that the list hides."""
    return processes == {} and levels.get(Signal.GPU_MEMORY, math.inf) <= _EMPTY_MEMORY


def power_used(joules: float, seconds: float, limit_watts: float | None) -> Values:
    """What a `gpu_power` rule reads, from the growth of a card's energy counter. One that stands still says nothing."""
    if not (joules > 0 and seconds > 0 and limit_watts):
        return {}
    return {Signal.GPU_POWER_USED: min(joules / limit_watts, seconds), Signal.GPU_POWER_OBSERVED: seconds}


class GpuDrain(Struct, frozen=True):
    samples: tuple[GpuSample, ...] = ()
    problem: str | None = None  # set when devices may be missing from `samples`; a node with no GPU has none
    denied: int = 0  # AMD GPUs that the device cgroup hides from this process, as it should inside a job


class GpuSource(Protocol):
    def drain(self) -> GpuDrain:
        """What happened since the last call. Returns within a deadline, and never raises."""

    def close(self) -> None:
        """Lets go of the driver. The next drain takes hold of it again."""
