"""Checks of GPUs that worked, but less well than they could."""

from statistics import fmean

from jobwarden.diagnosis.subject import (
    FindingText,
    Subject,
    busiest_timeline,
    busy,
    demand,
    mean_use,
    stretches_under,
    usable_cpus,
    use,
)
from jobwarden.diagnosis.wording import amount, of_cpus, the_gpus, where, whole_nodes
from jobwarden.model.report import GpuReport, NodeReport
from jobwarden.model.units import GIB, format_bytes, format_duration, format_percent


def input_bottleneck(subject: Subject) -> FindingText | None:
    working = {gpu.gpu for gpu in subject.own_gpus}
    for node in subject.nodes:
        gpus = [gpu for gpu in subject.gpus_on(node) if gpu.gpu in working]
        if not gpus or not (starved := _starved(subject, gpus)):
            continue
        if waiting := _waits_for_io(subject, node, len(gpus)):
            return FindingText(
                f"{starved}{where(subject.report, node)}, while {waiting}.",
                "Copy the data to the node's local scratch first (`cp -r DATA $TMPDIR`), pack small files into large "
                "ones, and read ahead with `DataLoader(num_workers=4, prefetch_factor=4)`.",
            )
        cpus = min(filter(None, (node.cpus, usable_cpus(node))), default=None)
        if cpus and demand(node) >= subject.settings.cpu_saturated * cpus:
            each = max(2 * round(cpus), 4 * len(gpus))
            more = subject.directives.cpus.format(each=each, total=each * len(subject.working_nodes))
            workers = f"`DataLoader(num_workers={each // len(gpus) - 1}, pin_memory=True)`"
            return FindingText(
                f"{starved}{where(subject.report, node)}, while {amount(busy(node))} of {of_cpus(cpus)} were busy.",
                f"Give each GPU more CPUs ({more}) and loader workers to use them: {workers}."
                if subject.scheduled
                else "Prepare the data once, ahead of the run, or decode it on the GPU. With CPUs to spare, raise "
                "`num_workers` in the DataLoader.",
            )
    return None


def _starved(subject: Subject, gpus: list[GpuReport]) -> str | None:
    averaged = f"The {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))}"
    if mean_use(gpus) < subject.settings.gpu_low:
        return averaged
    timeline = busiest_timeline(gpus)
    gaps = [length for quiet, length in stretches_under(timeline, subject.settings.gpu_small) if quiet]
    if len(gaps) >= 3 and sum(gaps) >= len(timeline) / 5:
        return f"{averaged} with {len(gaps)} pauses of up to {format_duration(max(gaps) * subject.report.step)}"
    return None


def _waits_for_io(subject: Subject, node: NodeReport, gpus: int) -> str | None:
    if (node.io_pressure or 0.0) >= subject.settings.io_wait:
        return f"the job waited for I/O {format_percent(node.io_pressure)} of the time"
    if node.io_waiting_threads and node.io_waiting_threads >= subject.settings.io_wait * gpus:
        return f"{amount(node.io_waiting_threads)} threads on average waited for I/O"
    return None


def uneven_gpu_memory(subject: Subject) -> FindingText | None:
    peaks = sorted(gpu.memory_bytes for gpu in subject.gpus if not gpu.shared and gpu.memory_bytes is not None)
    if len(peaks) < 2 or peaks[0] >= peaks[-1] / 3 or peaks[-1] - peaks[0] < 2 * GIB:
        return None
    return FindingText(
        f"The fullest of {len(peaks)} GPUs peaked at {format_bytes(peaks[-1])}, the emptiest at "
        f"{format_bytes(peaks[0])}.",
        "Use `DistributedDataParallel` in place of `DataParallel`, call `torch.cuda.set_device(local_rank)` first in "
        'each process, and load checkpoints with `map_location="cpu"`.',
    )


def small_batch(subject: Subject) -> FindingText | None:
    gpus, fullest = subject.own_gpus, _fullest(subject.own_gpus)
    if fullest is None or fullest >= subject.settings.gpu_memory_low or mean_use(gpus) >= subject.settings.gpu_low:
        return None
    factor = "four times" if fullest < 0.2 else "twice"
    return FindingText(
        f"The {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))}, and GPU memory peaked at "
        f"{format_percent(fullest)}.",
        f"Try {factor} the `batch_size`, and retune the learning rate. Small batches leave the GPU waiting "
        "between kernels.",
    )


def gpu_too_large(subject: Subject) -> FindingText | None:
    gpus, fullest, settings = subject.own_gpus, _fullest(subject.own_gpus), subject.settings
    if fullest is None or max(fullest, *map(use, gpus)) >= settings.gpu_small or "MIG" in gpus[0].model:
        return None
    highest = max((point for gpu in gpus for point in gpu.timeline if point is not None), default=None)
    if highest is None or highest >= settings.gpu_low:
        return None
    peak = max(gpu.memory_bytes or 0.0 for gpu in gpus)
    return FindingText(
        f"Use never passed {format_percent(highest)}, nor memory {format_bytes(peak)}, on the "
        f"{gpus[0].model or 'GPU'}.",
        f"If the work cannot grow, a MIG slice or a smaller GPU would do: {subject.directives.gpu_slice}. "
        f"{whole_nodes(subject)}".strip(),
    )


def low_gpu(subject: Subject) -> FindingText | None:
    gpus = subject.own_gpus
    if not gpus or mean_use(gpus) >= subject.settings.gpu_low:
        return None
    return FindingText(
        f"The {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))}.",
        "Find what runs between kernels with `nsys profile COMMAND` or `torch.profiler`. Common causes are loading "
        "data in the main process (`num_workers=0`) and calling `.item()` or `.cpu()` in every step.",
    )


def tensor_cores_unused(subject: Subject) -> FindingText | None:
    gpus = subject.own_gpus
    if not gpus or any("tensor" not in gpu.activity or "fp32" not in gpu.activity for gpu in gpus):
        return None
    fp32, fp64, tensor = (fmean(gpu.activity.get(unit, 0.0) for gpu in gpus) for unit in ("fp32", "fp64", "tensor"))
    if mean_use(gpus) < subject.settings.gpu_low or fp32 < max(0.1, fp64) or tensor >= 0.01:
        return None
    return FindingText(
        f"The FP32 units were active {format_percent(fp32)} of the time, the tensor cores {format_percent(tensor)}.",
        'For a neural network, use mixed precision: `torch.autocast("cuda", dtype=torch.bfloat16)` or '
        '`keras.mixed_precision.set_global_policy("mixed_bfloat16")`.',
    )


def _fullest(gpus: list[GpuReport]) -> float | None:
    """The highest share of GPU memory, if every GPU's is known."""
    shares = [gpu.memory_utilization for gpu in gpus]
    return None if not shares or None in shares else max(share or 0.0 for share in shares)
