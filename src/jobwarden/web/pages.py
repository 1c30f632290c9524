"""The job page and the overview. Their links are relative, so they work under any path prefix."""

import time
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, render_template, request

from jobwarden.ledger.queries import find_runs, group_jobs, list_jobs, live_verdicts, recent_actions
from jobwarden.ledger.reader import Reader, read_ledger
from jobwarden.ledger.records import RunRecord
from jobwarden.model.job import Job
from jobwarden.model.listing import Selection
from jobwarden.model.text import counted, printable
from jobwarden.model.units import DAY, format_bytes, format_duration, format_percent, format_time
from jobwarden.report import charts, explain, jobs
from jobwarden.report.overview import count_idle_gpus, count_unjudged_jobs, idle_jobs, warned_jobs
from jobwarden.web.access import site, viewer
from jobwarden.web.links import job_path
from jobwarden.web.lookup import evaluator_status, explanation_of, no_such_job, report_of, runs_named, up_to_date

NODES_A_PAGE = 16
MOST_ROWS = 50
MOST_WASTERS = 10
MOST_SIBLINGS = 100

pages = Blueprint("pages", __name__)


@pages.app_context_processor
def _helpers() -> dict[str, Any]:
    return {
        "root": "../" * (request.path.count("/") - 1) or "./",
        "job_path": job_path,
        "counted": counted,
        "text": printable,
        "size": format_bytes,
        "duration": format_duration,
        "percent": format_percent,
        "when": format_time,
        "hours": jobs.format_hours,
        "figures": jobs.figures,
        "explain": explain,
        "charts": charts,
    }


@pages.get("/")
def overview() -> str:
    if wanted := request.args.get("job", "").strip():
        return job(wanted)
    scope, now = viewer().scope, time.time()
    week = Selection(since=now - 7 * DAY, scope=scope)
    gpu_rules = frozenset(rule.name for rule in site().config.rules if rule.metric == "gpu_utilization")
    with read_ledger(site().config.state_path) as ledger:
        status, live = evaluator_status(ledger), live_verdicts(ledger, None, scope)
        idle = idle_jobs(live, gpu_rules)
        return render_template(
            "overview.html",
            viewer=viewer(),
            status=status,
            notes=list(explain.status_notes(status, now)),
            running=len(live),
            idle=idle,
            idle_gpus=count_idle_gpus(idle) if gpu_rules else None,
            unjudged=count_unjudged_jobs(live, gpu_rules),
            warned=warned_jobs(live),
            wasters=group_jobs(ledger, week, "user", MOST_WASTERS),
            worst=list_jobs(ledger, week, MOST_WASTERS),
            actions=recent_actions(ledger, scope, MOST_ROWS + 1, _number("before")),
            most=MOST_ROWS,
        )


@pages.get("/job/<jobid>")
def job(jobid: str) -> str:
    with read_ledger(site().config.state_path) as ledger:
        record, status = _run_asked_for(ledger, jobid), evaluator_status(ledger)
        explanation = explanation_of(ledger, [record])
        siblings = _siblings(ledger, record)
    report = report_of(record, status)
    first = min((_number("node") or 0), max(len(report.nodes) - 1, 0))
    return render_template(
        "job.html",
        viewer=viewer(),
        run_id=record.id,
        report=report,
        explanation=explanation,
        siblings=siblings,
        most_siblings=MOST_SIBLINGS,
        axis=charts.time_axis(report, record, explanation.actions),
        nodes=report.nodes[first : first + NODES_A_PAGE],
        node_pages=[
            (start + 1, min(start + NODES_A_PAGE, len(report.nodes)), _same_page(node=start), start == first)
            for start in range(0, len(report.nodes), NODES_A_PAGE)
        ],
    )


def _run_asked_for(ledger: Reader, jobid: str) -> RunRecord:
    """The run with the given id, or else the job's newest."""
    run_id = viewer().run_id or _number("id")
    record = ledger.run(run_id or runs_named(ledger, jobid)[-1][0])
    if record is None or not viewer().sees(record.id, record.job) or (run_id and record.job.jobid != jobid):
        raise no_such_job(jobid)
    return next(up_to_date(ledger, [record.id]), record)


def _siblings(ledger: Reader, record: RunRecord) -> list[tuple[int, Job]]:
    """The job's runs, or its array's. None for a link, or once a newer job has taken the id."""
    if viewer().run_id is not None:
        return []
    runs = find_runs(ledger, record.job.array or record.job.jobid.partition("+")[0], record.job.user, viewer().scope)
    return runs if len(runs) > 1 and any(id == record.id for id, _ in runs) else []


def _number(name: str) -> int | None:
    number = request.args.get(name, type=int)
    return number if number is not None and 0 <= number < 2**62 else None


def _same_page(**changes: object) -> str:
    return "?" + urlencode({**request.args.to_dict(), **changes})
