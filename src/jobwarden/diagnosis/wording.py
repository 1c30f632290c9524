"""Numbers and names as they read in a sentence."""

from jobwarden.model.report import NodeReport, Report


def amount(count: float) -> str:
    """A number of CPUs or threads, which may be a mean."""
    return f"{round(count, 2 if count < 1 else 1 if count < 100 else 0):,g}"


def of_cpus(count: float) -> str:
    return f"{amount(count)} CPU" + ("" if amount(count) == "1" else "s")


def where(report: Report, node: NodeReport) -> str:
    return f" on {node.node}" if len(report.nodes) > 1 else ""
