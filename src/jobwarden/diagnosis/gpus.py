"""Checks of GPUs that worked, but less well than they could."""

import sys
from statistics import fmean

from jobwarden.diagnosis.cpu_request import ask_for_cpus, meant_cpus
from jobwarden.diagnosis.cpus import lost_to_others
from jobwarden.diagnosis.subject import (
    FindingText,
    Subject,
    awake_threads,
    busiest_timeline,
    busy,
    demand,
    mean_use,
    stretches_under,
    usable_cpus,
    use,
)
from jobwarden.diagnosis.wording import amount, of_cpus, the_gpus, where, whole_nodes
from jobwarden.model.gpu_names import NVIDIA, is_slice
from jobwarden.model.report import GpuReport, NodeReport
from jobwarden.model.units import GIB, format_bytes, format_duration, format_percent

ONE_WORKER = 2.5  # the most working processes for each GPU, on average, of a main process with one loader worker
ONE_FEEDER = 1.4  # the most demand for each GPU of one busy thread, and a main thread that waits for it
SMALL_KERNELS = 0.3  # of the SMs, at work while the GPU is busy


def input_bottleneck(subject: Subject) -> FindingText | None:
    working = {gpu.gpu for gpu in subject.own_gpus}
    for node in subject.nodes:
        gpus = [gpu for gpu in subject.gpus_on(node) if gpu.gpu in working]
        if not gpus or not (starved := _starved(subject, gpus)):
            continue
        for check in (_slow_storage, _full_cpus, _too_few_workers):
            if cause := check(subject, node, gpus):
                return FindingText(f"{starved}{where(subject.report, node)}, while {cause.evidence}.", cause.advice)
    return None


def _slow_storage(subject: Subject, node: NodeReport, gpus: list[GpuReport]) -> FindingText | None:
    if not (waiting := _waits_for_io(subject, node, len(gpus))):
        return None
    return FindingText(
        waiting,
        "Copy the data to the node's local scratch first (`cp -r DATA $TMPDIR`), pack small files into large "
        "ones, and read ahead with `DataLoader(num_workers=4, prefetch_factor=4)`.",
    )


def _full_cpus(subject: Subject, node: NodeReport, gpus: list[GpuReport]) -> FindingText | None:
    cpus = min(filter(None, (meant_cpus(subject, node), usable_cpus(node))), default=None)
    if not cpus or demand(node) < subject.settings.cpu_saturated * cpus:
        return None
    return FindingText(f"{amount(busy(node))} of {of_cpus(cpus)} were busy", _more_cpus(subject, node, cpus, len(gpus)))


def _more_cpus(subject: Subject, node: NodeReport, cpus: float, gpus: int) -> str:
    each = min(max(2 * round(cpus), 4 * gpus), node.node_cpus or sys.maxsize)
    if subject.scheduled and each > (meant_cpus(subject, node) or cpus):
        workers = f"`DataLoader(num_workers={max(each // gpus - 1, 1)}, pin_memory=True)`"
        return f"Give each GPU more CPUs ({ask_for_cpus(subject, each)}) and loader workers to use them: {workers}."
    return (
        "Prepare the data once, ahead of the run, or decode it on the GPU. With CPUs to spare, raise `num_workers` in "
        "the DataLoader."
    )


def _too_few_workers(subject: Subject, node: NodeReport, gpus: list[GpuReport]) -> FindingText | None:
    """With CPUs to spare. A main thread that is busy while its workers rest is left to `small_batch`."""
    if subject.report.interactive or not _underused(subject, gpus):  # in a session, the GPU waits for a person
        return None
    each, cpus = demand(node) / len(gpus), meant_cpus(subject, node)
    used = f"{amount(busy(node))} of {of_cpus(cpus)}" if cpus else of_cpus(busy(node))
    threads_seen = node.busiest_thread is not None and (node.wanted_cpus or 0.0) >= 0.7 * demand(node)
    busiest = (node.busiest_thread or 0.0) if threads_seen else demand(node)
    if busiest + mean_use(gpus) < subject.settings.cpu_saturated and busiest < 0.5:
        return FindingText(
            f"the threads that feed {'it' if len(gpus) == 1 else 'them'} mostly waited, using {used}",
            "They wait for something other than the GPU, most often data from a server. Fetch several samples at "
            "once with more loader workers (`num_workers` in the DataLoader), or copy the data to local scratch. "
            "A larger batch rarely helps. If the job is itself a server, send it more requests at once.",
        )
    if not threads_seen or not node.working_processes or not cpus:
        return None
    processes, room = node.working_processes / len(gpus), cpus // len(gpus) - 1
    if each <= ONE_FEEDER and processes <= ONE_WORKER and not _small_kernels(gpus):
        return FindingText(
            f"one thread{' for each' if len(gpus) > 1 else ''} did the work on the CPU, using {used}",
            f"Load and prepare the data in worker processes: `DataLoader(num_workers={min(max(room, 2), 8)})`. If it "
            "is all in memory already, the thread is busy launching small kernels, and a larger batch helps.",
        )
    # One of the processes may be the main one, which waits for the others.
    if each > ONE_FEEDER and processes > 1.25 and each >= subject.settings.cpu_saturated * processes - 0.7:
        return FindingText(
            f"the job's processes hardly rested, using {used}",
            f"Use the spare CPUs for more loader workers: `DataLoader(num_workers={room})`."
            if room > round(each)
            else _more_cpus(subject, node, cpus, len(gpus)),
        )
    return None


def _small_kernels(gpus: list[GpuReport]) -> bool:
    return all("sm" in gpu.activity and gpu.activity["sm"] < SMALL_KERNELS * use(gpu) for gpu in gpus)


def _underused(subject: Subject, gpus: list[GpuReport]) -> bool:
    """False also where the time spent waiting for other programs is enough to explain it."""
    lost = max((lost_to_others(subject, node) * min(awake_threads(node), 1) for node in subject.nodes), default=0.0)
    return bool(gpus) and mean_use(gpus) < subject.settings.gpu_low * (1 - lost)


def _starved(subject: Subject, gpus: list[GpuReport]) -> str | None:
    averaged = f"The {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))}"
    if _underused(subject, gpus):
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
    if fullest is None or fullest >= subject.settings.gpu_memory_low or not _underused(subject, gpus):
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
    if fullest is None or max(fullest, *map(use, gpus)) >= settings.gpu_small or is_slice(gpus[0].model):
        return None
    highest = max((point for gpu in gpus for point in gpu.timeline if point is not None), default=None)
    if highest is None or highest >= settings.gpu_low or not _underused(subject, gpus):
        return None
    peak = max(gpu.memory_bytes or 0.0 for gpu in gpus)
    how = (subject.vendor is NVIDIA and subject.directives.mig_slice) or subject.directives.smaller_gpu
    return FindingText(
        f"Use never passed {format_percent(highest)}, nor memory {format_bytes(peak)}, on the "
        f"{gpus[0].model or 'GPU'}.",
        f"If the work cannot grow, {subject.vendor.smaller} would do: {how}. {whole_nodes(subject)}".strip(),
    )


def low_gpu(subject: Subject) -> FindingText | None:
    gpus = subject.own_gpus
    if not _underused(subject, gpus):
        return None
    return FindingText(
        f"The {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))}.",
        f"Find what runs between kernels with `{subject.vendor.profiler}` or `torch.profiler`. Common causes are "
        "loading data in the main process (`num_workers=0`) and calling `.item()` or `.cpu()` in every step.",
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
