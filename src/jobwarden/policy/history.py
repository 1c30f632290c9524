"""One run's readings, as one Track for each rule metric and each GPU or node."""

from collections.abc import Mapping as Map
from math import inf
from typing import NamedTuple

from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading, Values
from jobwarden.model.rule_metrics import (
    BESIDE_CPU,
    BESIDE_SM,
    GPU_POWER,
    GPU_SM_ACTIVITY,
    GPU_UTILIZATION,
    PER_GPU,
    RULE_METRICS,
    RuleMetric,
)
from jobwarden.policy.false_zero import discount_if_unconfirmed
from jobwarden.policy.track import LONGEST_BACKLOG, Stamp, Track

Windows = Map[str, float]  # by rule metric, or signal of BESIDE_CPU: the longest window of any rule that needs it

_SM_AND_OTHERS = GPU_SM_ACTIVITY.name, GPU_UTILIZATION.name, GPU_POWER.name, Signal.GPU_MEMORY_BUSY
_OVERSHOOT = 1.1  # a card is taken to average no more than this times its power limit


class PowerLimit(NamedTuple):
    watts: float
    changed_at: float  # a time on the GPU's track of power


def why_unusable(metric: RuleMetric, gpu: GpuReading) -> str | None:
    """Why a reading of this GPU says nothing under a sampled metric."""
    if gpu.gpu.startswith("MIG-"):
        return f"is a MIG slice, which is not judged by {metric.label}"
    if gpu.shared and metric is GPU_POWER:
        return "is shared, so its power is not this job's alone"
    if not all(signal in gpu.values for signal in metric.signals):
        return f"reports no {metric.label}: the card or its agent does not measure it"
    return None


class History:
    __slots__ = ("capacities", "models", "newest", "power_limits", "tracks", "unconfirmed", "untrusted")

    def __init__(self) -> None:
        self.newest: dict[str, Reading] = {}  # by node
        self.models: dict[tuple[str, str], str] = {}  # by node and GPU index; kept while a mapping is in doubt
        self.tracks: dict[tuple[str, str], Track] = {}  # by rule metric, and GPU or node
        self.untrusted: dict[str, Track] = {}  # by MIG slice: its use, with only time without a process as idle
        self.capacities: dict[tuple[str, str], float] = {}  # the last known, since older frames often lack them
        self.power_limits: dict[str, PowerLimit] = {}  # by GPU
        self.unconfirmed: dict[str, float] = {}  # by GPU: when its SM activity was last discounted, on that track

    def add(self, readings: list[Reading], windows: Windows, tick: float) -> None:
        if GPU_UTILIZATION.name not in windows:
            windows = {GPU_UTILIZATION.name: 1, **windows}
        for reading in readings:
            self.newest[reading.node] = reading
            for gpu in reading.gpus:
                if gpu.model:
                    self.models[reading.node, gpu.index] = gpu.model
            stamp = Stamp(reading.epoch, reading.clock, tick, reading.age)
            for name, window in windows.items():
                if name in BESIDE_CPU:
                    self._add_seconds(Signal(name), reading, stamp, window)
                    continue
                metric = RULE_METRICS[name]
                if name not in PER_GPU:
                    self._add(metric, reading.node, stamp, reading.values, window)
                    continue
                for gpu in reading.gpus:
                    values = gpu.values if reading.mapping is Mapping.PROVEN else {}
                    if metric.kind == "sampled":
                        self._add_sampled(metric, gpu.gpu, stamp, {} if why_unusable(metric, gpu) else values, window)
                    else:
                        self._add(metric, gpu.gpu, stamp, values, window)
                    if metric is GPU_UTILIZATION and gpu.gpu.startswith("MIG-"):
                        self._add_untrusted(gpu.gpu, stamp, values, window)
            for gpu in reading.gpus if GPU_SM_ACTIVITY.name in windows else ():
                sm, *others = (self.tracks[name, gpu.gpu] for name in _SM_AND_OTHERS)
                if discount_if_unconfirmed(sm, *others):
                    self.unconfirmed[gpu.gpu] = sm.age

    def take_gpu_peaks(self) -> dict[str, float]:
        """By GPU, its highest use between two readings since the last call, unless that is 0."""
        peaks = {}
        for (metric, gpu), track in self.tracks.items():
            if track.peak and metric == GPU_UTILIZATION.name:
                peaks[gpu], track.peak = track.peak, 0.0
        return peaks

    def most_unobserved(self) -> float:
        """The seconds since the job began, of the GPU that has most."""
        tracks = (track for (metric, _), track in self.tracks.items() if metric == GPU_UTILIZATION.name)
        return max((track.unobserved for track in tracks), default=0.0)

    def observed_gpus(self, node: str, since: float) -> list[str]:
        """The index of each GPU of the node whose activity was measured after the tick `since`."""
        gpus = self.newest[node].gpus if node in self.newest else ()
        return [
            gpu.index
            for gpu in gpus
            if (track := self.tracks[GPU_UTILIZATION.name, gpu.gpu]).taken_at >= since and track.observing
        ]

    def _add_seconds(self, signal: Signal, reading: Reading, stamp: Stamp, window: float) -> None:
        if (track := self.tracks.get((signal, reading.node))) is None:
            if signal not in reading.values:  # as for every job that holds a GPU
                return
            track = self.tracks[signal, reading.node] = Track(from_origin=False)
        track.forget(window)
        track.add_busy_seconds(stamp, reading.values.get(signal))

    def _add_sampled(self, metric: RuleMetric, gpu: str, stamp: Stamp, values: Values, window: float) -> None:
        pairs = {metric.name: (metric.used, metric.capacity)}
        if metric is GPU_SM_ACTIVITY:
            pairs[Signal.GPU_MEMORY_BUSY] = BESIDE_SM
            pairs[Signal.GPU_SM_ACTIVE] = pairs[metric.name]  # as read, and never discounted
        for name, (used, observed) in pairs.items():
            if (track := self.tracks.get((name, gpu))) is None:
                track = self.tracks[name, gpu] = Track(from_origin=False)
            track.forget(window)
            track.add_sampled(
                stamp, (values[used], values[observed]) if used in values and observed in values else None
            )
        if metric is GPU_POWER:
            self._follow_power_limit(gpu, stamp, values)

    def _follow_power_limit(self, gpu: str, stamp: Stamp, values: Values) -> None:
        """If the limit changed and came back between two readings, only the energy tells the watts of that step."""
        if (energy := self.tracks.get((Signal.GPU_ENERGY, gpu))) is None:
            energy = self.tracks[Signal.GPU_ENERGY, gpu] = Track(from_origin=False)
        energy.forget(1)
        energy.add_busy_seconds(stamp, values.get(Signal.GPU_ENERGY))
        if not (watts := values.get(Signal.GPU_POWER_LIMIT)):
            return
        power, known = self.tracks[GPU_POWER.name, gpu], self.power_limits.get(gpu)
        step, seconds_at_limit = power.last_step, energy.last_busy / watts
        rose = seconds_at_limit > _OVERSHOOT * (power.last_busy + step - power.last_observed) + LONGEST_BACKLOG
        fell = energy.observing and seconds_at_limit < power.last_busy - LONGEST_BACKLOG
        same = known is not None and known.watts == watts
        if rose or fell or not same:
            self.power_limits[gpu] = PowerLimit(watts, power.age if known else -inf)
        if same and power.observing:
            power.cap_last_idle(step - seconds_at_limit)

    def _add_untrusted(self, gpu: str, stamp: Stamp, values: Values, window: float) -> None:
        if (track := self.untrusted.get(gpu)) is None:
            track = self.untrusted[gpu] = Track(from_origin=True)
        track.forget(window)
        busy, vacant = values.get(Signal.GPU_BUSY), values.get(Signal.GPU_VACANT)
        if vacant is None:  # an agent of an earlier release; its totals cannot be subtracted from those with it
            stamp, vacant = stamp._replace(epoch=f"{stamp.epoch} busy only"), 0.0
        track.add_counters(stamp, None if busy is None else (busy, busy + vacant))

    def _add(self, metric: RuleMetric, part: str, stamp: Stamp, values: Values, window: float) -> None:
        key, kind = (metric.name, part), metric.kind
        if (track := self.tracks.get(key)) is None:
            track = self.tracks[key] = Track(from_origin=kind == "activity")
        track.forget(window)
        used, capacity = values.get(metric.used), values.get(metric.capacity)
        if kind == "activity":
            track.add_counters(stamp, None if used is None or capacity is None else (used, capacity))
            return
        if capacity:
            self.capacities[key] = capacity
        else:
            capacity = self.capacities.get(key)
        share = used / capacity if used is not None and capacity else None
        if kind == "counter":
            track.add_busy_seconds(stamp, share)
        else:
            track.add_level(stamp, share)


def readings_of(job: Job, readings: list[Reading]) -> list[Reading]:
    """Leaves out those of an earlier run with the same id, and of nodes that the job does not hold."""
    nodes = {allocation.node for allocation in job.nodes}
    return [
        r for r in readings if r.node in nodes and (None in (r.restarts, job.restarts) or r.restarts == job.restarts)
    ]
