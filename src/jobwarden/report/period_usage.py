"""`jobwarden usage` as a table, with what its figures leave out."""

from collections.abc import Iterator
from datetime import tzinfo

from rich.table import Table

from jobwarden.model.period_usage import UsageGrouping, UsageRow, UsageTable, add_up
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_time
from jobwarden.report.jobs import add_row, format_hours, new_table


def format_money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return "<0.01" if 0 < amount < 0.005 else f"{amount:,.2f}" if 0 < amount < 1000 else f"{amount:,.0f}"


def usage_rows_table(usage: UsageTable, by: UsageGrouping | None) -> Table:
    numbers = ["Held\nGPU-h", "Wasted\nGPU-h", "Freed\nGPU-h", "Held\nCPU-h", "Wasted\nCPU-h", "GPU\nkWh"]
    hung = any(row.hung_gpu_hours for row in usage.rows)
    numbers[2:2] = ["Hung\nGPU-h"] * hung
    if usage.currency is not None:
        currency = printable(usage.currency, 16)
        numbers += [f"Cost\n{currency}".strip(), f"Wasted\n{currency or 'cost'}"]
    table = new_table([by.title()] if by else [], numbers, gap=1 if by else 2)

    def add(name: str, row: UsageRow) -> None:
        gpu_hours = row.gpu_hours, row.wasted_gpu_hours, *[row.hung_gpu_hours] * hung, row.freed_gpu_hours
        hours = *gpu_hours, row.cpu_hours, row.wasted_cpu_hours
        money = () if usage.currency is None else (row.cost, row.wasted_cost)
        add_row(table, *[name] * bool(by), *map(format_hours, (*hours, row.energy_kwh)), *map(format_money, money))

    for row in usage.rows:
        add(row.group or "(none)", row)
    if len(usage.rows) > 1:
        table.add_section()
        add("Total", add_up(usage.rows))
    return table


def usage_notes(usage: UsageTable, zone: tzinfo | None) -> Iterator[str]:
    """What the figures leave out."""
    total = add_up(usage.rows)
    if usage.first_recorded is not None and usage.first_recorded > usage.since:
        yield f"The record begins on {format_time(usage.first_recorded, zone)}."
    if usage.upgrading:
        yield "The evaluator is still adding the energy and cost of jobs from before its upgrade: ask again later."
    if total.unmeasured_gpu_hours:
        yield f"{format_hours(total.unmeasured_gpu_hours)} GPU-hours were not measured, and count as no waste."
    if total.hung_gpu_hours:
        hung = format_hours(total.hung_gpu_hours)
        yield f"{hung} GPU-hours were likely hung. They read as busy, so they count as used and not as wasted."
    if total.unpriced_gpu_hours:
        unpriced = format_hours(total.unpriced_gpu_hours)
        yield f"The cost leaves out {unpriced} GPU-hours whose model is unknown or has no price."
    if total.cancelled_without_limit:
        yield f"Freed hours leave out {counted(total.cancelled_without_limit, 'job')} with no known time limit."
