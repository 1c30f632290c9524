"""`jobwarden actions` as text."""

from collections.abc import Iterator, Sequence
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
        add_row(table, _minute(row.at, zone), row.kind, row.outcome, *names)
    drawn = console.render_lines(table, pad=False)
    lines = drawn[: -len(rows)]
    for row, line in zip(rows, drawn[-len(rows) :], strict=True):
        lines += [line, *([Segment(text)] for text in _details(row))]
    return SegmentLines(lines, new_lines=True)


def action_groups_table(rows: Sequence[ActionGroup], by: ActionGrouping, zone: tzinfo | None) -> Table:
    numbers = ["Jobs", "Warned", "Cancelled", "Extended", "Only\nobserved", "All\nactions"]
    table = new_table([by.title()], numbers, ["Last"], gap=1)
    for row in rows:
        counts = row.jobs, row.warnings, row.cancellations, row.extensions, row.rehearsed, row.actions
        add_row(table, row.group or "(none)", *(f"{count:,}" for count in counts), _minute(row.last, zone)[:10])
    return table


def _details(row: ActionRow) -> Iterator[str]:
    yield from wrap(": ".join(filter(None, (row.rule, row.detail))), "  ")


def _minute(at: float, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(at, zone).strftime("%Y-%m-%d %H:%M")
