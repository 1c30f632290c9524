"""Many jobs as a table or as CSV."""

import csv
import io
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from rich import box
from rich.table import Table
from rich.text import Text

from jobwarden.model.listing import GroupBy, GroupRow, JobRow
from jobwarden.model.report import Totals
from jobwarden.model.text import printable
from jobwarden.model.units import format_duration, format_percent

_ID_AND_NAME = 23  # what the other columns leave of 80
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


def jobs_table(rows: Sequence[JobRow], *, with_user: bool) -> Table:
    table = _table(["Job", "User" if with_user else "Name", "State"], ["Time", *_FIGURES])
    jobids = [f"{row.jobid} #{row.run}" if row.run else row.jobid for row in rows]
    room = max(_ID_AND_NAME - max(map(len, jobids), default=0), 8)
    for jobid, row in zip(jobids, rows, strict=True):
        label = row.user if with_user else printable(row.name, room)
        state = row.state.lower().replace("out_of_memory", "oom")
        _add(table, jobid, label, state, format_duration(row.elapsed), *figures(row))
    return table


def groups_table(rows: Sequence[GroupRow], by: GroupBy) -> Table:
    table = _table([by.title()], ["Jobs", "Not\nmeasured", "Held\nGPU-h", *_FIGURES])
    for row in rows:
        counts = f"{row.jobs:,}", f"{row.unmeasured_jobs:,}"
        _add(table, row.group or "(none)", *counts, format_hours(row.gpu_hours), *figures(row))
    return table


def field_names(by: GroupBy | None) -> list[str]:
    """The CSV and JSON fields, with the totals last. The field `group` is renamed to the value of `by`."""
    totals, kind = Totals.__struct_fields__, GroupRow if by else JobRow
    return [by if name == "group" and by else name for name in kind.__struct_fields__ if name not in totals] + [*totals]


def as_record(row: JobRow | GroupRow, by: GroupBy | None) -> dict[str, Any]:
    values = msgspec.structs.asdict(row)
    return {name: values["group" if name == by else name] for name in field_names(by)}


def as_csv(rows: Sequence[JobRow | GroupRow], by: GroupBy | None) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field_names(by))
    writer.writerows([_cell(name, value) for name, value in as_record(row, by).items()] for row in rows)
    return text.getvalue()


def _cell(name: str, value: Any) -> object:
    if name == "started":
        return datetime.fromtimestamp(value).astimezone().isoformat(timespec="seconds")
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = printable(value, 1000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it


def _table(names: list[str], numbers: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in names:
        table.add_column(heading, no_wrap=True)
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _add(table: Table, *cells: str) -> None:
    table.add_row(*(Text(printable(cell, 32)) for cell in cells))
