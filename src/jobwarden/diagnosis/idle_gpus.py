"""Checks of GPUs that did no work."""

from jobwarden.diagnosis.subject import (
    FindingText,
    Subject,
    busy,
    demand,
    mean_use,
    use,
)
from jobwarden.diagnosis.wording import (
    UNTOUCHED_BYTES,
    is_loaded,
    loaded,
    named_gpus,
    of_cpus,
    the_gpus,
    where_it_waits,
    whole_nodes,
)
from jobwarden.model.report import GpuReport
from jobwarden.model.units import format_duration, format_percent

CLEARLY_WORKING = 5  # times the idle threshold


def running_on_cpu(subject: Subject) -> FindingText | None:
    gpus = subject.gpus
    if not gpus or not all(subject.idle(gpu) and (gpu.memory_bytes or 0) < UNTOUCHED_BYTES for gpu in gpus):
        return None
    if any(map(subject.worked, gpus)) or all(demand(node) < 0.5 for node in subject.nodes):
        return None
    evidence = (
        f"The job kept {of_cpus(sum(map(busy, subject.nodes)))} busy, while its {the_gpus(gpus)} stayed at "
        f"{format_percent(mean_use(gpus))}."
    )
    if not subject.asked_gpus:
        return FindingText(evidence, whole_nodes(subject), gpus)
    return FindingText(
        evidence,
        "If `torch.cuda.is_available()` is false or `tf.config.list_physical_devices('GPU')` is empty, install "
        f'{subject.vendor.build}. Otherwise move the model and data with `.to("cuda")`. '
        f"If the program cannot use a GPU, {subject.directives.no_gpu}. {whole_nodes(subject)}".strip(),
        gpus,
    )


def gpu_unused(subject: Subject) -> FindingText | None:
    gpus = subject.gpus
    if not gpus or not all(map(subject.idle, gpus)) or any(map(subject.worked, gpus)):
        return None
    observed = format_duration(min(gpu.observed_seconds for gpu in gpus))
    evidence = f"The job's {the_gpus(gpus)} averaged {format_percent(mean_use(gpus))} over {observed}{loaded(gpus)}."
    ending = "End a session that you are not using. " if subject.report.interactive else ""
    if not subject.asked_gpus:
        advice = ""
    elif any(map(is_loaded, gpus)):
        advice = (
            "The program took GPU memory and computes elsewhere, or spins while it waits. Check that the data is "
            f'moved too, as with `.to("cuda")`. {where_it_waits(subject)} '
        )
    else:
        advice = (
            f"If the work needs no GPU, {subject.directives.no_gpu}. "
            "If only one stage needs it, run the CPU stages as a job of their own. "
        )
        advice += f"If it should be at work by now: {where_it_waits(subject)} " if subject.stall else ""
    return FindingText(evidence, f"{ending}{advice}{whole_nodes(subject)}".strip(), gpus)


def some_gpus_idle(subject: Subject) -> FindingText | None:
    report, least = subject.report, CLEARLY_WORKING * subject.settings.gpu_idle
    idle, working, kept, held = list[GpuReport](), list[GpuReport](), list[GpuReport](), 0
    for node in subject.working_nodes:
        gpus = [gpu for gpu in subject.gpus_on(node) if subject.knows_gpu(gpu)]
        at_work = [gpu for gpu in gpus if not gpu.shared and use(gpu) >= least]
        if at_work and (unused := [gpu for gpu in gpus if subject.idle(gpu)]):
            idle, working = idle + unused, working + at_work
            held = max(held, len(subject.gpus_on(node)))
        kept = max(kept, [gpu for gpu in subject.gpus_on(node) if not subject.idle(gpu)], key=len)
    if not idle:
        return None
    fewer = subject.directives.gpus.format(each=len(kept), indexes=",".join(gpu.index for gpu in kept))
    if not report.unasked_gpus and len(kept) >= held:
        fewer = "Other nodes use more of theirs, so check that each node starts all of its processes."
    elif not report.unasked_gpus:
        fewer = f"Or ask for fewer: {fewer}."
    elif subject.asked_gpus == len(kept) * len(subject.working_nodes):
        fewer = whole_nodes(subject)
    else:
        fewer = f"{whole_nodes(subject)} Ask for just what it uses: {fewer}."
    return FindingText(
        f"{named_gpus(report, idle)} stayed at {format_percent(mean_use(idle))}, while "
        f"{named_gpus(report, working)} averaged {format_percent(mean_use(working))}.",
        f"A program uses one GPU unless it is written for more: `torchrun --nproc-per-node={held}` with "
        f"DistributedDataParallel, or `tf.distribute.MirroredStrategy`. {fewer}",
        idle,
    )
