"""The words and tables that the terminal and the HTML file share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobwarden.assess.record import Assessment, Estimate, GpuHours
from jobwarden.evaluator.replay.trace import Unknown
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_duration, format_percent, shown_time
from jobwarden.report.jobs import format_hours
from jobwarden.telemetry.exporters import EXPORTERS

ROWS = 10
REGRET = "Regret: jobs that would have been cancelled, and later went on to work."
_UNKNOWN: dict[str, str] = {
    Unknown.NO_SAMPLES: "with no data",
    Unknown.SHARED: "on a GPU that another job held or was labelled with too",
    Unknown.OTHER_GPUS: "with more or fewer GPUs in the data than were allocated",
    Unknown.SHIFTED: "on a node whose job labels are in doubt",
    Unknown.SUSPENDED: "that had been suspended",
    Unknown.UNTRUSTED: "with readings that cannot be trusted, such as those of MIG slices",
}


class TextTable(NamedTuple):
    title: str
    words: tuple[str, ...]  # the headings of the first columns
    numbers: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    hours: list[GpuHours]  # behind each row, if it is of hours


def estimate_text(estimate: Estimate, spell: Callable[[float], str] = "{:,.0f}".format) -> str:
    low, high = spell(estimate.low), spell(estimate.high)
    return low if low == high else f"{low} to {high}"


def title(found: Assessment) -> str:
    return f"GPU use on {printable(found.cluster, 60)}" if found.cluster else "GPU use"


def basis(found: Assessment) -> str:
    source = "Jobstats' summaries in sacct" if found.source == "sacct" else EXPORTERS[found.source].title
    source += " and sacct" if found.sacct and found.source != "sacct" else ""
    period = f"{shown_time(found.since):%d %b %Y %H:%M} to {shown_time(found.until):%d %b %Y %H:%M %Z}"
    return (
        f"{'Estimates from' if found.estimated else 'From'} {source}, {period}."
        f" Of {counted(found.total.jobs, 'job')} with GPUs, {found.measured_jobs:,} could be measured."
        f" The data covers {format_percent(found.coverage)} of the GPU-hours."
    )


def totals(found: Assessment) -> list[tuple[str, str, str]]:
    """Each figure's label, its hours, and its share of those allocated."""
    total = found.total
    parts = {"used": total.used_gpu_hours, "idle": total.idle_gpu_hours, "not measured": total.unmeasured_gpu_hours}
    rows = [("GPU-hours allocated", format_hours(total.gpu_hours), "")]
    for label, hours in parts.items():
        share = format_percent(hours / total.gpu_hours) if hours is not None and total.gpu_hours else ""
        rows.append((f"GPU-hours {label}", format_hours(hours), share))
    return rows


def group_tables(found: Assessment) -> list[TextTable]:
    tables = []
    for kind, groups in {"user": found.users, "account": found.accounts, "partition": found.partitions}.items():
        if any(group.name for group in groups):
            heading = f"Waste by {kind}" + (f": the top {ROWS} of {len(groups):,}" if len(groups) > ROWS else "")
            rows = [(_name(group.name), f"{group.jobs:,}", *_hours(group)) for group in groups[:ROWS]]
            tables.append(TextTable(heading, (kind.title(),), ("Jobs", *_HOURS), rows, groups[:ROWS]))
    return tables


def worst_table(found: Assessment) -> TextTable:
    jobs = found.worst_jobs[:ROWS]
    rows = [(_name(job.name), _name(job.user), str(job.gpus), *_hours(job)) for job in jobs]
    return TextTable("Worst jobs", ("Job", "User"), ("GPUs", *_HOURS), rows, list(jobs))


def policy_table(found: Assessment) -> TextTable:
    rows = [
        (
            each.name,
            estimate_text(each.warned),
            estimate_text(each.cancelled),
            estimate_text(each.gpu_hours_freed, format_hours),
            estimate_text(each.regret),
        )
        for each in found.policies
    ]
    numbers = "Warned", "Cancelled", "GPU-h freed", "Regret"
    return TextTable("What a policy would have done", ("Rule",), numbers, rows, [])


def all_notes(found: Assessment) -> list[str]:
    notes = list(found.notes)
    if found.unknown_jobs:
        causes = "; ".join(f"{counted(count, 'job')} {_UNKNOWN[cause]}" for cause, count in found.unknown_jobs.items())
        notes.append(f"Time that was not measured never counts as idle. It includes some or all of: {causes}.")
    judged = f" Jobs were judged every {format_duration(found.resolution)}." if found.resolution else ""
    notes.append(
        "The rules assume that no owner reacts to a warning, and leave out the hold that stops cancelling in an"
        f" outage. Hours freed, and regret, count up to the end of the period.{judged}"
    )
    return [printable(note, 2000) for note in notes]


_HOURS = "Allocated GPU-h", "Idle GPU-h", "Use"


def _hours(row: GpuHours) -> tuple[str, str, str]:
    measured = (row.used_gpu_hours or 0) + (row.idle_gpu_hours or 0)
    use = (row.used_gpu_hours or 0) / measured if measured else None
    return format_hours(row.gpu_hours), format_hours(row.idle_gpu_hours), format_percent(use)


def _name(name: str) -> str:
    return printable(name, 40) or "(unknown)"
