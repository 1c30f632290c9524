"""`jobwarden hangs` and `jobwarden suspects` as text, and what their readers must know."""

from collections.abc import Sequence
from datetime import tzinfo

from rich.console import Console
from rich.segment import SegmentLines

from jobwarden.model.suspicions import HangRow, SuspectRow
from jobwarden.model.units import format_duration
from jobwarden.report.audit import table_time, with_details
from jobwarden.report.jobs import add_row, format_hours, new_table

HANGS_NOTE = (
    "These are guesses, and no job is cancelled for one. A server that waits for requests, a long checkpoint and very "
    "small kernels can look the same."
)
SUSPECTS_NOTE = (
    "These are suspicions, not proof. A small simulation that starts late, or an owner who comes back to run small "
    "tests, looks the same. Owners are not told, and nothing is done to these jobs."
)


def hangs_table(rows: Sequence[HangRow], console: Console, zone: tzinfo | None) -> SegmentLines:
    table = new_table(["Job", "User", "Status", "Since"], ["For", "Hung\nGPU-h"], ["Owner\nmailed"], gap=1)
    for row in rows:
        times = table_time(row.started, zone), format_duration(row.seconds), format_hours(row.hung_gpu_hours)
        add_row(table, row.jobid, row.user, row.status, *times, "yes" if row.mailed else "no")
    return with_details(table, [row.evidence for row in rows], console)


def suspects_table(rows: Sequence[SuspectRow], console: Console, zone: tzinfo | None) -> SegmentLines:
    table = new_table(["Job", "User", "Account", "Warned"], [])
    for row in rows:
        add_row(table, row.jobid, row.user, row.account or "-", table_time(row.at, zone))
    return with_details(table, [row.evidence for row in rows], console)
