"""What a page's address asks for. An empty field of a form asks for nothing."""

import time
from typing import Literal, TypeVar

import msgspec
from flask import request
from werkzeug.exceptions import BadRequest

from jobwarden.model.action import Kind
from jobwarden.model.audit import ActionGrouping, ActionOrder
from jobwarden.model.job import State
from jobwarden.model.listing import JobOrder
from jobwarden.model.period import Period
from jobwarden.model.period_usage import UsageGrouping
from jobwarden.model.scope import Scope
from jobwarden.model.units import shown_zone
from jobwarden.web.access import viewer
from jobwarden.web.periods import period_asked_for


class Filter(msgspec.Struct, kw_only=True):
    user: str | None = None
    account: str | None = None
    since: str = "30d"
    until: str | None = None
    order: Literal["asc", "desc"] = "desc"
    format: Literal["csv"] | None = None

    @property
    def scope(self) -> Scope | None:
        return viewer().scope_for(self.user, self.account)

    def period(self) -> Period:
        return period_asked_for(self.since, self.until, time.time(), shown_zone())


class OverviewFilter(Filter, kw_only=True):
    since: str = "7d"


class JobsFilter(Filter, kw_only=True):
    since: str = "7d"
    partition: str | None = None
    name: str | None = None
    state: State | None = None
    sort: JobOrder = "wasted_gpu_hours"


class ActionsFilter(Filter, kw_only=True):
    rule: str | None = None
    kind: Kind | None = None
    group_by: ActionGrouping | None = None
    sort: ActionOrder = "at"


class UsageFilter(Filter, kw_only=True):
    partition: str | None = None
    group_by: UsageGrouping = "user"


class LiveFilter(Filter, kw_only=True):
    show: Literal["warned", "idle"] = "warned"


F = TypeVar("F", bound=Filter)


def filter_asked_for(kind: type[F]) -> F:
    given = {name: value.strip() for name, value in request.args.items() if value.strip()}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        field = str(error).rpartition("$.")[2].rstrip("`")
        raise BadRequest(f"the address gives `{field}` a value that this page does not know") from error
