"""Checks of how the GPUs were used."""

from itertools import groupby
from statistics import fmean

from jobwarden.diagnosis.subject import FindingText, Subject, busiest_timeline, busy, demand, mean_use, usable_cpus, use
from jobwarden.diagnosis.wording import amount, of_cpus, where
from jobwarden.model.report import GpuReport, NodeReport, Timeline
from jobwarden.model.text import counted, listed
from jobwarden.model.units import GIB, MINUTE, format_bytes, format_duration, format_percent

UNTOUCHED_BYTES = GIB  # an empty GPU shows up to several hundred MiB that the driver keeps
CLEARLY_WORKING = 5  # times the idle threshold
LONG_IDLE_TAIL = 30 * MINUTE


def running_on_cpu(subject: Subject) -> FindingText | None:
    gpus = subject.gpus
    if not gpus or not all(subject.idle(gpu) and (gpu.memory_bytes or 0) < UNTOUCHED_BYTES for gpu in gpus):
        return None
    if all(demand(node) < 0.5 for node in subject.nodes):
        return None
    evidence = (
        f"The job kept {of_cpus(sum(map(busy, subject.nodes)))} busy, while its {_the(gpus)} stayed at "
        f"{format_percent(mean_use(gpus))}."
    )
    if not subject.asked_gpus:
        return FindingText(evidence, _whole_nodes(subject))
    return FindingText(
        evidence,
        "If `torch.cuda.is_available()` is false or `tf.config.list_physical_devices('GPU')` is empty, install a CUDA "
        'build. Otherwise move the model and data with `.to("cuda")`. If the program cannot use a GPU, '
        f"{subject.directives.no_gpu}. {_whole_nodes(subject)}".strip(),
    )


def gpu_unused(subject: Subject) -> FindingText | None:
    gpus = subject.gpus
    if not gpus:
        return None
    if all(map(subject.idle, gpus)):
        observed = format_duration(min(gpu.observed_seconds for gpu in gpus))
        evidence = f"The job's {_the(gpus)} averaged {format_percent(mean_use(gpus))} over {observed}."
    elif idle := _idle_stretch(subject):
        evidence = f"Nothing ran on the job's {_the(gpus)} {idle}."
    else:
        return None
    ending = "End a session that you are not using. " if subject.report.interactive else ""
    if not subject.asked_gpus:
        return FindingText(evidence, ending + _whole_nodes(subject))
    return FindingText(
        evidence,
        f"{ending}If the work needs no GPU, {subject.directives.no_gpu}. "
        f"If only one stage needs it, run the CPU stages as a job of their own. {_whole_nodes(subject)}".strip(),
    )


def _whole_nodes(subject: Subject) -> str:
    """Why the job holds GPUs that it did not ask for, and how to free them. Empty if it holds none."""
    if not subject.report.unasked_gpus:
        return ""
    asked = counted(subject.asked_gpus, "GPU") if subject.asked_gpus else "no GPU"
    return (
        f"The job asked for {asked} but holds {len(subject.report.gpus):,}, because `--exclusive` takes all that a "
        "node has, as does a partition that hands out whole nodes. Leave out `--exclusive`, or use "
        f"{'a partition that shares its nodes' if subject.asked_gpus else 'nodes that have no GPUs'}."
    )


def _idle_stretch(subject: Subject) -> str | None:
    """Words for an idle stretch that covers half of the run, or its last LONG_IDLE_TAIL. None if there is none."""
    report = subject.report
    stretches = _stretches(busiest_timeline(subject.gpus), subject.settings.gpu_idle)
    steps = max((length for quiet, length in stretches if quiet), default=0)
    if steps >= 5 and steps * report.step >= max(report.elapsed / 2, subject.settings.min_runtime):
        return f"for {format_duration(steps * report.step)} in a row, of {format_duration(report.elapsed)}"
    quiet, steps = stretches[-1] if stretches else (False, 0)
    if quiet and steps * report.step >= max(LONG_IDLE_TAIL, subject.settings.min_runtime):
        return f"for the last {format_duration(steps * report.step)}"
    return None


def _stretches(timeline: Timeline, threshold: float) -> list[tuple[bool, int]]:
    """Whether each stretch of steps was seen to be under the threshold, and its length."""
    under = (point is not None and point < threshold for point in timeline)
    return [(quiet, len(list(steps))) for quiet, steps in groupby(under)]


def some_gpus_idle(subject: Subject) -> FindingText | None:
    for node in subject.working_nodes:
        gpus = [gpu for gpu in subject.gpus_on(node) if subject.knows_gpu(gpu)]
        idle = [gpu for gpu in gpus if subject.idle(gpu)]
        working = [gpu for gpu in gpus if not gpu.shared and use(gpu) >= CLEARLY_WORKING * subject.settings.gpu_idle]
        if idle and working:
            held = len(subject.gpus_on(node))
            indexes = ",".join(gpu.index for gpu in gpus if not subject.idle(gpu))
            fewer = subject.directives.gpus.format(each=held - len(idle), indexes=indexes)
            whole_nodes = _whole_nodes(subject)
            return FindingText(
                f"{_named(idle)} stayed at {format_percent(mean_use(idle))}{where(subject.report, node)}, while "
                f"{_named(working)} averaged {format_percent(mean_use(working))}.",
                f"A program uses one GPU unless it is written for more: `torchrun --nproc-per-node={held}` with "
                "DistributedDataParallel, or `tf.distribute.MirroredStrategy`. "
                + (f"{whole_nodes} Ask for just what it uses: " if whole_nodes else "Or ask for fewer: ")
                + f"{fewer}.",
            )
    return None


def gpu_hang(subject: Subject) -> FindingText | None:
    stuck = [
        (gpu, gpu.power_watts, gpu.power_limit_watts)
        for gpu in subject.own_gpus
        if gpu.power_watts and gpu.power_limit_watts and "MIG" not in gpu.model  # a slice shows its card's power
        if use(gpu) >= 0.95 and gpu.power_watts < subject.settings.gpu_hang_power * gpu.power_limit_watts
        if gpu.activity.get("sm", 0.0) < 0.3
    ]
    if not stuck:
        return None
    gpus, watts, limits = zip(*stuck, strict=True)
    return FindingText(
        f"{counted(len(gpus), 'GPU')} showed {format_percent(mean_use(list(gpus)))} use but drew only "
        f"{fmean(watts):.0f} W of {fmean(limits):.0f} W.",
        "A collective that waits for a lost rank looks like this. Check that the output still advances. "
        "`NCCL_DEBUG=INFO` and `py-spy dump --pid PID` show where it waits, and a `timeout` in `init_process_group` "
        "turns the wait into an error.",
    )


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
    averaged = f"The {_the(gpus)} averaged {format_percent(mean_use(gpus))}"
    if mean_use(gpus) < subject.settings.gpu_low:
        return averaged
    timeline = busiest_timeline(gpus)
    gaps = [length for quiet, length in _stretches(timeline, subject.settings.gpu_small) if quiet]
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
        f"The {_the(gpus)} averaged {format_percent(mean_use(gpus))}, and GPU memory peaked at "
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
        f"{_whole_nodes(subject)}".strip(),
    )


def low_gpu(subject: Subject) -> FindingText | None:
    gpus = subject.own_gpus
    if not gpus or mean_use(gpus) >= subject.settings.gpu_low:
        return None
    return FindingText(
        f"The {_the(gpus)} averaged {format_percent(mean_use(gpus))}.",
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


def _the(gpus: list[GpuReport]) -> str:
    return "GPU" if len(gpus) == 1 else f"{len(gpus):,} GPUs"


def _named(gpus: list[GpuReport]) -> str:
    return ("GPU " if len(gpus) == 1 else "GPUs ") + listed([gpu.index for gpu in gpus], most=8)
