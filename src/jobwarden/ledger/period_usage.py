"""Sums what falls inside a period. It reads only the runs that touch the period, so other jobs do not slow it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from functools import cache
from typing import Any, Literal

from msgspec.structs import replace

from jobwarden.config.prices import Prices
from jobwarden.ledger.charges import UNKNOWN_MODEL, decode_models, decode_spread
from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader, decode_job
from jobwarden.ledger.schema import ENDS_A_RUN, IS_LONG, LONG_RUN, STILL_LIVE
from jobwarden.model.period import Period
from jobwarden.model.period_usage import EVERYTHING, UsageGrouping, UsageRow, add_up
from jobwarden.model.scope import Scope
from jobwarden.model.spread import Spread
from jobwarden.model.units import HOUR

Hours = Sequence[float | None]  # the values of _HOURS

_GROUPS = {"user": "user", "account": "account", "partition": "partition", "run": "CAST(runs.id AS TEXT)"}
_USED = "min(gpu_hours * gpu_utilization, gpu_hours - coalesce(wasted_gpu_hours, 0))"
_UNMEASURED = "CASE WHEN wasted_gpu_hours IS NULL THEN gpu_hours END"
_WASTED = "CASE WHEN gpu_hours > 0 THEN wasted_gpu_hours END"
_HOURS = ("gpu_hours", _USED, _WASTED, "cpu_hours", "wasted_cpu_hours", "energy_kwh", _UNMEASURED, "hung_gpu_hours")
_SHARE_OF_HOURS = (0, 1, 2, 0, 3, 0, 0, 4)  # the field of Shares that divides each; 4 is the share of the hang
_END = f"CASE ended WHEN {STILL_LIVE} THEN saved ELSE ended END"  # as far as the totals reach

_EVEN = Spread()
_CHARGED = "LEFT JOIN charges ON charges.run_id = id"
_INSIDE = "ended >= :since AND ended < :until AND started >= :since"
_CROSSING = (
    ("runs", "ended > :since AND ended < :until AND started < :since"),
    ("runs", f"ended >= :until AND ended < :until + {LONG_RUN} AND started < :until"),
    # Only a long run can begin before `until` and end this late.
    (
        f"(SELECT id AS long_id FROM runs WHERE {IS_LONG} AND ended >= :until + {LONG_RUN} AND started < :until)"
        " CROSS JOIN runs ON id = long_id",
        "1",
    ),
)


def usage_in(
    ledger: Reader,
    period: Period,
    by: UsageGrouping | Literal["run"] | None = None,
    *,
    scope: Scope | None = None,
    user: str | None = None,
    account: str | None = None,
    partition: str | None = None,
    prices: Prices | None = None,
    zone: tzinfo | None = None,
) -> list[UsageRow]:
    """A row for every day or month of `zone`, in order; or for each group that has runs, most waste first.

    With no grouping there is one row. By "run", a group is a run's id. It may raise TooManyPartsError.
    """
    query = _UsageQuery(ledger, *fitting(scope, {"user": user, "account": account, "partition": partition}), prices)
    with ledger.snapshot():  # or a run that ends between two queries would be in neither
        if by == "day" or by == "month":
            return [query.total(part, name) for name, part in period.split(by, zone).items()]
        if by is None:
            return [query.total(period, EVERYTHING)]
        return _worst_first(query.grouped(period, _GROUPS[by]))


def worst_runs(
    ledger: Reader, period: Period, limit: int, *, scope: Scope | None, user: str | None, account: str | None
) -> list[UsageRow]:
    """The first rows of `usage_in` by run, without making a row for every run."""
    condition, values = fitting(scope, {"user": user, "account": account})
    worst_inside = (
        f"SELECT id FROM runs WHERE {_INSIDE} AND {condition}"
        " ORDER BY coalesce(wasted_gpu_hours, 0) DESC, wasted_cpu_hours DESC, id LIMIT :limit"
    )
    condition += f" AND (NOT ({_INSIDE}) OR +id IN ({worst_inside}))"
    with ledger.snapshot():
        rows = _UsageQuery(ledger, condition, values | {"limit": limit}, None).grouped(period, _GROUPS["run"])
    return _worst_first([row for row in rows if row.jobs])[:limit]


def _worst_first(rows: list[UsageRow]) -> list[UsageRow]:
    return sorted(rows, key=lambda row: (-(row.wasted_gpu_hours or 0), -(row.wasted_cpu_hours or 0), row.group))


def first_recorded(ledger: Reader) -> float | None:
    """The start of the first run that the ledger still has."""
    row = ledger.db.execute("SELECT started FROM runs ORDER BY id LIMIT 1").fetchone()
    return row[0] if row else None


class _UsageQuery:
    def __init__(self, ledger: Reader, condition: str, values: dict[str, object], prices: Prices | None) -> None:
        self._db, self._condition, self._values, self._prices = ledger.db, condition, values, prices
        self._price_of = cache(prices.of_gpu) if prices else lambda model: None

    def total(self, period: Period, name: str) -> UsageRow:
        rows = self.grouped(period, "''")
        return replace(rows[0] if rows else self._empty(), group=name)

    def grouped(self, period: Period, group: str) -> list[UsageRow]:
        """`group` is SQL on the columns of `runs`."""
        values = self._values | {"since": period.since, "until": period.until}
        parts = defaultdict[str, list[UsageRow]](list)
        for name, models, jobs, *hours in (*self._inside(group, values), *self._crossing(group, period, values)):
            parts[name].append(self._row(jobs, hours, models))
        for name, row in self._freed(group, values):
            parts[name].append(row)
        totals = [add_up(rows, name) for name, rows in parts.items()]
        return [self._with_cost_of_nothing(row) for row in totals]

    def _inside(self, group: str, values: dict[str, object]) -> list[Any]:
        sums = ", ".join(f"sum({hours})" for hours in _HOURS)
        # The + keeps SQLite on the index of ends, and off the whole history.
        return self._db.execute(
            f"SELECT +{group}, gpu_models, count(*), {sums} FROM runs {_CHARGED}"
            f" WHERE {_INSIDE} AND {self._condition} GROUP BY 1, 2, gpu_hours = 0",
            values,
        ).fetchall()

    def _crossing(self, group: str, period: Period, values: dict[str, object]) -> list[Any]:
        """As `_inside`, for the part of each run that crosses an edge."""
        select = (
            f"SELECT {group}, gpu_models, gpu_hours = 0, started, {_END}, spread, since, until, {', '.join(_HOURS)}"
        )
        joined = f"{_CHARGED} LEFT JOIN hangs ON hangs.run_id = id"
        selects = (f"{select} FROM {runs} {joined} WHERE {when} AND {self._condition}" for runs, when in _CROSSING)
        sums: dict[tuple[str, str | None, int | None], list[Any]] = {}
        for name, models, no_gpus, started, ended, encoded, hung_since, hung_until, *hours in self._db.execute(
            " UNION ALL ".join(selects), values
        ):
            spread = decode_spread(encoded) if encoded else _EVEN
            hang = max(hung_since or started, started), min(hung_until or ended, ended)
            before, after = (
                (*spread.shares_by(edge, started, ended), _EVEN.shares_by(edge, *hang).held)
                for edge in (period.since, period.until)
            )
            found = sums.setdefault((name, models, no_gpus), [0, *[None] * len(_HOURS)])
            found[0] += 1
            for index, (value, share) in enumerate(zip(hours, _SHARE_OF_HOURS, strict=True), 1):
                if value is not None:
                    found[index] = (found[index] or 0.0) + value * (after[share] - before[share])
        return [(name, models, *found) for (name, models, _), found in sums.items()]

    def _freed(self, group: str, values: dict[str, object]) -> Iterator[tuple[str, UsageRow]]:
        """Freed hours count at the moment when the run was ended, and once for a run."""
        done = f"{ENDS_A_RUN} AND outcome = 'done'"
        ended = (
            f"SELECT run_id FROM actions AS this WHERE at >= :since AND at < :until AND {done}"
            f" AND NOT EXISTS (SELECT 1 FROM actions WHERE run_id = this.run_id AND id < this.id AND {done})"
        )
        for name, encoded, gpu_hours in self._db.execute(
            f"SELECT {group}, job, gpu_hours FROM ({ended}) CROSS JOIN runs ON id = run_id WHERE {self._condition}",
            values,
        ):
            job = decode_job(encoded)
            gpus: float = job.gpu_count
            if gpu_hours and job.elapsed and any(node.shared for node in job.nodes):
                gpus = min(gpus, gpu_hours * HOUR / job.elapsed)
            unknown = bool(gpus) and not job.time_limit
            freed = None if unknown else gpus * max((job.time_limit or 0) - job.elapsed, 0) / HOUR
            nothing = UsageRow(group="", cpu_hours=None, wasted_cpu_hours=None)
            yield name, replace(nothing, freed_gpu_hours=freed, cancelled=1, cancelled_without_limit=int(unknown))

    def _row(self, jobs: int, hours: Hours, models: str | None) -> UsageRow:
        gpu, used, wasted, cpu, wasted_cpu, energy, unmeasured, hung = hours
        if gpu == 0:
            used = wasted = hung = energy = 0.0
        row = UsageRow(
            group="",
            jobs=jobs,
            gpu_hours=gpu,
            used_gpu_hours=used,
            wasted_gpu_hours=wasted,
            cpu_hours=cpu,
            wasted_cpu_hours=wasted_cpu,
            energy_kwh=energy,
            unmeasured_gpu_hours=unmeasured or 0.0,
            hung_gpu_hours=hung,
        )
        return self._priced(row, models, self._prices) if self._prices else row

    def _priced(self, row: UsageRow, models: str | None, prices: Prices) -> UsageRow:
        costs, wasted_costs, unpriced = [], [], 0.0
        if prices.cpu_hour:
            costs += [prices.cpu_hour * row.cpu_hours] if row.cpu_hours is not None else []
            wasted_costs += [prices.cpu_hour * row.wasted_cpu_hours] if row.wasted_cpu_hours is not None else []
        shares = decode_models(models) if models else {UNKNOWN_MODEL: (1.0, 1.0)}
        for model, (held, wasted) in shares.items() if row.gpu_hours else ():
            if (price := self._price_of(model)) is None:
                unpriced += held * (row.gpu_hours or 0.0)
                continue
            costs.append(price * held * (row.gpu_hours or 0.0))
            wasted_costs += [price * wasted * row.wasted_gpu_hours] if row.wasted_gpu_hours is not None else []
        cost, wasted_cost = (sum(known) if known else None for known in (costs, wasted_costs))
        return replace(row, cost=cost, wasted_cost=wasted_cost, unpriced_gpu_hours=unpriced)

    def _with_cost_of_nothing(self, row: UsageRow) -> UsageRow:
        """A group that held nothing with a price costs zero, which is not unknown."""
        if not row.jobs:
            row = replace(row, cpu_hours=0.0, wasted_cpu_hours=0.0, hung_gpu_hours=0.0)
        if self._prices and row.gpu_hours == 0 and not (self._prices.cpu_hour and row.jobs):
            return replace(row, cost=0.0, wasted_cost=0.0, unpriced_gpu_hours=0.0)
        return row

    def _empty(self) -> UsageRow:
        return self._with_cost_of_nothing(UsageRow(group=""))
