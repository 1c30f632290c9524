"""What the recorder suspects of runs. Nothing is ever cancelled for these. Times are Unix seconds."""

from typing import Literal

from msgspec import Struct

from jobwarden.model.scope import Scope

HangStatus = Literal["ongoing", "ended", "recovered"]


class Hang(Struct, frozen=True, kw_only=True):
    """A run's latest likely hang."""

    status: HangStatus = "ongoing"
    since: float
    until: float  # when it was last seen
    elapsed: float  # the run time at `until`
    seconds: float  # for which it was seen, which leaves out suspensions and gaps in the readings
    gpu_seconds: float  # that time on the GPUs that read as busy; the idle ones count as waste
    evidence: str


class HangRow(Struct, frozen=True, kw_only=True):
    """The status is text, so that a client can list those of a later release."""

    jobid: str
    user: str
    account: str
    name: str
    status: str
    started: float  # of the hang
    seconds: float
    hung_gpu_hours: float
    mailed: bool
    evidence: str
    run_id: int


class HangListing(Struct, frozen=True, kw_only=True):
    rows: list[HangRow]  # the ongoing ones first, and then by their hours
    total: int  # rows that fit, shown or not
    since: float
    until: float
    scope: Scope | None = None  # what the caller may see, if not everything
    zone: str | None = None  # in which dates were read; None is the evaluator's host's


class SuspectRow(Struct, frozen=True, kw_only=True):
    """A run whose load may be made to dodge the policy. Only admins may see it."""

    jobid: str
    user: str
    account: str
    name: str
    at: float  # of the last warning that the evidence names
    evidence: str
    run_id: int
