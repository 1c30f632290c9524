"""The JSON that the commands read."""

import time
from collections.abc import Iterator
from typing import Annotated, TypeVar

import msgspec
from flask import Blueprint, Response, request
from msgspec.structs import replace
from werkzeug.exceptions import BadRequest

from jobwarden.ledger.audit import group_actions, list_actions
from jobwarden.ledger.hangs import list_hangs
from jobwarden.ledger.queries import MOST_RUNS, earlier_namesakes, group_jobs, list_jobs
from jobwarden.ledger.reader import Reader, read_ledger
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Kind
from jobwarden.model.api import API_HEADER
from jobwarden.model.audit import ActionGrouping, ActionSelection
from jobwarden.model.errors import JobwardenError
from jobwarden.model.listing import MOST_ROWS, GroupBy, Selection
from jobwarden.model.period_usage import UsageGrouping
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.model.text import printable
from jobwarden.model.units import DAY
from jobwarden.report.js1 import js1
from jobwarden.report.status import build_status
from jobwarden.report.suggestion import MOST_SIZED, build_suggestion
from jobwarden.web.access import munge_user, site, viewer
from jobwarden.web.lookup import (
    evaluator_status,
    explanation_of,
    judged_gpus,
    report_of,
    runs_named,
    runs_of_one_job,
    up_to_date,
    usage_table,
    with_findings,
)
from jobwarden.web.periods import period_asked_for
from jobwarden.web.released import as_first_released
from jobwarden.web.sign_in import link_for

NAMESAKES_WITHIN = 90 * DAY

api = Blueprint("api", __name__, url_prefix="/api/v1")

Query = TypeVar("Query", bound=msgspec.Struct)


class JobQuery(msgspec.Struct, forbid_unknown_fields=True):
    job: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]


class JobsQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    name: str | None = None
    since: float | None = None
    running: bool = False
    group_by: GroupBy | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)] = 1000


class ActionsQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    account: str | None = None
    rule: str | None = None
    kind: str | None = None
    since: str | None = None
    until: str | None = None
    group_by: ActionGrouping | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)] = 1000
    offset: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0


class UsageQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    since: str | None = None
    until: str | None = None
    group_by: UsageGrouping | None = None


class HangsQuery(msgspec.Struct, forbid_unknown_fields=True):
    user: str | None = None
    account: str | None = None
    since: str | None = None
    until: str | None = None
    ongoing: bool = False


@api.get("/report")
def report() -> Response:
    with read_ledger(site().config.state_path) as ledger:
        status = evaluator_status(ledger)
        # Each is encoded at once, since a large array's reports would take many times the memory.
        return _json([msgspec.Raw(msgspec.json.encode(report_of(run, status))) for run in _runs_asked_for(ledger)])


@api.get("/js1")
def jobstats_summary() -> Response:
    with read_ledger(site().config.state_path) as ledger:
        return _json([js1(run.job, run.usage) for run in _runs_asked_for(ledger)])


@api.get("/explain")
def explain() -> Response:
    with read_ledger(site().config.state_path) as ledger:
        explanation = explanation_of(ledger, runs_of_one_job(ledger, _query(JobQuery).job))
    return _json(explanation if API_HEADER in request.headers else as_first_released(explanation))


@api.get("/gpus")
def gpus() -> Response:
    with read_ledger(site().config.state_path) as ledger:
        return _json(judged_gpus(ledger, runs_of_one_job(ledger, _query(JobQuery).job)[-1]))


@api.get("/suggest")
def suggest() -> Response:
    jobid = _query(JobQuery).job
    with read_ledger(site().config.state_path) as ledger:
        own = runs_named(ledger, jobid)
        newest_id, newest = own[-1]
        part = newest.jobid.partition("+")[2]  # the parts of a heterogeneous job share a name, and nothing else
        if any(job.jobid.partition("+")[2] != part for _, job in own):
            raise BadRequest(f"{jobid} is a heterogeneous job: name one part, such as {newest.jobid}")
        scope = viewer().scope
        earlier = earlier_namesakes(ledger, newest, NAMESAKES_WITHIN, MOST_SIZED, scope) if newest.name else []
        others = sorted({*earlier, *(id for id, _ in own)} - {newest_id})[1 - MOST_SIZED :]
        status = evaluator_status(ledger)
        if status.scheduler not in SCHEDULERS:
            raise JobwardenError("it has not finished a cycle yet")
        runs = up_to_date(ledger, [*others, newest_id])
        reports = [report_of(run, status) for run in runs if run.job.jobid.partition("+")[2] == part]
    reports.sort(key=lambda report: report.started)
    return _json(build_suggestion(newest, reports, site().config.diagnosis))


@api.get("/status")
def status() -> Response:
    with read_ledger(site().config.state_path) as ledger:
        found = build_status(evaluator_status(ledger), ledger.health(), time.time())
    if not viewer().sees_all:
        found = replace(found, excluded=[replace(each, examples=[], nodes=[]) for each in found.excluded])
    return _json(found)


@api.get("/jobs")
def jobs() -> Response:
    query = _query(JobsQuery)
    scope = viewer().scope_for(query.user, query.account)
    only_own = scope and (not scope.accounts or query.account not in (None, *scope.accounts))
    selection = Selection(
        since=time.time() - 7 * DAY if query.since is None else query.since,
        user=scope.user if scope and only_own else query.user,
        account=query.account,
        partition=query.partition,
        name=query.name,
        running=query.running,
        scope=scope,
    )
    with read_ledger(site().config.state_path) as ledger:
        if query.group_by:
            return _json(group_jobs(ledger, selection, query.group_by, query.limit))
        listing = list_jobs(ledger, selection, query.limit)
        return _json(replace(listing, rows=with_findings(ledger, listing.rows)))


@api.get("/actions")
def actions() -> Response:
    query, email = _query(ActionsQuery), site().config.email
    if query.kind is not None and query.kind not in list(Kind):
        raise BadRequest(f"{printable(query.kind, 40)!r} is not a kind of action: choose from {', '.join(Kind)}")
    selection = ActionSelection(
        period=period_asked_for(query.since, query.until, time.time(), email.zone if email else None),
        user=query.user,
        account=query.account,
        rule=query.rule,
        kind=query.kind,
        scope=viewer().scope_for(query.user, query.account),
    )
    zone = email.time_zone if email else None
    with read_ledger(site().config.state_path) as ledger:
        if query.group_by:
            return _json(
                replace(group_actions(ledger, selection, query.group_by, query.limit, query.offset), zone=zone)
            )
        return _json(replace(list_actions(ledger, selection, query.limit, query.offset), zone=zone))


@api.get("/usage")
def usage() -> Response:
    query, config = _query(UsageQuery), site().config
    zone, scope = config.email.zone if config.email else None, viewer().scope_for(query.user, query.account)
    period = period_asked_for(query.since, query.until, time.time(), zone, months=query.group_by == "month")
    names = {"user": query.user, "account": query.account, "partition": query.partition}
    with read_ledger(config.state_path) as ledger:
        return _json(usage_table(ledger, period, query.group_by, scope, **names))


@api.get("/hangs")
def hangs() -> Response:
    query, email = _query(HangsQuery), site().config.email
    period = period_asked_for(query.since, query.until, time.time(), email.zone if email else None)
    scope, names = viewer().scope_for(query.user, query.account), {"user": query.user, "account": query.account}
    with read_ledger(site().config.state_path) as ledger:
        listing = list_hangs(ledger, period, MOST_ROWS, 0, scope=scope, ongoing=query.ongoing, **names)
    return _json(replace(listing, zone=email.time_zone if email else None))


@api.get("/link")
def link() -> Response:
    return _json(link_for(site(), munge_user()))


def _runs_asked_for(ledger: Reader) -> Iterator[RunRecord]:
    jobid = _query(JobQuery).job
    runs = runs_named(ledger, jobid)
    if len(runs) > MOST_RUNS:
        raise BadRequest(f"{jobid} has over {MOST_RUNS:,} runs: name one task, or use `jobwarden jobs`")
    return up_to_date(ledger, [id for id, _ in runs])


def _query(kind: type[Query]) -> Query:
    try:
        return msgspec.convert(request.args.to_dict(), kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"bad query: {error}") from error


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), mimetype="application/json")
