"""The geometry of the bars of hours by day or by month. x and heights run from 0 to 100."""

from datetime import date
from math import ceil
from typing import NamedTuple

from jobwarden.model.period_usage import UsageRow
from jobwarden.report.axis import MOST_TICKS
from jobwarden.report.jobs import format_hours

_FILL = 0.8  # of a bar's slot

Stack = dict[str, float | None]  # hours by style; None is unknown


class Block(NamedTuple):
    style: str
    y: float
    height: float


class Bar(NamedTuple):
    x: float
    width: float
    blocks: list[Block]
    label: str


class BarChart(NamedTuple):
    title: str
    top: str
    bars: list[Bar]
    ticks: list[tuple[float, str]]


def usage_charts(rows: list[UsageRow]) -> list[BarChart]:
    """Of GPU-hours and those freed; or of CPU-hours, if no GPU was held."""
    if not any(row.gpu_hours for row in rows):
        cpus = [_split(row.cpu_hours, _used_cpu_hours(row), row.wasted_cpu_hours) for row in rows]
        return [_chart("CPU-hours held", rows, cpus)] if any(row.cpu_hours for row in rows) else []
    gpus = [_split(row.gpu_hours, row.used_gpu_hours, row.wasted_gpu_hours) for row in rows]
    charts = [_chart("GPU-hours held", rows, gpus)]
    if any(row.freed_gpu_hours for row in rows):
        charts.append(_chart("GPU-hours freed", rows, [{"freed": row.freed_gpu_hours} for row in rows]))
    return charts


def _used_cpu_hours(row: UsageRow) -> float | None:
    return None if row.cpu_hours is None or row.wasted_cpu_hours is None else row.cpu_hours - row.wasted_cpu_hours


def _split(held: float | None, used: float | None, wasted: float | None) -> Stack:
    rest = None if held is None else max(held - (used or 0.0) - (wasted or 0.0), 0.0)
    return {"used": used, "wasted": wasted, "unmeasured": rest}


def _chart(title: str, rows: list[UsageRow], stacks: list[Stack]) -> BarChart:
    top, slot = max(sum(filter(None, stack.values())) for stack in stacks) or 1.0, 100 / len(rows)
    bars = []
    for place, (row, stack) in enumerate(zip(rows, stacks, strict=True)):
        blocks, y = [], 100.0
        for style, hours in stack.items():
            y -= (height := 100 * (hours or 0.0) / top)
            blocks += [Block(style, round(y, 2), round(height, 2))] if height >= 0.05 else []
        figures = ", ".join(
            f"{style} unknown" if hours is None else f"{format_hours(hours)} {style}" for style, hours in stack.items()
        )
        x = slot * (place + (1 - _FILL) / 2)
        bars.append(Bar(round(x, 2), round(slot * _FILL, 2), blocks, f"{_label(row.group)}: {figures}"))
    every = ceil(len(rows) / MOST_TICKS)
    ticks = [(round(slot * (place + 0.5), 2), _label(row.group)) for place, row in enumerate(rows)]
    return BarChart(title, format_hours(top), bars, ticks[every // 2 :: every])


def _label(group: str) -> str:
    """`group` is such as 2027-01-31 or 2027-01."""
    if group.count("-") == 1:
        return f"{date.fromisoformat(f'{group}-01'):%b %Y}"
    day = date.fromisoformat(group)
    return f"{day.day} {day:%b}"
