"""One run's efficiency: the record behind the terminal report, the web page, the mail and `--json`.

None is unknown, shares run from 0 to 1, and times are seconds. Point i of a timeline is the mean from `i * step` to
`(i + 1) * step` seconds of run time, or None for a gap; all of a report's timelines have the same length.
"""

from signal import Signals
from typing import Literal

from msgspec import Struct

from jobwarden.model.finding import Finding
from jobwarden.model.job import LIVE_STATES, State

Timeline = list[float | None]
PhaseKind = Literal["start-up", "work", "pause", "stall", "unknown"]


class Phase(Struct, frozen=True):
    kind: PhaseKind
    started: float  # Unix seconds
    offset: float  # the run time then
    seconds: float
    gpu_utilization: float | None = None  # the means in this phase
    busy_cpus: float | None = None


class GpuReport(Struct, frozen=True, kw_only=True):
    node: str
    gpu: str | None  # the UUID, once an agent has named it
    index: str  # the scheduler's number for it
    model: str = ""
    shared: bool = False  # then `utilization` is the whole device's, and the memory is the job's own
    proven: bool = False  # that this device is the one that the job was given
    utilization: float | None = None
    unknown: str | None = None  # why `utilization` is None
    observed_seconds: float = 0.0
    worked_seconds: float = 0.0  # in its own phases of work
    utilization_at_work: float | None = None  # in the job's phases of work, up to its own stall
    stall: Phase | None = None  # since when it has been idle, with its own use in that time
    hang: Phase | None = None  # since when it has read as full with little power and no other sign of work
    memory_bytes: float | None = None  # the peak
    last_memory_bytes: float | None = None
    memory_capacity_bytes: float | None = None
    memory_activity: float | None = None  # the share of the time in which memory was read or written
    memory_idle_seconds: float | None = None  # for how long, up to the last reading, it has been seen at rest
    power_watts: float | None = None  # the mean
    peak_power_watts: float | None = None
    last_power_watts: float | None = None
    power_limit_watts: float | None = None
    energy_kwh: float | None = None
    activity: dict[str, float] = {}  # shares of profiled time: sm, occupancy, tensor, fp16, fp32, fp64, dram
    traffic: dict[str, float] = {}  # bytes a second: pcie_tx, pcie_rx, nvlink_tx, nvlink_rx
    throttled: dict[str, float] = {}  # shares of time slowed by: power, heat, hardware
    timeline: Timeline = []  # of utilization
    memory_timeline: Timeline = []  # bytes

    @property
    def memory_utilization(self) -> float | None:
        return share(self.memory_bytes, self.memory_capacity_bytes)


class NodeReport(Struct, frozen=True, kw_only=True):
    node: str
    cpus: int | None = None
    busy_cpus: float | None = None  # the mean
    busy_cpus_at_work: float | None = None  # in the job's phases of work
    peak_busy_cpus: float | None = None
    cpu_utilization: float | None = None  # over 1 when the job used more than it asked for
    unknown: str | None = None  # why `busy_cpus` is None
    observed_seconds: float = 0.0
    started_nothing: bool = False
    memory_bytes: float | None = None  # the highest reading, without cache
    last_memory_bytes: float | None = None
    memory_with_cache_bytes: float | None = None  # the kernel's high-water mark, which misses no spike
    memory_limit_bytes: float | None = None
    oom_kills: int | None = None
    runnable_threads: float | None = None  # the mean, as are the next ten
    queued_threads: float | None = None  # waiting for a CPU
    io_waiting_threads: float | None = None
    affinity_cpus: float | None = None
    throttled_cpus: float | None = None
    stolen_cpus: float | None = None
    wanted_cpus: float | None = None  # how many would have been busy, had no thread waited for one
    busiest_thread: float | None = None  # one thread's part of `wanted_cpus`
    thread_handovers: float | None = None  # a second, among threads that take turns in one process
    working_processes: float | None = None
    foreign_cpus: float | None = None  # of `affinity_cpus`, kept busy by other programs
    quota_cpus: float | None = None
    io_pressure: float | None = None  # the share of time in which some task waited for I/O
    node_cpus: int | None = None  # of the whole node, as are the next two
    node_memory_bytes: float | None = None
    node_gpus: int | None = None
    timeline: Timeline = []  # of busy CPUs
    memory_timeline: Timeline = []  # bytes


class Machine(Struct, frozen=True, kw_only=True):
    """Where `jobwarden run` ran."""

    physical_cores: int | None = None
    logical_cpus: int | None = None
    affinity_cpus: int | None = None
    quota_cpus: float | None = None  # None also when there is no quota
    numa_nodes: int | None = None
    governor: str | None = None
    steal: float | None = None  # the share of its CPUs' time that the hypervisor took during the run


class Totals(Struct, frozen=True, kw_only=True):
    """Hours are those held. Waste is time that was seen to be idle, so time that was not observed is none."""

    cpu_utilization: float | None = None
    gpu_utilization: float | None = None
    gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    cpu_hours: float | None = None
    wasted_cpu_hours: float | None = None


class Report(Totals, frozen=True, kw_only=True):
    cluster: str
    jobid: str
    run: int
    user: str
    state: State
    exit_code: int | None = None
    exit_signal: int | None = None
    oom_killed: bool = False  # by the scheduler's word; `nodes` has the agents' counts
    scheduler: str = ""  # slurm, lsf, or nothing under `jobwarden run`
    name: str = ""
    account: str = ""
    partition: str = ""
    array: str | None = None
    interactive: bool | None = None
    started: float
    ended: float | None = None
    elapsed: float
    time_limit: float | None = None
    cpus: int | None = None
    asked_cpus: int | None = None  # where the job was given more than it asked for
    threads_per_core: int | None = None
    unasked_gpus: int = 0  # how many of `gpus` the job holds only because of `--exclusive`
    cpu_seconds: float | None = None
    memory_bytes: float | None = None  # the nodes' peaks, summed
    memory_limit_bytes: float | None = None
    memory_utilization: float | None = None
    gpu_memory_utilization: float | None = None
    energy_kwh: float | None = None  # of the GPUs
    unknown: dict[str, str] = {}  # why, for each of the four utilizations that is None
    notes: list[str] = []  # what to know when reading the figures
    story: str = ""  # what happened, in a sentence or two
    phases: list[Phase] = []
    idle_since: float | None = None  # when its final stall began; None while it works
    diagnosed: bool = False  # every finding was looked for, so having none is good news
    findings: list[Finding] = []  # worst first
    step: float
    nodes: list[NodeReport] = []
    gpus: list[GpuReport] = []
    machine: Machine | None = None

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def failure(self) -> str | None:
        """Such as "exit code 3" or "signal 11 (SIGSEGV)", for a run that failed."""
        if self.state not in (State.FAILED, State.OUT_OF_MEMORY):
            return None
        if self.exit_signal:
            name = next((f" ({each.name})" for each in Signals if each == self.exit_signal), "")
            return f"signal {self.exit_signal}{name}"
        return f"exit code {self.exit_code}" if self.exit_code else None


def share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
