"""Numbers and names as they read in a sentence."""

import shlex
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from jobwarden.diagnosis.subject import Subject
from jobwarden.model.report import GpuReport, NodeReport, Phase, Report
from jobwarden.model.text import counted, listed
from jobwarden.model.units import GIB, format_bytes, format_duration, format_minute, format_percent

UNTOUCHED_BYTES = GIB  # an empty GPU shows up to several hundred MiB that the driver keeps
MOST_NODES_NAMED = 32


def amount(count: float) -> str:
    """A number of CPUs or threads, which may be a mean."""
    return f"{round(count, 2 if count < 1 else 1 if count < 100 else 0):,g}"


def of_cpus(count: float) -> str:
    return f"{amount(count)} CPU" + ("" if amount(count) == "1" else "s")


def where(report: Report, node: NodeReport) -> str:
    return f" on {node.node}" if len(report.nodes) > 1 else ""


def the_gpus(gpus: list[GpuReport]) -> str:
    return "GPU" if len(gpus) == 1 else f"{len(gpus):,} GPUs"


def named_gpus(report: Report, gpus: Sequence[GpuReport], *, opening: bool = True) -> str:
    """Such as "Both GPUs", or "GPUs 0, 1 on gpu01; GPU 3 on gpu02". `opening` is for the start of a sentence."""
    if len(gpus) == len(report.gpus):
        words = {1: "The GPU", 2: "Both GPUs"}.get(len(gpus), f"All {len(gpus):,} GPUs")
        return words if opening else words[0].lower() + words[1:]
    parts = []
    for node, on_node in groupby(gpus, lambda gpu: gpu.node):
        indexes = [gpu.index for gpu in on_node]
        place = f" on {node}" if len(report.nodes) > 1 else ""
        parts.append(f"{'GPU' if len(indexes) == 1 else 'GPUs'} {listed(indexes)}{place}")
    return "; ".join(parts[:MOST_NODES_NAMED]) + (" and more" if len(parts) > MOST_NODES_NAMED else "")


def is_loaded(gpu: GpuReport) -> bool:
    return (gpu.last_memory_bytes or 0) >= UNTOUCHED_BYTES


def loaded(gpus: Sequence[GpuReport]) -> str:
    held = [gpu.last_memory_bytes or 0.0 for gpu in gpus if is_loaded(gpu)]
    return f", with {format_bytes(sum(held))} still loaded{' in all' if len(gpus) > 1 else ''}" if held else ""


def full_at_low_power(hung: Sequence[GpuReport]) -> str:
    use = fmean(gpu.hang.gpu_utilization or 0.0 for gpu in hung if gpu.hang)
    watts, limit = fmean(gpu.last_power_watts or 0 for gpu in hung), fmean(gpu.power_limit_watts or 0 for gpu in hung)
    return f"{format_percent(use)} use at only {watts:.0f} W of {limit:.0f} W"


def since(phase: Phase) -> str:
    return f"since {format_minute(phase.started) if phase.offset else 'the start'} ({format_duration(phase.seconds)})"


def where_it_waits(subject: Subject) -> str:
    report = subject.report
    if not subject.scheduled:
        return "The last lines of its output show how far it got."
    if report.live:
        return f"`jobwarden why {shlex.quote(report.jobid)}` shows what each process waits for."
    return "Read the end of its output. While a job runs, `jobwarden why JOB` shows what it waits for."


def whole_nodes(subject: Subject) -> str:
    """Why the job holds GPUs that it did not ask for, and how to free them. Empty if it holds none."""
    if not subject.report.unasked_gpus:
        return ""
    asked = counted(subject.asked_gpus, "GPU") if subject.asked_gpus else "no GPU"
    return (
        f"The job asked for {asked} but holds {len(subject.report.gpus):,}, because `--exclusive` takes all that a "
        "node has, as does a partition that hands out whole nodes. Leave out `--exclusive`, or use "
        f"{'a partition that shares its nodes' if subject.asked_gpus else 'nodes that have no GPUs'}."
    )
