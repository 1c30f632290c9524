"""The one table of metrics, shared by the exporter, the readers, the dashboards and the docs."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

Scope = Literal["node", "job", "gpu"]
Use = Literal["policy", "report", "dashboard"]

SCOPE_LABELS: dict[Scope, tuple[str, ...]] = {
    "node": ("cluster", "node"),
    "job": ("cluster", "node", "jobid"),
    "gpu": ("cluster", "node", "jobid", "gpu"),
}


class Signal(StrEnum):
    """A thing that the agent measures. The ledger stores these values, so they never change."""

    INFO = "info"
    CLOCK = "clock"
    CPUS = "cpus"
    CPU = "cpu"
    CPU_USER = "user"
    CPU_SYSTEM = "system"
    CPU_THROTTLED = "throttled"
    CPU_QUOTA = "quota"
    CPU_STEAL = "steal"
    CPU_PRESSURE = "cpu_psi"
    RUN_QUEUE_WAIT = "queued"
    RUNNABLE_THREADS = "runnable"
    CPU_WANTED = "wanted"
    BUSIEST_THREAD = "busiest"
    THREAD_HANDOVERS = "handovers"
    AFFINITY = "affinity"
    AFFINITY_BUSY = "affinity_busy"
    WORKING_PROCESSES = "working"
    PROCESSES = "processes"
    MEMORY = "memory"
    MEMORY_CACHE = "cache"
    MEMORY_PEAK = "peak"
    MEMORY_LIMIT = "limit"
    MEMORY_PRESSURE = "memory_psi"
    OOM_KILLS = "oom"
    IO_READ = "read"
    IO_WRITTEN = "written"
    IO_WAIT = "iowait"
    IO_PRESSURE = "io_psi"
    BLOCKED = "blocked"
    OUTSIDE_CPU = "outside"

    GPU_INFO = "gpu_info"
    GPU_BUSY = "busy"
    GPU_OBSERVED = "observed"
    GPU_VACANT = "vacant"
    GPU_MEMORY = "vram"
    GPU_MEMORY_TOTAL = "vram_total"
    GPU_MEMORY_BUSY = "vram_busy"
    GPU_MEMORY_OBSERVED = "vram_observed"
    GPU_POWER = "power"
    GPU_POWER_LIMIT = "power_limit"
    GPU_ENERGY = "energy"
    GPU_POWER_USED = "power_used"
    GPU_POWER_OBSERVED = "power_observed"
    GPU_TEMPERATURE = "temperature"
    GPU_POWER_CAPPED = "capped"
    GPU_THERMAL_THROTTLED = "hot"
    GPU_HARDWARE_THROTTLED = "slowed"
    GPU_PROFILED = "profiled"
    GPU_SM_ACTIVE = "sm"
    GPU_OCCUPANCY = "occupancy"
    GPU_TENSOR = "tensor"
    GPU_FP16 = "fp16"
    GPU_FP32 = "fp32"
    GPU_FP64 = "fp64"
    GPU_DRAM = "dram"
    GPU_PCIE_SENT = "pcie_tx"
    GPU_PCIE_RECEIVED = "pcie_rx"
    GPU_NVLINK_SENT = "nvlink_tx"
    GPU_NVLINK_RECEIVED = "nvlink_rx"

    AGENT_INFO = "agent_info"
    SOURCE_UP = "source_up"
    NODE_CPUS = "node_cpus"
    NODE_MEMORY = "node_memory"
    NODE_GPUS = "node_gpus"
    NODE_UNOWNED_WORK = "unowned"


class Metric(Struct, frozen=True):
    name: str
    scope: Scope
    use: Use  # a run's usage holds all but "dashboard" series, and of "report" series a sample now and then is enough
    help: str
    extra_labels: tuple[str, ...] = ()

    @property
    def counter(self) -> bool:
        return self.name.endswith("_total")

    @property
    def labels(self) -> tuple[str, ...]:
        return SCOPE_LABELS[self.scope] + self.extra_labels


def _job(name: str, use: Use, help: str, *labels: str) -> Metric:
    return Metric(f"jobwarden_job_{name}", "job", use, help, labels)


def _gpu(name: str, use: Use, help: str, *labels: str) -> Metric:
    return Metric(f"jobwarden_job_gpu_{name}", "gpu", use, help, labels)


def _node(name: str, use: Use, help: str, *labels: str) -> Metric:
    return Metric(f"jobwarden_{name}", "node", use, help, labels)


METRICS: dict[Signal, Metric] = {
    Signal.INFO: _job("info", "dashboard", "Who runs the job; always 1.", "user", "account", "partition"),
    Signal.CLOCK: _job(
        "clock_seconds_total",
        "policy",
        "The job's age on this node at the last GPU drain, by a monotonic clock.",
        "epoch",
        "restarts",
        "mapping",
    ),
    Signal.CPUS: _job("cpus", "report", "CPUs allocated on this node."),
    Signal.CPU: _job("cpu_seconds_total", "policy", "CPU time used."),
    Signal.CPU_USER: _job("cpu_user_seconds_total", "dashboard", "CPU time in user mode."),
    Signal.CPU_SYSTEM: _job("cpu_system_seconds_total", "dashboard", "CPU time in the kernel."),
    Signal.CPU_THROTTLED: _job("cpu_throttled_seconds_total", "report", "Time held back by a CPU quota."),
    Signal.CPU_QUOTA: _job("cpu_quota_cpus", "report", "The CPU quota in CPUs, where there is one."),
    Signal.CPU_STEAL: _job("cpu_steal_seconds_total", "report", "Time the hypervisor took from the job's CPUs."),
    Signal.CPU_PRESSURE: _job("cpu_pressure_seconds_total", "report", "Time in which a task waited for a CPU."),
    Signal.RUN_QUEUE_WAIT: _job("run_queue_wait_seconds_total", "report", "Waiting for a CPU, summed over threads."),
    Signal.RUNNABLE_THREADS: _job("runnable_threads", "report", "Threads that run or wait for a CPU."),
    Signal.CPU_WANTED: _job("cpu_wanted_seconds_total", "report", "CPU time had no thread waited for a CPU."),
    Signal.BUSIEST_THREAD: _job("busiest_thread_seconds_total", "report", "The busiest thread's part of that time."),
    Signal.THREAD_HANDOVERS: _job(
        "thread_handovers_total", "report", "Voluntary context switches of threads that take turns in one process."
    ),
    Signal.AFFINITY: _job("affinity_cpus", "report", "CPUs that the job's working threads may run on."),
    Signal.AFFINITY_BUSY: _job("affinity_busy_seconds_total", "report", "Time that any program ran on those CPUs."),
    Signal.WORKING_PROCESSES: _job("working_processes", "report", "Processes that did a noticeable part of the work."),
    Signal.PROCESSES: _job("processes", "report", "Processes on this node; 0 where the job has started none."),
    Signal.MEMORY: _job("memory_bytes", "policy", "Anonymous and shared memory, without cache."),
    Signal.MEMORY_CACHE: _job("memory_cache_bytes", "dashboard", "File cache."),
    Signal.MEMORY_PEAK: _job("memory_peak_bytes", "report", "The kernel's high-water mark, cache included."),
    Signal.MEMORY_LIMIT: _job("memory_limit_bytes", "report", "The memory limit, where there is one."),
    Signal.MEMORY_PRESSURE: _job(
        "memory_pressure_seconds_total", "dashboard", "Time in which a task waited for memory."
    ),
    Signal.OOM_KILLS: _job("oom_kills_total", "report", "Processes killed for lack of memory."),
    Signal.IO_READ: _job("io_read_bytes_total", "dashboard", "Bytes read from block devices."),
    Signal.IO_WRITTEN: _job("io_written_bytes_total", "dashboard", "Bytes written to block devices."),
    Signal.IO_WAIT: _job("io_wait_seconds_total", "report", "Uninterruptible sleep, summed over threads."),
    Signal.IO_PRESSURE: _job("io_pressure_seconds_total", "report", "Time in which a task waited for I/O."),
    Signal.BLOCKED: _job(
        "blocked_seconds_total",
        "policy",
        "Of a job with no GPU: time in which any thread waited for I/O or was starved of CPU.",
    ),
    Signal.OUTSIDE_CPU: _job(
        "outside_cpu_seconds_total",
        "policy",
        "Of a job with no GPU: CPU time outside all jobs that may be its own, owner's transfers and agent outages.",
    ),
    Signal.GPU_INFO: _gpu("info", "policy", "A GPU that the job holds; always 1.", "index", "model", "shared"),
    Signal.GPU_BUSY: _gpu("busy_seconds_total", "policy", "Observed time in which the whole device was busy."),
    Signal.GPU_OBSERVED: _gpu("observed_seconds_total", "policy", "Time for which the device's activity is known."),
    Signal.GPU_VACANT: _gpu("vacant_seconds_total", "policy", "Observed time in which a MIG slice had no process."),
    Signal.GPU_MEMORY: _gpu("memory_bytes", "policy", "GPU memory in use; on a shared GPU, the job's own."),
    Signal.GPU_MEMORY_TOTAL: _gpu("memory_capacity_bytes", "report", "Memory of the card or slice."),
    Signal.GPU_MEMORY_BUSY: _gpu("memory_busy_seconds_total", "report", "Time in which memory was read or written."),
    Signal.GPU_MEMORY_OBSERVED: _gpu("memory_observed_seconds_total", "report", "Time for which that is known."),
    Signal.GPU_POWER: _gpu("power_watts", "report", "Power that the card draws."),
    Signal.GPU_POWER_LIMIT: _gpu("power_limit_watts", "report", "The card's power limit."),
    Signal.GPU_ENERGY: _gpu("energy_joules_total", "report", "Energy that the card used."),
    Signal.GPU_POWER_USED: _gpu(
        "power_used_seconds_total", "dashboard", "Time, weighted by the share of its power limit that the card drew."
    ),
    Signal.GPU_POWER_OBSERVED: _gpu("power_observed_seconds_total", "dashboard", "Time for which that is known."),
    Signal.GPU_TEMPERATURE: _gpu("temperature_celsius", "dashboard", "The card's temperature."),
    Signal.GPU_POWER_CAPPED: _gpu("power_capped_seconds_total", "report", "Time slowed by the power limit."),
    Signal.GPU_THERMAL_THROTTLED: _gpu("thermal_throttled_seconds_total", "report", "Time slowed by heat."),
    Signal.GPU_HARDWARE_THROTTLED: _gpu(
        "hardware_throttled_seconds_total", "report", "Time slowed by a hardware brake."
    ),
    Signal.GPU_PROFILED: _gpu("profiled_seconds_total", "report", "Time that the profiling counters cover."),
    Signal.GPU_SM_ACTIVE: _gpu("sm_active_seconds_total", "report", "Profiled time, weighted by busy SMs."),
    Signal.GPU_OCCUPANCY: _gpu("occupancy_seconds_total", "report", "Profiled time, weighted by SM occupancy."),
    Signal.GPU_TENSOR: _gpu("tensor_active_seconds_total", "report", "Profiled time, weighted by tensor activity."),
    Signal.GPU_FP16: _gpu("fp16_active_seconds_total", "report", "Profiled time, weighted by FP16 activity."),
    Signal.GPU_FP32: _gpu("fp32_active_seconds_total", "report", "Profiled time, weighted by FP32 activity."),
    Signal.GPU_FP64: _gpu("fp64_active_seconds_total", "report", "Profiled time, weighted by FP64 activity."),
    Signal.GPU_DRAM: _gpu("dram_active_seconds_total", "report", "Profiled time, weighted by memory bandwidth use."),
    Signal.GPU_PCIE_SENT: _gpu("pcie_sent_bytes_total", "report", "Bytes sent over PCIe."),
    Signal.GPU_PCIE_RECEIVED: _gpu("pcie_received_bytes_total", "report", "Bytes received over PCIe."),
    Signal.GPU_NVLINK_SENT: _gpu("nvlink_sent_bytes_total", "report", "Bytes sent over NVLink."),
    Signal.GPU_NVLINK_RECEIVED: _gpu("nvlink_received_bytes_total", "report", "Bytes received over NVLink."),
    # Always read, since it shows a second agent that claims a node and has no job.
    Signal.AGENT_INFO: _node("agent_info", "policy", "The agent's version; always 1.", "version"),
    Signal.SOURCE_UP: _node("source_up", "dashboard", "Whether the source could be read last time.", "source"),
    Signal.NODE_CPUS: _node("node_cpus", "report", "Logical CPUs of the node."),
    Signal.NODE_MEMORY: _node("node_memory_bytes", "report", "Memory of the node."),
    Signal.NODE_GPUS: _node("node_gpus", "report", "Cards and MIG slices of the node."),
    Signal.NODE_UNOWNED_WORK: _node(
        "node_unowned_busy_gpus", "policy", "GPUs that work for a process in no job, so that idle jobs are unknown."
    ),
}

COUNTERS = frozenset(signal for signal, metric in METRICS.items() if metric.counter)
RECORDED = frozenset(signal for signal, metric in METRICS.items() if metric.use != "dashboard")

# A job's last totals stay under these names for a few minutes, so that a store gets what came after the last scrape.
ENDED_NAMES = {
    signal: METRICS[signal].name.replace("_job_", "_ended_job_")
    for signal in (
        *(Signal.CLOCK, Signal.CPU, Signal.MEMORY_PEAK, Signal.OOM_KILLS),
        *(Signal.GPU_INFO, Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_ENERGY),
    )
}


GPU_TRAFFIC = Signal.GPU_PCIE_SENT, Signal.GPU_PCIE_RECEIVED, Signal.GPU_NVLINK_SENT, Signal.GPU_NVLINK_RECEIVED
