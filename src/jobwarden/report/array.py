"""The roll-up of an array's tasks, and its form as 80-column text."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from rich.text import Text

from jobwarden.diagnosis.diagnose import KINDS
from jobwarden.model.finding import Finding
from jobwarden.model.job import Job
from jobwarden.model.report import Report
from jobwarden.model.text import counted
from jobwarden.model.units import format_duration, format_percent
from jobwarden.report.glyphs import cell, colour, page, prose
from jobwarden.report.lines import finding_lines, gauge, measures, owner, title, waste_lines
from jobwarden.report.table import outliers

MOST_TASKS = 8


class SharedFinding(NamedTuple):
    finding: Finding  # as worded for `jobid`, the first run that has it
    jobid: str
    runs: int


def render_array(reports: list[Report]) -> Text:
    """The tasks of one array: their mean use, those that stand out, and how many share each finding."""
    first = reports[0]
    facts = [
        title(f"Array {first.array or first.jobid}", first.name, array_size(reports), ""),
        *prose(owner(first)),
        *prose(array_outcome(reports)),
    ]
    gauges = [gauge(label, *array_mean(field, reports)) for label, field in measures(reports)]
    gauges += waste_lines(reports)
    return page(facts, gauges, _task_table(reports), _array_findings(reports))


def array_size(runs: Sequence[Report | Job]) -> str:
    tasks = len({each.jobid for each in runs})
    return counted(tasks, "task") + (f" in {len(runs):,} runs" if len(runs) > tasks else "")


def array_outcome(runs: Sequence[Report | Job]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in runs).most_common())
    times = [each.elapsed for each in runs]
    return f"{states}; median run {format_duration(median(times))}, longest {format_duration(max(times))}"


def array_mean(field: str, reports: list[Report]) -> tuple[float | None, str]:
    """The mean of one utilization, and its range or why it is unknown."""
    known = [(share, report.elapsed) for report in reports if (share := getattr(report, field)) is not None]
    if not known:
        return None, next((each.unknown[field] for each in reports if field in each.unknown), "no data")
    shares, weights = zip(*known, strict=True)
    low, high = format_percent(min(shares)), format_percent(max(shares))
    caption = "in each task" if low == high else f"tasks from {low} to {high}"
    caption += f"; {len(reports) - len(known):,} unknown" if len(known) < len(reports) else ""
    return fmean(shares, weights if any(weights) else None), caption


def shared_findings(reports: list[Report]) -> list[SharedFinding]:
    """Worst first."""
    found: dict[str, SharedFinding] = {}
    for report in reports:
        for finding in report.findings:
            seen = found.get(finding.id) or SharedFinding(finding, report.jobid, 0)
            found[finding.id] = seen._replace(runs=seen.runs + 1)
    order = {kind.id: place for place, kind in enumerate(KINDS)}
    return [found[id] for id in sorted(found, key=lambda id: order.get(id, -1))]


def _task_table(reports: list[Report]) -> list[Text]:
    gpus = any(report.gpus for report in reports)
    shown = outliers(reports, lambda report: report.gpu_utilization if gpus else report.cpu_utilization, MOST_TASKS)
    lines = [Text(f"{'Task':<16}{'State':<14}{'Ran':>7}{'CPU':>8}{'GPU' if gpus else '':>8}  Top finding", "dim")]
    for report in shown:
        shares = [report.cpu_utilization, report.gpu_utilization]
        cpu, gpu = (Text(f"{format_percent(share):>8}", colour(share)) for share in shares)
        start = Text.assemble(cell(report.jobid, 15), f" {report.state:<14}{format_duration(report.elapsed):>7}")
        top = report.findings[0].id if report.findings else ""
        lines.append(Text.assemble(start, cpu, gpu if report.gpus else " " * 8, "  ", top))
    if len(shown) < len(reports):
        lines.append(Text(f"Not shown: {len(reports) - len(shown):,} that stand out less.", "dim"))
    return lines


def _array_findings(reports: list[Report]) -> list[Text]:
    if not (found := shared_findings(reports)):
        return [Text("No findings.", "green")] if all(report.diagnosed for report in reports) else []
    lines = []
    for number, (finding, jobid, runs) in enumerate(found, 1):
        lines += finding_lines(number, finding, f"In {runs:,} of {len(reports):,}. {jobid}: {finding.evidence}")
    return lines
