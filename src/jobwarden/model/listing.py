"""Many runs, as `jobwarden jobs` lists them."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from jobwarden.model.job import State
from jobwarden.model.report import Totals
from jobwarden.model.scope import Scope

GroupBy = Literal["user", "account", "partition"]
GROUPINGS: tuple[GroupBy, ...] = ("user", "account", "partition")
JobOrder = Literal[
    "wasted_gpu_hours",
    "wasted_cpu_hours",
    "gpu_hours",
    "cpu_hours",
    "gpu_utilization",
    "cpu_utilization",
    "started",
    "user",
    "account",
    "partition",
    "state",
]
MOST_ROWS = 100_000
MOST_DIAGNOSED = 2000  # rows; each takes a whole report, made in the process that also enforces


class Selection(Struct, frozen=True, kw_only=True):
    """Runs that fit every field given."""

    since: float  # selects the runs that were running at or after this time
    until: float | None = None  # and that started before this one
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    state: State | None = None
    running: bool = False
    scope: Scope | None = None


class JobRow(Totals, frozen=True, kw_only=True):
    cluster: str
    jobid: str
    run: int
    user: str
    account: str
    partition: str
    name: str
    state: State
    started: float
    elapsed: float
    run_id: int  # the ledger's, which is not reused as job ids are
    # The rest are None from an evaluator of an earlier release, and the last four after MOST_DIAGNOSED rows.
    warned: bool | None = None
    cancelled: bool | None = None  # ended by jobwarden, in any way
    memory_bytes: float | None = None
    memory_limit_bytes: float | None = None
    memory_utilization: float | None = None
    finding: str | None = None  # the id of the worst; empty if there is none


class GroupRow(Totals, frozen=True, kw_only=True):
    """Sums of what is known. Utilization is weighted by the hours held."""

    group: str
    jobs: int
    unmeasured_jobs: int  # whose waste is unknown, and so is missing from the sums


Row = TypeVar("Row", JobRow, GroupRow)


class Listing(Struct, Generic[Row], frozen=True):
    rows: list[Row]  # most wasted GPU-hours first
    total: int  # rows that fit, shown or not
    user: str | None = None  # whose jobs these are, if not everyone's
    scope: Scope | None = None  # what the caller may see, if not everything
