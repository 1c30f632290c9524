"""What one agent said of one job in one scrape. A signal that is missing is unknown."""

from collections.abc import Container, Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.gpu_names import AMD_MODEL
from jobwarden.model.metrics import Signal

Values = dict[Signal, float]

ROUNDING = 0.01  # seconds by which two counters may disagree, since agents export three decimals
AMD_PREFIX = "AMD-"  # of the id of every AMD GPU


class Mapping(StrEnum):
    """How sure the agent is of which GPUs the job holds on its node."""

    PROVEN = "proven"  # also when the job holds none
    UNPROVEN = "unproven"
    STRAY = "stray"  # a process of the job ran on a GPU outside its allocation


# An evaluator that knows no `trusted_hardware: [amd]` would cancel AMD jobs. To it, this label means unproven.
PROVEN_AMD = "proven-amd"
MAPPING_LABELS = {mapping.value: mapping for mapping in Mapping} | {PROVEN_AMD: Mapping.PROVEN}


class GpuReading(Struct, frozen=True, array_like=True, gc=False):
    gpu: str  # UUID of the card or MIG slice
    index: str  # the scheduler's number for it, as in `Allocation.gpus`
    values: Values
    model: str = ""
    shared: bool = False


class Reading(Struct, frozen=True, array_like=True, gc=False):
    """Every counter stood at 0 when `clock` did, except that GPU time before the epoch began is unobserved.

    Within an epoch, differences keep 0 <= busy <= observed <= clock.
    """

    node: str
    epoch: str  # new whenever a counter starts again
    clock: float  # the job's age on the node, by the agent's monotonic clock
    values: Values  # the job's signals, and the node's
    gpus: tuple[GpuReading, ...] = ()
    mapping: Mapping = Mapping.UNPROVEN
    restarts: int | None = None
    age: float = 0.0  # seconds, by its store's clock, when the read began; under 0 if it was taken during the read

    @property
    def on_amd(self) -> bool:
        """By the model too, since `assess` gives GPUs names of its own."""
        return any(gpu.gpu.startswith(AMD_PREFIX) or gpu.model.startswith(AMD_MODEL) for gpu in self.gpus)


class JudgedGpu(Struct, frozen=True):
    """A GPU of a job, in the reading that the evaluator judged in its last cycle."""

    node: str
    gpu: str
    proven: bool
    epoch: str
    clock: float
    busy_seconds: float | None
    observed_seconds: float | None


Readings = dict[str, list[Reading]]  # by raw job id, one a node


def merge_readings(parts: Iterable[Readings]) -> Readings:
    """Joins what was read from different nodes."""
    merged: Readings = {}
    for part in parts:
        for jobid, readings in part.items():
            merged.setdefault(jobid, []).extend(readings)
    return merged


def with_signals(reading: Reading, signals: Container[Signal]) -> Reading:
    """A copy that has only these, rounded as the agent's text is."""

    def kept(values: Values) -> Values:
        return {signal: round(value, 3) for signal, value in values.items() if signal in signals}

    gpus = tuple(replace(gpu, values=kept(gpu.values)) for gpu in reading.gpus)
    return replace(reading, clock=round(reading.clock, 3), values=kept(reading.values), gpus=gpus)
