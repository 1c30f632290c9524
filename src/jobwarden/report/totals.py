"""A run's utilization, hours and waste: cheap enough to work out for every job."""

from jobwarden.model.job import Allocation, Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.report import Totals, share
from jobwarden.model.units import HOUR
from jobwarden.model.usage import NodeUsage, Usage


def totals(job: Job, usage: Usage) -> Totals:
    """The run's totals. A shared GPU is split among its jobs, so that sums count it once."""
    held = allocations(job, usage)
    cpus = cpu_count(job, usage)
    cpu_utilization, wasted_cpu = _cpu_use(job, usage, held, cpus)
    gpus, gpu_utilization, wasted_gpu = _gpu_use(job, usage, held)
    return Totals(
        cpu_utilization=cpu_utilization,
        gpu_utilization=gpu_utilization,
        gpu_hours=None if gpus is None else gpus * job.elapsed / HOUR,
        wasted_gpu_hours=share(wasted_gpu, HOUR),
        cpu_hours=None if cpus is None else cpus * job.elapsed / HOUR,
        wasted_cpu_hours=share(wasted_cpu, HOUR),
    )


def allocations(job: Job, usage: Usage) -> tuple[Allocation, ...]:
    """The nodes that the scheduler lists, read or not. If it lists none, those that agents reported."""
    return job.nodes or tuple(map(Allocation, usage.nodes))


def node_cpus(job: Job, allocation: Allocation, node: NodeUsage | None) -> int | None:
    if allocation.cpus:
        return allocation.cpus
    if job.cpus and len(job.nodes) == 1:
        return job.cpus
    return round(cpus) if node and (cpus := node.last(Signal.CPUS)) else None


def cpu_count(job: Job, usage: Usage) -> int | None:
    if job.cpus:
        return job.cpus
    counts = [node_cpus(job, held, usage.nodes.get(held.node)) for held in allocations(job, usage)]
    return sum(filter(None, counts)) if counts and all(counts) else None


def node_cpu_time(node: NodeUsage | None) -> tuple[float, float] | None:
    """CPU seconds used, and the seconds that they were counted over."""
    if node is None:
        return None
    if (cpu := node.tallies.get(Signal.CPU)) and cpu.seconds > 0:
        return cpu.total, cpu.seconds
    if (processes := node.tallies.get(Signal.PROCESSES)) and processes.peak == 0 and processes.seconds > 0:
        return 0.0, processes.seconds
    return None


def cpu_seconds(job: Job, usage: Usage) -> float | None:
    """The larger count, since each can fall short: the agents miss the last seconds, and a scheduler lags."""
    counted = [time[0] for node in usage.nodes.values() if (time := node_cpu_time(node))]
    return max(job.cpu_seconds or 0.0, sum(counted)) if counted else job.cpu_seconds


def _cpu_use(
    job: Job, usage: Usage, held: tuple[Allocation, ...], cpus: int | None
) -> tuple[float | None, float | None]:
    """The utilization, and the CPU seconds wasted."""
    if job.cpu_seconds is not None and cpus and job.elapsed > 0:
        used = cpu_seconds(job, usage) or 0.0
        return used / (cpus * job.elapsed), max(cpus * job.elapsed - used, 0.0)
    busy = counted = wasted = 0.0
    for allocation in held:
        node = usage.nodes.get(allocation.node)
        if (time := node_cpu_time(node)) and (count := node_cpus(job, allocation, node)):
            used, seconds = time
            busy += used / seconds
            counted += count
            wasted += max(count - used / seconds, 0.0) * min(seconds, job.elapsed)
    return (busy / counted, wasted) if counted else (None, None)


def _gpu_use(job: Job, usage: Usage, held: tuple[Allocation, ...]) -> tuple[float | None, float | None, float | None]:
    """The GPUs to charge, their utilization, and the GPU seconds wasted."""
    charged = busy = observed = 0.0
    wasted = None
    for allocation in held:
        node = usage.nodes.get(allocation.node)
        if node is None or not node.gpus:
            charged += len(allocation.gpus)
            continue
        count = len(allocation.gpus) or len(node.gpus)
        parts = max(count - len(node.gpus), 0) + 0.0
        for gpu in node.gpus.values():
            part = 1 / max(gpu.sharers, 1)
            parts += part
            if (utilization := gpu.utilization) is not None:
                seconds = gpu.tallies[Signal.GPU_OBSERVED].total
                busy += utilization * seconds
                observed += seconds
                if node.mapping is not Mapping.UNPROVEN:
                    wasted = (wasted or 0.0) + (1 - utilization) * min(seconds, job.elapsed) * part
        charged += parts * count / max(count, len(node.gpus))  # a slice that is made anew appears under two UUIDs
    if not charged:
        return (None, None, None) if job.unlisted_gpus else (0.0, None, 0.0)
    return charged, share(busy, observed), wasted
