"""One run's readings, as the tracks that the rules need."""

from collections.abc import Mapping as Map

from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Reading, Values
from jobwarden.model.rule import RuleMetric
from jobwarden.policy.track import Stamp, Track

Windows = Map[RuleMetric, float]  # the longest window on each metric

# What a share is taken of. These are read only now and then, so the last one is kept.
CAPACITIES = (Signal.CPUS, Signal.MEMORY_LIMIT, Signal.GPU_MEMORY_TOTAL)


class History:
    __slots__ = ("capacities", "newest", "tracks", "untrusted")

    def __init__(self) -> None:
        self.newest: dict[str, Reading] = {}  # by node
        self.tracks: dict[tuple[RuleMetric, str], Track] = {}  # by metric, and GPU or node
        self.untrusted: dict[str, Track] = {}  # by MIG slice: its use, with only time without a process as idle
        self.capacities: dict[tuple[RuleMetric, str], float] = {}

    def add(self, readings: list[Reading], windows: Windows, tick: float) -> None:
        for reading in readings:
            self.newest[reading.node] = reading
            stamp, values = Stamp(reading.epoch, reading.clock, tick, reading.age), reading.values
            if "cpu_utilization" in windows:
                busy = self._share("cpu_utilization", reading.node, values.get(Signal.CPU), values.get(Signal.CPUS))
                self._track("cpu_utilization", reading.node, windows).add_busy_seconds(stamp, busy)
            if "memory" in windows:
                share = self._share("memory", reading.node, values.get(Signal.MEMORY), values.get(Signal.MEMORY_LIMIT))
                self._track("memory", reading.node, windows).add_level(stamp, share)
            for gpu in reading.gpus:
                values = gpu.values if reading.mapping is Mapping.PROVEN else {}
                busy, observed = values.get(Signal.GPU_BUSY), values.get(Signal.GPU_OBSERVED)
                totals = None if busy is None or observed is None else (busy, observed)
                self._track("gpu_utilization", gpu.gpu, windows).add_counters(stamp, totals)
                if gpu.gpu.startswith("MIG-"):
                    self._add_untrusted(gpu.gpu, stamp, values, windows)
                if "gpu_memory" in windows:
                    used, capacity = values.get(Signal.GPU_MEMORY), values.get(Signal.GPU_MEMORY_TOTAL)
                    share = self._share("gpu_memory", gpu.gpu, used, capacity)
                    self._track("gpu_memory", gpu.gpu, windows).add_level(stamp, share)

    def take_gpu_peak(self) -> float:
        """The highest use of any GPU between two readings, since the last call."""
        peak = 0.0
        for (metric, _), track in self.tracks.items():
            if metric == "gpu_utilization":
                peak, track.peak = max(peak, track.peak), 0.0
        return peak

    def observed_gpus(self, node: str, since: float) -> list[str]:
        """The index of each GPU of the node whose activity was measured after the tick `since`."""
        gpus = self.newest[node].gpus if node in self.newest else ()
        return [
            gpu.index
            for gpu in gpus
            if (track := self.tracks["gpu_utilization", gpu.gpu]).taken_at >= since and track.observing
        ]

    def _add_untrusted(self, gpu: str, stamp: Stamp, values: Values, windows: Windows) -> None:
        track = self.untrusted.setdefault(gpu, Track(from_origin=True))
        track.forget(windows.get("gpu_utilization", 1))
        busy, vacant = values.get(Signal.GPU_BUSY), values.get(Signal.GPU_VACANT)
        if vacant is None:  # an agent of an earlier release; its totals cannot be subtracted from those with it
            stamp, vacant = stamp._replace(epoch=f"{stamp.epoch} busy only"), 0.0
        track.add_counters(stamp, None if busy is None else (busy, busy + vacant))

    def _track(self, metric: RuleMetric, part: str, windows: Windows) -> Track:
        if (track := self.tracks.get((metric, part))) is None:
            track = self.tracks[metric, part] = Track(from_origin=metric == "gpu_utilization")
        track.forget(windows.get(metric, 1))
        return track

    def _share(self, metric: RuleMetric, part: str, used: float | None, capacity: float | None) -> float | None:
        if capacity:
            self.capacities[metric, part] = capacity
        capacity = self.capacities.get((metric, part))
        return used / capacity if used is not None and capacity else None


def readings_of(job: Job, readings: list[Reading]) -> list[Reading]:
    """Leaves out those of an earlier run with the same id, and of nodes that the job does not hold."""
    nodes = {allocation.node for allocation in job.nodes}
    return [
        r for r in readings if r.node in nodes and (None in (r.restarts, job.restarts) or r.restarts == job.restarts)
    ]
