"""The page of one run."""

from flask import render_template
from werkzeug.exceptions import NotFound

from jobwarden.ledger.queries import JobRuns
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import RunRecord
from jobwarden.model.text import printable
from jobwarden.report.charts import canvases, marks_of
from jobwarden.report.curves import RunCurves
from jobwarden.report.picture import Picture
from jobwarden.web.access import site, viewer
from jobwarden.web.alerts import alerts_of, as_it_stood, exemption_of, past_warning
from jobwarden.web.lookup import (
    evaluator_status,
    explanation_of,
    jobs_named,
    no_such_job,
    report_of,
    up_to_date,
)
from jobwarden.web.rendering import number_in_query
from jobwarden.web.runs_page import runs_page

NODES_A_PAGE = 16
MOST_OPEN_NODES = 4
MOST_OPEN_GPUS = 8
RUNS_NEARBY = 2  # on each side of the one shown


def job_page(ledger: Reader, jobid: str) -> str:
    """The run with the given id. Or else the newest job's newest run, or the list of its tasks."""
    if run_id := viewer().run_id or number_in_query("id"):
        return _run_page(ledger, jobid, run_id)
    member = number_in_query("runs")
    runs, namesakes = _split_off(jobs_named(ledger, jobid), member)
    if not runs:
        raise no_such_job(jobid)
    newest_id, newest = runs[-1]
    if member or newest.array == jobid or any(job.jobid != newest.jobid for _, job in runs):
        return runs_page(ledger, jobid, runs, namesakes)
    return _run_page(ledger, newest.jobid, newest_id)


def _run_page(ledger: Reader, jobid: str, run_id: int) -> str:
    record = _record(ledger, jobid, run_id)
    job, explanation = record.job, as_it_stood(explanation_of(ledger, [record]))
    report, curves = report_of(record, evaluator_status(ledger)), RunCurves(record)
    picture, marks = Picture(report, curves, site().config.diagnosis), marks_of(explanation.actions)
    runs, namesakes = ([], []) if viewer().run_id else _split_off(jobs_named(ledger, jobid), run_id)
    first = min(number_in_query("node") or 0, max(len(report.nodes) - 1, 0))
    nodes = report.nodes[first : first + NODES_A_PAGE]
    small = len(report.gpus) <= MOST_OPEN_GPUS and len(report.nodes) <= MOST_OPEN_NODES
    return render_template(
        "job.html",
        run_id=run_id,
        report=report,
        explanation=explanation,
        alerts=alerts_of(record, report, explanation, site().config.rules),
        exemption=exemption_of(explanation),
        past=past_warning(explanation),
        whole_job=job.array or (jobid.partition("+")[0] if "+" in jobid else None),
        run_count=len(runs),
        runs=_nearby(runs, run_id),
        namesakes=namesakes,
        suspensions=curves.clock.suspensions,
        marks=marks,
        canvases=canvases(curves, marks, job.started, job.elapsed),
        picture=picture,
        nodes=nodes,
        open_nodes=[each.node for each in nodes if small or each.node in picture.remarks][:MOST_OPEN_NODES],
        first_node=first,
        nodes_a_page=NODES_A_PAGE,
    )


def _record(ledger: Reader, jobid: str, run_id: int) -> RunRecord:
    record = ledger.run(run_id)
    if record is not None and record.job.jobid == jobid and viewer().sees(run_id, record.job):
        return next(up_to_date(ledger, [run_id]), record)
    if viewer().run_id:
        raise NotFound(f"the link is good, but job {printable(jobid, 64)} ended so long ago that its record is gone")
    raise no_such_job(jobid)


def _split_off(jobs: list[JobRuns], run_id: int | None) -> tuple[JobRuns, list[JobRuns]]:
    """The job that has this run, or else the newest, and the others."""
    found = next((runs for runs in jobs if not run_id or run_id in dict(runs)), [])
    return found, [runs for runs in jobs if runs is not found]


def _nearby(runs: JobRuns, run_id: int) -> JobRuns:
    here = next((place for place, (id, _) in enumerate(runs) if id == run_id), 0)
    return runs[max(here - RUNS_NEARBY, 0) : here + RUNS_NEARBY + 1]
