"""The overview, and the page of a user or an account."""

import time
from math import inf
from typing import Any

from flask import render_template
from msgspec.structs import replace
from werkzeug.exceptions import NotFound

from jobwarden.ledger.audit import list_actions
from jobwarden.ledger.hangs import list_hangs
from jobwarden.ledger.names import NameKind, has_runs
from jobwarden.ledger.period_usage import worst_runs
from jobwarden.ledger.reader import Reader
from jobwarden.model.audit import ActionSelection
from jobwarden.model.period import Period
from jobwarden.model.period_usage import UsageGrouping, UsageRow, add_up
from jobwarden.model.text import printable
from jobwarden.model.units import DAY, shown_zone
from jobwarden.report.array import shared_findings
from jobwarden.report.period_usage import usage_notes
from jobwarden.report.status import build_status, status_facts
from jobwarden.report.usage_chart import usage_charts
from jobwarden.web.access import viewer
from jobwarden.web.filters import Filter, OverviewFilter, filter_asked_for
from jobwarden.web.live import live_now
from jobwarden.web.lookup import evaluator_status, report_of, usage_table

SHORT_LIST = 5
JOBS_EXAMINED = 20  # for findings; each takes a whole report
LONGEST_BY_DAY = 100 * DAY


def overview_page(ledger: Reader) -> str:
    wanted = filter_asked_for(OverviewFilter)
    wanted.user = wanted.account = None
    shared = _summary(ledger, wanted, ("user", "account"), SHORT_LIST)
    return render_template("overview.html", status_facts=status_facts(shared["status"]), **shared)


def name_page(ledger: Reader, kind: NameKind, name: str) -> str:
    if viewer().sees_all and not has_runs(ledger, kind, name):  # others are not told which names exist
        raise NotFound(f"no job of the {kind} {printable(name, 64)} is on record")
    wanted = replace(filter_asked_for(Filter), **{"user": None, "account": None, kind: name})
    shared = _summary(ledger, wanted, ("account" if kind == "user" else "user",), JOBS_EXAMINED)
    status = evaluator_status(ledger)
    reports = {record.id: report_of(record, status) for record, _ in shared["worst"]}
    findings = sorted(shared_findings(list(reports.values())), key=lambda found: -found.runs)[:SHORT_LIST]
    examples = {finding.id: run_id for run_id in reversed(reports) for finding in reports[run_id].findings}
    return render_template("name.html", kind=kind, name=name, findings=findings, examples=examples, **shared)


def _summary(ledger: Reader, wanted: Filter, groupings: tuple[UsageGrouping, ...], jobs: int) -> dict[str, Any]:
    """What the pages share. Of a run, only the part inside the period counts."""
    period, scope, names = wanted.period(), wanted.scope, {"user": wanted.user, "account": wanted.account}
    over_time = usage_table(ledger, period, _unit(period), scope, **names)
    groups: dict[str, list[UsageRow]] = {by: usage_table(ledger, period, by, scope, **names).rows for by in groupings}
    worst = worst_runs(ledger, period, jobs, scope=scope, **names)
    return {
        "wanted": wanted,
        "period": period,
        "short": SHORT_LIST,
        "status": build_status(evaluator_status(ledger), ledger.health(), time.time()),
        "live": live_now(ledger, wanted),
        "hangs": list_hangs(ledger, Period(0, inf), SHORT_LIST, 0, scope=scope, ongoing=True, **names),
        "total": add_up(groups[groupings[0]]),
        "currency": over_time.currency,
        "notes": list(usage_notes(over_time, shown_zone())),
        "unit": _unit(period),
        "bar_charts": usage_charts(over_time.rows),
        "groups": groups,
        "worst": [(record, row) for row in worst if (record := ledger.run(int(row.group)))],
        "actions": list_actions(ledger, ActionSelection(period=period, scope=scope, **names), SHORT_LIST),
    }


def _unit(period: Period) -> UsageGrouping:
    return "day" if period.until - period.since <= LONGEST_BY_DAY else "month"
