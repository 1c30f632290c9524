"""What was held, wasted and freed within a period, as `jobwarden usage` lists it."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from jobwarden.model.scope import Scope

UsageGrouping = Literal["user", "account", "partition", "month", "day"]
EVERYTHING = "all"  # the one group, if there is no grouping


class UsageRow(Struct, frozen=True, kw_only=True):
    """Each figure is the sum of what is known, and None if nothing is."""

    group: str
    jobs: int = 0  # runs; one that crosses a period's edge counts on both sides
    gpu_hours: float | None = 0.0
    used_gpu_hours: float | None = 0.0
    wasted_gpu_hours: float | None = 0.0
    freed_gpu_hours: float | None = 0.0  # what the runs that jobwarden ended had left of their time limits
    cpu_hours: float | None = 0.0
    wasted_cpu_hours: float | None = 0.0
    energy_kwh: float | None = 0.0  # of the GPUs
    cost: float | None = None  # None also without prices
    wasted_cost: float | None = None
    cancelled: int = 0  # runs that jobwarden ended
    cancelled_without_limit: int = 0  # those of them that `freed_gpu_hours` leaves out
    unmeasured_gpu_hours: float = 0.0  # of runs whose waste is unknown
    unpriced_gpu_hours: float | None = None  # on GPUs that have no price, which `cost` leaves out
    hung_gpu_hours: float | None = None  # in likely hangs; they read as busy, and so are part of `used_gpu_hours`


class UsageTable(Struct, frozen=True, kw_only=True):
    rows: list[UsageRow]  # days and months in order; otherwise most wasted GPU-hours first
    since: float
    until: float
    zone: str | None = None  # of dates, days and months; None is the evaluator's host's
    currency: str | None = None  # None without prices
    first_recorded: float | None = None  # the start of the ledger's first run
    upgrading: bool = False  # some runs that an earlier release recorded still lack their energy and GPU models
    scope: Scope | None = None  # what the caller may see, if not everything


def add_up(rows: Sequence[UsageRow], group: str = EVERYTHING) -> UsageRow:
    if not rows:
        return UsageRow(group=group, hung_gpu_hours=0.0)
    # Runs without GPUs waste none, which must not make a sum of unknowns read as zero.
    with_gpus = [row for row in rows if row.gpu_hours != 0] or rows
    of_gpus = ("gpu_hours", "used_gpu_hours", "wasted_gpu_hours", "hung_gpu_hours", "energy_kwh")
    counted = dict.fromkeys(of_gpus, with_gpus)
    counted["freed_gpu_hours"] = [row for row in rows if row.cancelled] or rows
    sums = {}
    for name in UsageRow.__struct_fields__[1:]:
        known = [value for row in counted.get(name, rows) if (value := getattr(row, name)) is not None]
        sums[name] = sum(known) if known else None
    return UsageRow(group=group, **sums)  # type: ignore[arg-type]
