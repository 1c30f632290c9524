"""What a run used, in a size that does not grow with its length. `measure.usage` fills these in."""

import math
import struct

from msgspec import Struct, field

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping

MOST_STEPS = 120
JOULES_PER_KWH = 3.6e6
RECENT_STEP, RECENT_STEPS = 60.0, 240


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
    """Means over equal steps of run time."""

    packed: bytearray = bytearray()  # little-endian float32, with NaN for a gap
    weight: float = 0.0  # seconds that the last step holds so far

    def points(self) -> list[float | None]:
        return [None if math.isnan(point) else point for (point,) in struct.iter_unpack("<f", self.packed)]


class ActivityChange(Struct, frozen=True, array_like=True, gc=False):
    at: float  # Unix seconds
    busy: bool | None  # from then on; None is unknown


class Measured(Struct, kw_only=True, gc=False):
    """A node or a GPU."""

    tallies: dict[Signal, Tally] = {}
    # These two begin at the run's start, in steps of `Usage.step`.
    load: PackedTimeline  # busy CPUs of a node; the busy share of a GPU
    memory: PackedTimeline  # bytes
    recent_load: PackedTimeline = field(default_factory=PackedTimeline)  # the last hours, in steps of RECENT_STEP
    recent_from: float = 0.0  # the run time at which that begins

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
    changes: list[ActivityChange] = []  # the latest times at which it went idle or back to work
    power_highs: list[tuple[float, float]] = []  # run time and watts of each reading that no later one came near
    memory_highs: list[tuple[float, float]] = []  # likewise, in bytes
    worked_at: float = 0.0  # the run time at which its memory or its arithmetic units were last seen at work
    memory_watched: tuple[float, float] | None = None  # the latest span of run time with a memory activity figure

    @property
    def has_own_power(self) -> bool:
        """True if its power and limit were read. Those of a slice or a shared GPU are the whole card's."""
        return bool(self.power_highs and self.last(Signal.GPU_POWER_LIMIT)) and not (self.shared or "MIG" in self.model)

    @property
    def idle_since(self) -> float | None:
        """None if it was at work, or unobserved, when it was last read."""
        return self.changes[-1].at if self.changes and self.changes[-1].busy is False else None

    @property
    def energy_kwh(self) -> float | None:
        """The whole device's. A signal that covers no time, as after a single reading, is unknown."""
        counted, integrated = (
            None if self.mean(signal) is None else self.total(signal)
            for signal in (Signal.GPU_ENERGY, Signal.GPU_POWER)
        )
        joules = counted or integrated
        return None if joules is None else joules / JOULES_PER_KWH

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
    read_at: float | None = None  # Unix seconds


class Usage(Struct, gc=False):
    step: float
    nodes: dict[str, NodeUsage] = {}  # only those that were read
    searched_to: float = 0.0  # in Unix seconds; the store has nothing earlier that is not in here
