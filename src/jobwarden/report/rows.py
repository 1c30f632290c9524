"""A report's row for each node and GPU that the scheduler allocated, whether or not it was read."""

from jobwarden.model.gpu_names import PARTITION, is_slice
from jobwarden.model.job import Allocation, Job
from jobwarden.model.metrics import GPU_TRAFFIC, Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.report import GpuReport, NodeReport, Timeline, share
from jobwarden.model.units import MINUTE
from jobwarden.model.usage import GpuUsage, NodeUsage, PackedTimeline
from jobwarden.report.totals import node_cpu_time, node_cpus

_ACTIVITY = (
    *(Signal.GPU_SM_ACTIVE, Signal.GPU_OCCUPANCY, Signal.GPU_TENSOR),
    *(Signal.GPU_FP16, Signal.GPU_FP32, Signal.GPU_FP64, Signal.GPU_DRAM),
)
_THROTTLES = {
    "power": Signal.GPU_POWER_CAPPED,
    "heat": Signal.GPU_THERMAL_THROTTLED,
    "hardware": Signal.GPU_HARDWARE_THROTTLED,
}


def node_row(job: Job, allocation: Allocation, node: NodeUsage | None, steps: int, unread: str) -> NodeReport:
    cpus = node_cpus(job, allocation, node)
    if node is None:
        gaps = _timeline(PackedTimeline(), steps)
        return NodeReport(node=allocation.node, cpus=cpus, unknown=unread, timeline=gaps, memory_timeline=gaps)
    used, seconds = node_cpu_time(node) or (None, 0.0)
    busy = share(used, seconds)
    started_nothing = node.peak(Signal.PROCESSES) == 0 and not used
    memory, by_anyone = node.peak(Signal.MEMORY), node.mean(Signal.AFFINITY_BUSY)
    return NodeReport(
        node=allocation.node,
        cpus=cpus,
        busy_cpus=busy,
        peak_busy_cpus=None if busy is None else node.peak(Signal.CPU) or 0.0,
        cpu_utilization=share(busy, cpus),
        unknown="the agent gave no CPU time" if busy is None else None,
        observed_seconds=seconds,
        started_nothing=started_nothing,
        memory_bytes=0.0 if memory is None and started_nothing else memory,
        last_memory_bytes=node.last(Signal.MEMORY),
        memory_with_cache_bytes=node.peak(Signal.MEMORY_PEAK),
        memory_limit_bytes=None if job.memory_unscheduled else node.last(Signal.MEMORY_LIMIT),
        oom_kills=_whole(node.last(Signal.OOM_KILLS)),
        runnable_threads=node.mean(Signal.RUNNABLE_THREADS),
        queued_threads=node.mean(Signal.RUN_QUEUE_WAIT),
        io_waiting_threads=node.mean(Signal.IO_WAIT),
        affinity_cpus=node.mean(Signal.AFFINITY),
        throttled_cpus=node.mean(Signal.CPU_THROTTLED),
        stolen_cpus=node.mean(Signal.CPU_STEAL),
        wanted_cpus=node.mean(Signal.CPU_WANTED),
        busiest_thread=node.mean(Signal.BUSIEST_THREAD),
        thread_handovers=node.mean(Signal.THREAD_HANDOVERS),
        working_processes=node.mean(Signal.WORKING_PROCESSES),
        foreign_cpus=None if by_anyone is None or busy is None else max(by_anyone - busy, 0.0),
        quota_cpus=node.last(Signal.CPU_QUOTA),
        io_pressure=node.mean(Signal.IO_PRESSURE),
        node_cpus=_whole(node.last(Signal.NODE_CPUS)),
        node_memory_bytes=node.last(Signal.NODE_MEMORY),
        node_gpus=_whole(node.last(Signal.NODE_GPUS)),
        timeline=_timeline(node.load, steps),
        memory_timeline=_timeline(node.memory, steps),
    )


def gpu_rows(allocation: Allocation, node: NodeUsage | None, steps: int, unread: str) -> list[GpuReport]:
    measured = node.gpus if node else {}
    proven = node is not None and node.mapping is not Mapping.UNPROVEN
    end = node.clock + node.offset if node else 0.0
    rows = [_gpu_row(allocation, uuid, gpu, proven, steps, end) for uuid, gpu in measured.items()]
    if node is not None:
        unread = "the agent could not read it" if proven else "the agent cannot tell which GPU it is"
    missing = [index for index in allocation.gpus if all(row.index != index for row in rows)]
    gaps = _timeline(PackedTimeline(), steps)
    rows += [
        GpuReport(
            node=allocation.node,
            gpu=None,
            index=index,
            shared=allocation.shared,
            unknown=unread,
            timeline=gaps,
            memory_timeline=gaps,
        )
        for index in missing[: max(len(allocation.gpus) - len(rows), 0)]
    ]
    return sorted(rows, key=lambda row: (len(row.index), row.index))


def _gpu_row(allocation: Allocation, uuid: str, gpu: GpuUsage, proven: bool, steps: int, end: float) -> GpuReport:
    observed, profiled = gpu.total(Signal.GPU_OBSERVED), _covered(gpu, Signal.GPU_PROFILED)
    part = "MIG slice" if "MIG" in gpu.model else PARTITION
    silent = f"this {part} has no utilization signal" if is_slice(gpu.model) else "the driver gave no utilization"
    return GpuReport(
        node=allocation.node,
        gpu=uuid,
        index=gpu.index,
        model=gpu.model,
        shared=gpu.shared or allocation.shared,
        proven=proven,
        utilization=gpu.utilization,
        unknown=silent if gpu.utilization is None else None,
        observed_seconds=observed or 0.0,
        memory_bytes=gpu.peak(Signal.GPU_MEMORY),
        last_memory_bytes=gpu.last(Signal.GPU_MEMORY),
        memory_capacity_bytes=gpu.last(Signal.GPU_MEMORY_TOTAL),
        memory_activity=share(_covered(gpu, Signal.GPU_MEMORY_BUSY), _covered(gpu, Signal.GPU_MEMORY_OBSERVED)),
        memory_idle_seconds=_memory_idle_seconds(gpu, end),
        power_watts=gpu.mean(Signal.GPU_POWER),
        peak_power_watts=gpu.peak(Signal.GPU_POWER),
        last_power_watts=gpu.last(Signal.GPU_POWER),
        power_limit_watts=gpu.last(Signal.GPU_POWER_LIMIT),
        energy_kwh=gpu.energy_kwh,
        activity=_known({signal.value: share(_covered(gpu, signal), profiled) for signal in _ACTIVITY}),
        traffic=_known({signal.value: share(_covered(gpu, signal), profiled) for signal in GPU_TRAFFIC}),
        throttled=_known({cause: gpu.mean(signal) for cause, signal in _THROTTLES.items()}),
        timeline=_timeline(gpu.load, steps),
        memory_timeline=_timeline(gpu.memory, steps),
    )


def _memory_idle_seconds(gpu: GpuUsage, end: float) -> float | None:
    if gpu.memory_watched is None or end - gpu.memory_watched[1] > MINUTE:
        return None
    since, until = gpu.memory_watched
    return max(until - max(since, gpu.worked_at), 0.0)


def _covered(gpu: GpuUsage, signal: Signal) -> float | None:
    """The counter's growth, or None if it covers no time, as after a single reading."""
    return None if gpu.mean(signal) is None else gpu.total(signal)


def _timeline(series: PackedTimeline, steps: int) -> Timeline:
    points: Timeline = [None if point is None else round(point, 4) for point in series.points()]
    return points + [None] * (steps - len(points))


def _known(values: dict[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
