"""The table of findings, worst first. To add one, write a check, add its row, and describe it in docs/findings.md."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobwarden.diagnosis import allocation, cpus, gpus, idle_gpus, waiting
from jobwarden.diagnosis.breach import RULE_BROKEN, explain_breach
from jobwarden.diagnosis.subject import FindingText, Subject
from jobwarden.model.action import Action
from jobwarden.model.finding import Finding


class FindingKind(NamedTuple):
    id: str
    title: str
    check: Callable[[Subject], FindingText | None]
    mutes: tuple[str, ...] = ()  # the findings further down that it explains
    early: bool = False  # checked before `min_runtime` too
    whole_run: bool = False  # and not only its phases of work


_FEW_CPUS_BUSY = ("serial-code", "low-cpu")
_GPU_SLACK = ("input-bottleneck", "small-batch", "gpu-too-large", "low-gpu")
_GPU_DEAD = (*_GPU_SLACK, "uneven-gpu-memory", "too-many-cores-per-gpu", "too-many-nodes")
_MEMORY_SLACK = ("too-much-memory-per-gpu", "memory-overrequested")

KINDS = (
    FindingKind(
        "out-of-memory",
        "The job ran out of memory",
        allocation.out_of_memory,
        ("memory-growing", "low-cpu", *_MEMORY_SLACK, "time-overrequested"),
        early=True,
        whole_run=True,
    ),
    FindingKind(
        "idle-nodes",
        "Some nodes did nothing",
        allocation.idle_nodes,
        ("too-many-nodes", "low-cpu", *_MEMORY_SLACK),
        early=True,
        whole_run=True,
    ),
    FindingKind("memory-growing", "Memory is running out", allocation.memory_growing, whole_run=True),
    FindingKind(
        "running-on-cpu",
        "The work ran on the CPU, not the GPU",
        idle_gpus.running_on_cpu,
        ("stalled", "gpu-unused"),
        whole_run=True,
    ),
    FindingKind(
        "gpu-hang",
        "The GPUs may be stuck",
        waiting.gpu_hang,
        ("stalled", "timeout", "long-wait", "tensor-cores-unused", "low-cpu"),
        whole_run=True,
    ),
    FindingKind(
        "stalled",
        "The job may be stuck",
        waiting.stalled,
        (
            "gpu-unused",
            "timeout",
            "long-wait",
            "uneven-gpu-memory",
            "too-many-cores-per-gpu",
            "low-cpu",
            *_MEMORY_SLACK,
        ),
        whole_run=True,
    ),
    FindingKind(
        "gpu-unused",
        "The GPUs were held but not used",
        idle_gpus.gpu_unused,
        (*_GPU_DEAD, "long-wait", "low-cpu", *_MEMORY_SLACK),
        whole_run=True,
    ),
    FindingKind(
        "some-gpus-idle", "Some GPUs did nothing", idle_gpus.some_gpus_idle, ("uneven-gpu-memory", "too-many-nodes")
    ),
    FindingKind("timeout", "The job ran out of time", allocation.timeout, early=True, whole_run=True),
    FindingKind("cpu-throttled", "A CPU quota held the job back", cpus.cpu_throttled, _FEW_CPUS_BUSY),
    FindingKind(
        "narrow-affinity",
        "The job was bound to too few CPUs",
        cpus.narrow_affinity,
        (*_FEW_CPUS_BUSY, "too-many-cores-per-gpu"),
    ),
    FindingKind("oversubscribed", "Too many threads for the CPUs", cpus.oversubscribed, _FEW_CPUS_BUSY),
    FindingKind("exceeds-cpus", "The job used more CPUs than it asked for", cpus.exceeds_cpus, _FEW_CPUS_BUSY),
    FindingKind("cpu-steal", "The host took CPU time away", cpus.cpu_steal, ("low-cpu",)),
    FindingKind(
        "gil-bound", "The threads took turns", cpus.gil_bound, (*_FEW_CPUS_BUSY, *_GPU_SLACK, "too-many-cores-per-gpu")
    ),
    FindingKind("serial-code", "Only one CPU worked", cpus.serial_code, ("low-cpu",)),
    FindingKind(
        "input-bottleneck",
        "The GPUs waited for data",
        gpus.input_bottleneck,
        ("long-wait", "small-batch", "gpu-too-large", "low-gpu", "too-many-cores-per-gpu", "low-cpu"),
    ),
    FindingKind("long-wait", "The job spent a long time without work", waiting.long_wait, whole_run=True),
    FindingKind("small-batch", "The GPUs had too little to do at once", gpus.small_batch, ("low-gpu",)),
    FindingKind("gpu-too-large", "A smaller GPU would do", gpus.gpu_too_large, ("low-gpu",)),
    FindingKind("low-gpu", "The GPUs were underused", gpus.low_gpu),
    FindingKind(
        "crowded-node", "Other programs took the CPUs", cpus.crowded_node, ("too-many-cores-per-gpu", "low-cpu")
    ),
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
        whole_run=True,
    ),
    FindingKind("low-cpu", "The CPUs were underused", cpus.low_cpu),
    FindingKind("too-many-nodes", "The job would fit on fewer nodes", allocation.too_many_nodes),
    FindingKind(
        "memory-overrequested",
        "Far more memory was asked for than used",
        allocation.memory_overrequested,
        whole_run=True,
    ),
    FindingKind(
        "time-overrequested", "Far more time was asked for than used", allocation.time_overrequested, whole_run=True
    ),
)


def diagnose(subject: Subject, breaches: Sequence[Action] = ()) -> list[Finding]:
    """The findings, worst first, without those that another explains. A muted finding still mutes others.

    `breaches` are the job's cancellation and standing warnings. What explains each of them comes first.
    """
    found, muted = list[tuple[Finding, FindingText]](), set[str]()
    for kind in KINDS:
        due = kind.early or subject.report.elapsed >= subject.settings.min_runtime
        if due and (text := kind.check(subject if kind.whole_run else subject.work)):
            if kind.id not in muted:
                found.append((Finding(kind.id, kind.title, text.evidence, text.advice), text))
            muted.update(kind.mutes)
    told = list[Finding]()
    for finding in (*(explain_breach(subject, action, found) for action in breaches), *(each for each, _ in found)):
        if finding.id == RULE_BROKEN or all(finding.id != each.id for each in told):
            told.append(finding)
    return told


def fully_checked(subject: Subject) -> bool:
    """True if the run worked for long enough and was wholly observed, so that no findings means that it is healthy."""
    report = subject.report
    long_enough = report.elapsed >= subject.settings.min_runtime
    return long_enough and subject.complete and subject.work.complete and "gpu_utilization" not in report.unknown
