"""Actions across jobs, as `jobwarden actions` lists them."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from jobwarden.model.period import Period
from jobwarden.model.scope import Scope

ActionGrouping = Literal["user", "account", "rule"]
ActionOrder = Literal["at", "kind", "user", "rule"]


class ActionSelection(Struct, frozen=True, kw_only=True):
    """Actions that fit every field given."""

    period: Period
    user: str | None = None
    account: str | None = None
    rule: str | None = None
    kind: str | None = None
    scope: Scope | None = None


class ActionRow(Struct, frozen=True, kw_only=True):
    """The kind and the outcome are text, so that a client can list those of a later release."""

    at: float
    kind: str
    outcome: str
    jobid: str | None
    user: str | None
    account: str | None
    rule: str | None
    actor: str | None  # None if it was not recorded
    detail: str
    id: int
    run_id: int | None


class ActionGroup(Struct, frozen=True, kw_only=True):
    group: str
    jobs: int  # runs with any action
    actions: int  # of any kind and outcome
    warnings: int  # these three count what was carried out
    cancellations: int  # runs that jobwarden ended in any way
    extensions: int
    rehearsed: int  # what rules that only observe would have done
    last: float


AuditRow = TypeVar("AuditRow", ActionRow, ActionGroup)


class ActionListing(Struct, Generic[AuditRow], frozen=True):
    rows: list[AuditRow]  # the newest actions first, or the groups with most cancellations and then warnings
    total: int  # rows that fit, shown or not
    since: float
    until: float
    scope: Scope | None = None  # what the caller may see, if not everything
    zone: str | None = None  # in which dates were read; None is the evaluator's host's
