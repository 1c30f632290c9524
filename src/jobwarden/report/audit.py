"""`jobwarden actions` as text."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from rich.console import Console
from rich.segment import Segment, SegmentLines
from rich.table import Table

from jobwarden.model.audit import ActionGroup, ActionGrouping, ActionRow
from jobwarden.report.explain import wrap
from jobwarden.report.jobs import add_row, new_table


def actions_table(rows: Sequence[ActionRow], console: Console, zone: tzinfo | None) -> SegmentLines:
    """Each action's rule and detail are on the lines under it."""
    table = new_table(["Time", "Kind", "Outcome", "Job", "User", "Actor"], [], gap=1)
    for row in rows:
        names = row.jobid or "-", row.user or "-", row.actor or "unknown"
        add_row(table, table_time(row.at, zone), row.kind, row.outcome, *names)
    return with_details(table, [": ".join(filter(None, (row.rule, row.detail))) for row in rows], console)


def with_details(table: Table, details: Sequence[str], console: Console) -> SegmentLines:
    """Puts each row's details on the lines under it."""
    drawn = console.render_lines(table, pad=False)
    lines = drawn[: -len(details)]
    for detail, line in zip(details, drawn[-len(details) :], strict=True):
        lines += [line, *([Segment(text)] for text in wrap(detail, "  "))]
    return SegmentLines(lines, new_lines=True)


def action_groups_table(rows: Sequence[ActionGroup], by: ActionGrouping, zone: tzinfo | None) -> Table:
    numbers = ["Jobs", "Warned", "Cancelled", "Extended", "Only\nobserved", "All\nactions"]
    table = new_table([by.title()], numbers, ["Last"], gap=1)
    for row in rows:
        counts = row.jobs, row.warnings, row.cancellations, row.extensions, row.rehearsed, row.actions
        add_row(table, row.group or "(none)", *(f"{count:,}" for count in counts), table_time(row.last, zone)[:10])
    return table


def table_time(at: float, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(at, zone).strftime("%Y-%m-%d %H:%M")
