"""Numbers and names as they read in a sentence."""

from jobwarden.diagnosis.subject import Subject
from jobwarden.model.report import GpuReport, NodeReport, Report
from jobwarden.model.text import counted, listed


def amount(count: float) -> str:
    """A number of CPUs or threads, which may be a mean."""
    return f"{round(count, 2 if count < 1 else 1 if count < 100 else 0):,g}"


def of_cpus(count: float) -> str:
    return f"{amount(count)} CPU" + ("" if amount(count) == "1" else "s")


def where(report: Report, node: NodeReport) -> str:
    return f" on {node.node}" if len(report.nodes) > 1 else ""


def the_gpus(gpus: list[GpuReport]) -> str:
    return "GPU" if len(gpus) == 1 else f"{len(gpus):,} GPUs"


def named_gpus(gpus: list[GpuReport]) -> str:
    return ("GPU " if len(gpus) == 1 else "GPUs ") + listed([gpu.index for gpu in gpus], most=8)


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
