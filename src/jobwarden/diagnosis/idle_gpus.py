"""Checks of GPUs that did no work."""

from statistics import fmean

from jobwarden.diagnosis.subject import (
    FindingText,
    Subject,
    busiest_timeline,
    busy,
    demand,
    mean_use,
    stretches_under,
    use,
)
from jobwarden.diagnosis.wording import named_gpus, of_cpus, the_gpus, where, whole_nodes
from jobwarden.model.text import counted
from jobwarden.model.units import GIB, MINUTE, format_duration, format_percent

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
        f"The job kept {of_cpus(sum(map(busy, subject.nodes)))} busy, while its {the_gpus(gpus)} stayed at "
        f"{format_percent(mean_use(gpus))}."
    )
    if not subject.asked_gpus:
        return FindingText(evidence, whole_nodes(subject))
    return FindingText(
        evidence,
        "If `torch.cuda.is_available()` is false or `tf.config.list_physical_devices('GPU')` is empty, install a CUDA "
        'build. Otherwise move the model and data with `.to("cuda")`. If the program cannot use a GPU, '
        f"{subject.directives.no_gpu}. {whole_nodes(subject)}".strip(),
    )


def gpu_unused(subject: Subject) -> FindingText | None:
    gpus = subject.gpus
    if not gpus:
        return None
    if all(map(subject.idle, gpus)):
        observed = format_duration(min(gpu.observed_seconds for gpu in gpus))
        evidence = f"The job's {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))} over {observed}."
    elif idle := _idle_stretch(subject):
        evidence = f"Nothing ran on the job's {the_gpus(gpus)} {idle}."
    else:
        return None
    ending = "End a session that you are not using. " if subject.report.interactive else ""
    if not subject.asked_gpus:
        return FindingText(evidence, ending + whole_nodes(subject))
    return FindingText(
        evidence,
        f"{ending}If the work needs no GPU, {subject.directives.no_gpu}. "
        f"If only one stage needs it, run the CPU stages as a job of their own. {whole_nodes(subject)}".strip(),
    )


def _idle_stretch(subject: Subject) -> str | None:
    """Words for an idle stretch that covers half of the run, or its last LONG_IDLE_TAIL. None if there is none."""
    report = subject.report
    stretches = stretches_under(busiest_timeline(subject.gpus), subject.settings.gpu_idle)
    steps = max((length for quiet, length in stretches if quiet), default=0)
    if steps >= 5 and steps * report.step >= max(report.elapsed / 2, subject.settings.min_runtime):
        return f"for {format_duration(steps * report.step)} in a row, of {format_duration(report.elapsed)}"
    quiet, steps = stretches[-1] if stretches else (False, 0)
    if quiet and steps * report.step >= max(LONG_IDLE_TAIL, subject.settings.min_runtime):
        return f"for the last {format_duration(steps * report.step)}"
    return None


def some_gpus_idle(subject: Subject) -> FindingText | None:
    for node in subject.working_nodes:
        gpus = [gpu for gpu in subject.gpus_on(node) if subject.knows_gpu(gpu)]
        idle = [gpu for gpu in gpus if subject.idle(gpu)]
        working = [gpu for gpu in gpus if not gpu.shared and use(gpu) >= CLEARLY_WORKING * subject.settings.gpu_idle]
        if idle and working:
            held = len(subject.gpus_on(node))
            indexes = ",".join(gpu.index for gpu in gpus if not subject.idle(gpu))
            fewer = subject.directives.gpus.format(each=held - len(idle), indexes=indexes)
            exclusive = whole_nodes(subject)
            return FindingText(
                f"{named_gpus(idle)} stayed at {format_percent(mean_use(idle))}{where(subject.report, node)}, while "
                f"{named_gpus(working)} averaged {format_percent(mean_use(working))}.",
                f"A program uses one GPU unless it is written for more: `torchrun --nproc-per-node={held}` with "
                "DistributedDataParallel, or `tf.distribute.MirroredStrategy`. "
                + (f"{exclusive} Ask for just what it uses: " if exclusive else "Or ask for fewer: ")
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
