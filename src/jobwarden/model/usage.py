"""What a run used, in a size that does not grow with its length. `measure.usage` fills these in."""

import math
import struct

from msgspec import Struct

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping

MOST_STEPS = 120


class Tally(Struct, array_like=True, gc=False):
    """One signal over a run. A counter's `mean` is its rate; a gauge's is weighted by time."""

    total: float  # a counter's growth, or a gauge's integral
    seconds: float  # the time that `total` covers
    peak: float  # a counter's highest rate between two readings, or a gauge's highest value
    last: float  # the value last read
    at: float  # the agent's clock then

    @property
    def mean(self) -> float | None:
        return self.total / self.seconds if self.seconds > 0 else None


class PackedTimeline(Struct, array_like=True, gc=False):
    """Means over steps of `Usage.step` seconds from the run's start."""

    packed: bytearray = bytearray()  # little-endian float32, with NaN for a gap
    weight: float = 0.0  # seconds that the last step holds so far

    def points(self) -> list[float | None]:
        return [None if math.isnan(point) else point for (point,) in struct.iter_unpack("<f", self.packed)]


class Measured(Struct, kw_only=True, gc=False):
    """A node or a GPU."""

    tallies: dict[Signal, Tally] = {}
    load: PackedTimeline  # busy CPUs of a node; the busy share of a GPU
    memory: PackedTimeline  # bytes

    def total(self, signal: Signal) -> float | None:
        return tally.total if (tally := self.tallies.get(signal)) else None

    def mean(self, signal: Signal) -> float | None:
        return tally.mean if (tally := self.tallies.get(signal)) else None

    def peak(self, signal: Signal) -> float | None:
        return tally.peak if (tally := self.tallies.get(signal)) else None

    def last(self, signal: Signal) -> float | None:
        return tally.last if (tally := self.tallies.get(signal)) else None


class GpuUsage(Measured, kw_only=True, gc=False):
    index: str
    model: str = ""
    shared: bool = False
    sharers: int = 1  # the most jobs seen on it at once

    @property
    def utilization(self) -> float | None:
        """The busy share of the time that was observed."""
        busy, observed = self.total(Signal.GPU_BUSY), self.total(Signal.GPU_OBSERVED)
        return min(busy / observed, 1.0) if busy is not None and observed else None


class NodeUsage(Measured, kw_only=True, gc=False):
    gpus: dict[str, GpuUsage] = {}  # by UUID
    mapping: Mapping = Mapping.UNPROVEN
    epoch: str = ""
    clock: float = 0.0
    offset: float = 0.0  # the run's age minus the agent's clock
    since: float = 0.0  # no difference may reach back before this clock: a suspension or an old epoch lies there
    last_suspend: float | None = None  # the job's, when the node was last read
    suspended: bool = False  # the job has been seen suspended since then


class Usage(Struct, gc=False):
    step: float
    nodes: dict[str, NodeUsage] = {}  # only those that were read
