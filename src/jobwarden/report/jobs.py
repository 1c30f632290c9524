"""Many jobs as a table or as CSV."""

from collections.abc import Sequence
from typing import Any

import msgspec
from rich import box
from rich.console import Console, RenderableType
from rich.segment import Segment, SegmentLines
from rich.table import Table
from rich.text import Text

from jobwarden.model.job import State
from jobwarden.model.listing import GroupBy, GroupRow, JobRow
from jobwarden.model.report import Totals
from jobwarden.model.text import printable
from jobwarden.model.units import format_bytes, format_duration, format_percent
from jobwarden.report.export import csv_text
from jobwarden.report.glyphs import WIDTH

_SHORTEST_NAME, _LONGEST_NAME = 6, 24
# These follow the totals, so that no column of a released CSV moves.
_LATER_FIELDS = ("memory_bytes", "memory_limit_bytes", "memory_utilization", "finding", "warned", "cancelled")
_FIGURES = ("GPU\nuse", "Wasted\nGPU-h", "CPU\nuse", "Wasted\nCPU-h")


def format_hours(hours: float | None) -> str:
    if hours is None:
        return "unknown"
    return "<0.1" if 0 < hours < 0.05 else f"{hours:,.1f}" if 0 < hours < 100 else f"{hours:,.0f}"


def figures(row: Totals) -> list[str]:
    """GPU use and waste, then the CPUs'. A dash is for no GPUs, which is not the same as unknown."""
    gpu = [format_percent(row.gpu_utilization), format_hours(row.wasted_gpu_hours)]
    if row.gpu_hours == 0 and row.gpu_utilization is None:
        gpu = ["-", "-"]
    elif row.gpu_utilization is None:
        gpu = ["unknown", "unknown"]
    return [*gpu, format_percent(row.cpu_utilization), format_hours(row.wasted_cpu_hours)]


def jobs_table(rows: Sequence[JobRow], console: Console, width: int, *, with_user: bool) -> RenderableType:
    """Findings and actions are columns if they fit in `width`, and otherwise a line under their job."""
    names, numbers = ["Job", "User" if with_user else "Name", "State"], ["Time", *_FIGURES, "Peak\nmemory"]
    cells = [
        [
            f"{row.jobid} #{row.run}" if row.run else row.jobid,
            row.user if with_user else row.name,
            row.state.lower().replace("out_of_memory", "oom"),
            format_duration(row.elapsed),
            *figures(row),
            format_bytes(row.memory_bytes)
            if row.memory_utilization is None
            else format_percent(row.memory_utilization),
        ]
        for row in rows
    ]

    def table(room: int, *, wide: bool) -> Table:
        made = new_table(names, numbers, ["Finding", "Action"] if wide else [], gap=1)
        for row, (jobid, label, *rest) in zip(rows, cells, strict=True):
            more = [row.finding or "", _action(row)] if wide else []
            add_row(made, jobid, label if with_user else printable(label, room), *rest, *more)
        return made

    if console.measure(whole := table(_LONGEST_NAME, wide=True)).maximum <= width:
        return whole
    excess = console.measure(table(_LONGEST_NAME, wide=False)).maximum - WIDTH
    longest = min(max(len(label) for _, label, *_ in cells), _LONGEST_NAME)
    drawn = console.render_lines(table(max(longest - max(excess, 0), _SHORTEST_NAME), wide=False), pad=False)
    lines = drawn[: -len(rows)]
    for row, line in zip(rows, drawn[-len(rows) :], strict=True):
        remark = "; ".join(filter(None, (printable(row.finding or "", 32), _action(row))))
        lines += [line, [Segment(f"  {remark}")]] if remark else [line]
    return SegmentLines(lines, new_lines=True)


def _action(row: JobRow) -> str:
    if row.cancelled:
        return "cancelled by policy" if row.state == State.CANCELLED else "ended by policy"
    return "warned" if row.warned else ""


def groups_table(rows: Sequence[GroupRow], by: GroupBy) -> Table:
    table = new_table([by.title()], ["Jobs", "Not\nmeasured", "Held\nGPU-h", *_FIGURES])
    for row in rows:
        counts = f"{row.jobs:,}", f"{row.unmeasured_jobs:,}"
        add_row(table, row.group or "(none)", *counts, format_hours(row.gpu_hours), *figures(row))
    return table


def field_names(by: GroupBy | None) -> list[str]:
    """The CSV and JSON fields. The field `group` is renamed to the value of `by`."""
    totals, kind = Totals.__struct_fields__, GroupRow if by else JobRow
    last = [*totals, *(() if by else _LATER_FIELDS)]
    return [by if name == "group" and by else name for name in kind.__struct_fields__ if name not in last] + last


def as_record(row: JobRow | GroupRow, by: GroupBy | None) -> dict[str, Any]:
    values = msgspec.structs.asdict(row)
    return {name: values["group" if name == by else name] for name in field_names(by)}


def as_csv(rows: Sequence[JobRow | GroupRow], by: GroupBy | None) -> str:
    return csv_text(field_names(by), (as_record(row, by).values() for row in rows))


def new_table(names: list[str], numbers: list[str], remarks: Sequence[str] = (), gap: int = 2) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, gap - 1))
    for heading in names:
        table.add_column(heading, no_wrap=True)
    for heading in numbers:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    for heading in remarks:
        table.add_column(heading, no_wrap=True)
    return table


def add_row(table: Table, *cells: str) -> None:
    table.add_row(*(Text(printable(cell, 32)) for cell in cells))
