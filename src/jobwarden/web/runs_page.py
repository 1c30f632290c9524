"""The page of a whole job: an array's tasks, a heterogeneous job's parts, or every run of a requeued job."""

from collections import Counter
from math import ceil
from statistics import median

from flask import render_template, request

from jobwarden.ledger.queries import MOST_RUNS, JobRuns
from jobwarden.ledger.reader import Reader
from jobwarden.model.job import Job, State
from jobwarden.model.job_ids import split_job_id
from jobwarden.model.listing import MOST_DIAGNOSED
from jobwarden.model.report import Report
from jobwarden.report import array, lines
from jobwarden.web.lookup import evaluator_status, report_of, up_to_date
from jobwarden.web.rendering import Paging

_WENT_WRONG = (State.FAILED, State.OUT_OF_MEMORY, State.TIMEOUT, State.CANCELLED)


def runs_page(ledger: Reader, jobid: str, runs: JobRuns, namesakes: list[JobRuns]) -> str:
    status, jobs = evaluator_status(ledger), dict(runs)

    def reports_of(run_ids: list[int]) -> dict[int, Report]:
        return {record.id: report_of(record, status) for record in up_to_date(ledger, run_ids)}

    newest = runs[-1][1]
    is_array = newest.array == jobid
    sample = reports_of(list(jobs)[:: ceil(len(jobs) / MOST_DIAGNOSED)]) if is_array else {}
    order = sorted(jobs, key=lambda id: split_job_id(jobs[id].jobid)[1] or 0)
    odd_first = is_array and request.args.get("sort") != "task"
    if odd_first:
        order = _odd_first(order, jobs, sample)
    paging = Paging.asked_for(len(order))
    shown = order[paging.start : paging.end]
    reports = sample | reports_of([id for id in shown if id not in sample])
    return render_template(
        "runs.html",
        jobid=jobid,
        run_id=runs[-1][0],
        newest=newest,
        jobs=list(jobs.values()),
        cut_short=len(jobs) > MOST_RUNS,
        namesakes=namesakes,
        sample=list(sample.values()),
        rows=[(id, reports[id]) for id in shown if id in reports],
        requeued={jobid for jobid, count in Counter(job.jobid for job in jobs.values()).items() if count > 1},
        paging=paging,
        odd_first=odd_first,
        array=array,
        lines=lines,
    )


def _odd_first(order: list[int], jobs: dict[int, Job], reports: dict[int, Report]) -> list[int]:
    """Those that went wrong, the rarest ending first. Then those whose use is unknown or furthest from the median."""
    states, gpus = Counter(job.state for job in jobs.values()), any(report.gpus for report in reports.values())
    uses = {id: report.gpu_utilization if gpus else report.cpu_utilization for id, report in reports.items()}
    middle = median([use for use in uses.values() if use is not None] or [0])

    def rank(id: int) -> tuple[float, float]:
        use, state = uses.get(id, middle), jobs[id].state
        return states[state] if state in _WENT_WRONG else len(jobs), -1 if use is None else -round(abs(use - middle), 2)

    return sorted(order, key=rank)
