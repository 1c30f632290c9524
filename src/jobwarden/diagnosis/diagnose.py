"""The table of findings, worst first. To add one, write a check, add its row, and describe it in docs/findings.md."""

from collections.abc import Callable
from typing import NamedTuple

from jobwarden.diagnosis import allocation, cpus, gpus, idle_gpus
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.subject import FindingText, Subject
from jobwarden.model.finding import Finding
from jobwarden.model.report import Report


class FindingKind(NamedTuple):
    id: str
    title: str
    check: Callable[[Subject], FindingText | None]
    mutes: tuple[str, ...] = ()  # the findings further down that it explains
    early: bool = False  # checked before `min_runtime` too


_FEW_CPUS_BUSY = ("serial-code", "low-cpu")
_GPU_SLACK = ("input-bottleneck", "small-batch", "gpu-too-large", "low-gpu")
_GPU_DEAD = (*_GPU_SLACK, "uneven-gpu-memory", "too-many-cores-per-gpu", "too-much-memory-per-gpu", "too-many-nodes")
_MEMORY_SLACK = ("too-much-memory-per-gpu", "memory-overrequested")

KINDS = (
    FindingKind(
        "out-of-memory",
        "The job ran out of memory",
        allocation.out_of_memory,
        (*_MEMORY_SLACK, "time-overrequested"),
        early=True,
    ),
    FindingKind(
        "idle-nodes",
        "Some nodes did nothing",
        allocation.idle_nodes,
        ("too-many-nodes", "low-cpu", *_MEMORY_SLACK),
        early=True,
    ),
    FindingKind("running-on-cpu", "The work ran on the CPU, not the GPU", idle_gpus.running_on_cpu, ("gpu-unused",)),
    FindingKind(
        "gpu-unused", "The GPUs were held but not used", idle_gpus.gpu_unused, (*_GPU_DEAD, "low-cpu", *_MEMORY_SLACK)
    ),
    FindingKind("gpu-hang", "The GPUs may be stuck", idle_gpus.gpu_hang, ("timeout", "tensor-cores-unused", "low-cpu")),
    FindingKind(
        "some-gpus-idle", "Some GPUs did nothing", idle_gpus.some_gpus_idle, ("uneven-gpu-memory", "too-many-nodes")
    ),
    FindingKind("timeout", "The job ran out of time", allocation.timeout, early=True),
    FindingKind("cpu-throttled", "A CPU quota held the job back", cpus.cpu_throttled, _FEW_CPUS_BUSY),
    FindingKind("oversubscribed", "Too many threads for the CPUs", cpus.oversubscribed, _FEW_CPUS_BUSY),
    FindingKind(
        "narrow-affinity",
        "The job was bound to too few CPUs",
        cpus.narrow_affinity,
        (*_FEW_CPUS_BUSY, "too-many-cores-per-gpu"),
    ),
    FindingKind("exceeds-cpus", "The job used more CPUs than it asked for", cpus.exceeds_cpus, _FEW_CPUS_BUSY),
    FindingKind("cpu-steal", "The host took CPU time away", cpus.cpu_steal, ("low-cpu",)),
    FindingKind(
        "input-bottleneck", "The GPUs waited for data", gpus.input_bottleneck, ("gpu-too-large", "low-gpu", "low-cpu")
    ),
    FindingKind("small-batch", "The GPUs had too little to do at once", gpus.small_batch, ("low-gpu",)),
    FindingKind("gpu-too-large", "A smaller GPU would do", gpus.gpu_too_large, ("low-gpu",)),
    FindingKind("low-gpu", "The GPUs were underused", gpus.low_gpu),
    FindingKind("uneven-gpu-memory", "GPU memory was unevenly used", gpus.uneven_gpu_memory),
    FindingKind("tensor-cores-unused", "The tensor cores were not used", gpus.tensor_cores_unused),
    FindingKind(
        "too-many-cores-per-gpu", "Spare CPUs keep other GPUs idle", allocation.too_many_cores_per_gpu, ("low-cpu",)
    ),
    FindingKind(
        "too-much-memory-per-gpu",
        "Spare memory keeps other GPUs idle",
        allocation.too_much_memory_per_gpu,
        ("memory-overrequested",),
    ),
    FindingKind("serial-code", "Only one CPU worked", cpus.serial_code, ("low-cpu",)),
    FindingKind("low-cpu", "The CPUs were underused", cpus.low_cpu),
    FindingKind("too-many-nodes", "The job would fit on fewer nodes", allocation.too_many_nodes),
    FindingKind("memory-overrequested", "Far more memory was asked for than used", allocation.memory_overrequested),
    FindingKind("time-overrequested", "Far more time was asked for than used", allocation.time_overrequested),
)


def diagnose(report: Report, settings: DiagnosisSettings) -> list[Finding]:
    """The findings, worst first, without those that another explains. A muted finding still mutes others."""
    subject = Subject(report, settings)
    findings, muted = [], set[str]()
    for kind in KINDS:
        if (kind.early or report.elapsed >= settings.min_runtime) and (text := kind.check(subject)):
            if kind.id not in muted:
                findings.append(Finding(kind.id, kind.title, text.evidence, text.advice))
            muted.update(kind.mutes)
    return findings


def fully_checked(report: Report, settings: DiagnosisSettings) -> bool:
    """True if the run was long enough and wholly observed, so that no findings means that it is healthy."""
    return (
        report.elapsed >= settings.min_runtime
        and Subject(report, settings).complete
        and "gpu_utilization" not in report.unknown
    )
