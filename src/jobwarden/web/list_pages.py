"""The full lists. Their state is in the address."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

from flask import Response, render_template
from msgspec import Struct
from msgspec.structs import astuple
from werkzeug.exceptions import BadRequest, Forbidden

from jobwarden.ledger.audit import group_actions, list_actions
from jobwarden.ledger.hangs import list_hangs
from jobwarden.ledger.queries import list_jobs
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.suspects import list_suspects
from jobwarden.model.action import Kind
from jobwarden.model.audit import ActionGroup, ActionGrouping, ActionListing, ActionRow, ActionSelection
from jobwarden.model.job import State
from jobwarden.model.listing import MOST_ROWS, Selection
from jobwarden.model.period_usage import UsageGrouping, UsageRow, add_up
from jobwarden.model.suspicions import HangRow, SuspectRow
from jobwarden.model.units import shown_zone
from jobwarden.report.export import csv_text
from jobwarden.report.jobs import as_csv
from jobwarden.report.period_usage import usage_notes
from jobwarden.report.suspicions import HANGS_NOTE, SUSPECTS_NOTE
from jobwarden.web.access import is_admin
from jobwarden.web.filters import ActionsFilter, Filter, JobsFilter, LiveFilter, UsageFilter, filter_asked_for
from jobwarden.web.live import live_now
from jobwarden.web.lookup import usage_table, with_findings
from jobwarden.web.rendering import ROWS_A_PAGE, Paging


def jobs_page(ledger: Reader) -> str | Response:
    wanted = filter_asked_for(JobsFilter)
    period = wanted.period()
    selection = Selection(
        since=period.since,
        until=period.until,
        user=wanted.user,
        account=wanted.account,
        partition=wanted.partition,
        name=wanted.name,
        state=wanted.state,
        scope=wanted.scope,
    )
    paging = Paging.asked_for(list_jobs(ledger, selection, 0).total)
    limit, start = _rows_to_read(paging, wanted.format)
    listing = list_jobs(ledger, selection, limit, start, order=wanted.sort, ascending=wanted.order == "asc")
    rows = with_findings(ledger, listing.rows)
    if wanted.format:
        return _download("jobs", as_csv(rows, None))
    return render_template("jobs.html", wanted=wanted, period=period, rows=rows, paging=paging, states=State)


def actions_page(ledger: Reader) -> str | Response:
    wanted = filter_asked_for(ActionsFilter)
    period = wanted.period()
    selection = ActionSelection(
        period=period, user=wanted.user, account=wanted.account, rule=wanted.rule, kind=wanted.kind, scope=wanted.scope
    )

    def listing(limit: int, start: int) -> ActionListing[ActionGroup] | ActionListing[ActionRow]:
        if wanted.group_by:
            return group_actions(ledger, selection, wanted.group_by, limit, start)
        return list_actions(ledger, selection, limit, start, order=wanted.sort, ascending=wanted.order == "asc")

    paging = Paging.asked_for(listing(0, 0).total)
    rows = listing(*_rows_to_read(paging, wanted.format)).rows
    if wanted.format:
        return _download("actions", _csv(rows, ActionGroup if wanted.group_by else ActionRow))
    choices = {"kinds": Kind, "groupings": get_args(ActionGrouping)}
    return render_template("actions.html", wanted=wanted, period=period, rows=rows, paging=paging, **choices)


def usage_page(ledger: Reader) -> str | Response:
    wanted = filter_asked_for(UsageFilter)
    period, names = wanted.period(), {"user": wanted.user, "account": wanted.account, "partition": wanted.partition}
    usage = usage_table(ledger, period, wanted.group_by, wanted.scope, **names)
    if wanted.format:
        return _download("usage", _csv(usage.rows, UsageRow))
    paging = Paging.asked_for(len(usage.rows))
    return render_template(
        "usage.html",
        wanted=wanted,
        period=period,
        rows=usage.rows[paging.start : paging.end],
        total=add_up(usage.rows),
        currency=usage.currency,
        notes=usage_notes(usage, shown_zone()),
        paging=paging,
        groupings=get_args(UsageGrouping),
    )


def hangs_page(ledger: Reader) -> str | Response:
    wanted = filter_asked_for(Filter)
    period = wanted.period()
    listing = partial(list_hangs, ledger, period, scope=wanted.scope, user=wanted.user, account=wanted.account)
    paging = Paging.asked_for(listing(0).total)
    rows = listing(*_rows_to_read(paging, wanted.format)).rows
    if wanted.format:
        return _download("hangs", _csv(rows, HangRow))
    return render_template("hangs.html", wanted=wanted, period=period, rows=rows, paging=paging, note=HANGS_NOTE)


def suspects_page(ledger: Reader) -> str | Response:
    if not is_admin():
        raise Forbidden("only admins see this page, and only under `visibility: owner`")
    wanted = filter_asked_for(Filter)
    period = wanted.period()
    rows = list_suspects(ledger, period, user=wanted.user, account=wanted.account)
    if wanted.format:
        return _download("suspects", _csv(rows, SuspectRow))
    paging = Paging.asked_for(len(rows))
    rows = rows[paging.start : paging.end]
    return render_template("suspects.html", wanted=wanted, period=period, rows=rows, paging=paging, note=SUSPECTS_NOTE)


def live_page(ledger: Reader) -> str:
    wanted = filter_asked_for(LiveFilter)
    live = live_now(ledger, wanted)
    rows = live.warned if wanted.show == "warned" else live.idle
    paging = Paging.asked_for(len(rows))
    return render_template("live.html", wanted=wanted, rows=rows[paging.start : paging.end], paging=paging)


def _rows_to_read(paging: Paging, download: str | None) -> tuple[int, int]:
    """How many, and from which on. A file that was cut short would pass for whole."""
    if download and paging.total > MOST_ROWS:
        raise BadRequest(f"{paging.total:,} rows fit, and a download holds {MOST_ROWS:,}: choose a shorter period")
    return (MOST_ROWS, 0) if download else (ROWS_A_PAGE, paging.start)


def _csv(rows: Sequence[Struct], kind: type[Struct]) -> str:
    return csv_text(kind.__struct_fields__, map(astuple, rows))


def _download(name: str, text: str) -> Response:
    return Response(text, mimetype="text/csv", headers={"Content-Disposition": f"attachment; filename={name}.csv"})
