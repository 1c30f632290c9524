"""Finds the runs that a request names, among those that its viewer may see."""

import time
from collections.abc import Iterator
from itertools import islice

from flask import request
from msgspec.structs import replace
from werkzeug.exceptions import BadRequest, NotFound

from jobwarden.ledger.period_usage import first_recorded, usage_in
from jobwarden.ledger.queries import JobRuns, actions_on, find_jobs, find_runs
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import EvaluatorStatus, RunRecord
from jobwarden.ledger.unrecorded import is_owed
from jobwarden.model.action import Action
from jobwarden.model.listing import MOST_DIAGNOSED, JobRow
from jobwarden.model.metrics import Signal
from jobwarden.model.period import Period, TooManyPartsError
from jobwarden.model.period_usage import UsageGrouping, UsageTable
from jobwarden.model.readings import JudgedGpu, Mapping
from jobwarden.model.report import Report
from jobwarden.model.scope import Scope
from jobwarden.model.text import printable
from jobwarden.report.build import report_on
from jobwarden.report.explain import Explanation, build_explanation
from jobwarden.web.access import site, viewer

MOST_REFRESHED = 200  # runs of one request; the rest of a large array is as of its last checkpoint
MOST_EXPLAINED = 1000  # runs; a scrontab job keeps its id through every one
MOST_NAMESAKES = 10  # jobs that had the same id

_RULE_KEYS_THAT_NAME_PEOPLE = ("match", "exempt")


def runs_named(ledger: Reader, jobid: str) -> JobRuns:
    if runs := find_runs(ledger, jobid, None, viewer().scope):
        return runs
    raise no_such_job(jobid)


def jobs_named(ledger: Reader, jobid: str) -> list[JobRuns]:
    """Newest first."""
    return list(islice(find_jobs(ledger, jobid, None, viewer().scope), MOST_NAMESAKES))


def runs_of_one_job(ledger: Reader, jobid: str) -> list[RunRecord]:
    """Oldest first. The id of a whole array is refused."""
    runs = runs_named(ledger, jobid)
    newest = runs[-1][1]
    if any(job.jobid != newest.jobid for _, job in runs):
        kind = "an array: name one task" if newest.array else "a heterogeneous job: name one part"
        raise BadRequest(f"{jobid} is {kind}, such as {newest.jobid}")
    return [record for id, _ in runs[-MOST_EXPLAINED:] if (record := ledger.run(id))]


def up_to_date(ledger: Reader, run_ids: list[int]) -> Iterator[RunRecord]:
    """The runs, with the usage of those that are still being recorded fetched now."""
    owed = islice((id for id in reversed(run_ids) if is_owed(ledger, id)), MOST_REFRESHED)
    stored = [record for id in owed if (record := ledger.run(id))]
    fresh = {record.id: record for record in request.environ["jobwarden.refresh"](stored)}
    return filter(None, (fresh.get(id) or ledger.run(id) for id in run_ids))


def no_such_job(jobid: str) -> NotFound:
    """The same for another's job as for none, so that it gives nothing away."""
    whose = f" of {viewer().user}'s" if viewer().user else ""
    if viewer().accounts:
        whose += " or of their accounts"
    return NotFound(
        f"no job {printable(jobid, 64)}{whose} is on record: it may be pending, only just started, or too old"
    )


def evaluator_status(ledger: Reader) -> EvaluatorStatus:
    """Before the first cycle has ended, what the config says."""
    config = site().config
    return ledger.status() or EvaluatorStatus("", config.scheduler.kind or "", config.mode, config.interval, 0.0)


def report_of(record: RunRecord, status: EvaluatorStatus) -> Report:
    return report_on(record, status.cluster, status.scheduler, site().config.diagnosis)


def with_findings(ledger: Reader, rows: list[JobRow]) -> list[JobRow]:
    """Gives the first rows what only a whole report has."""
    status = evaluator_status(ledger)
    return [_with_report(ledger, row, status) for row in rows[:MOST_DIAGNOSED]] + rows[MOST_DIAGNOSED:]


def usage_table(
    ledger: Reader, period: Period, by: UsageGrouping | None, scope: Scope | None, **names: str | None
) -> UsageTable:
    """`names` are of a user, an account or a partition."""
    prices, email = site().config.prices, site().config.email
    try:
        rows = usage_in(ledger, period, by, scope=scope, prices=prices, zone=email.zone if email else None, **names)
    except TooManyPartsError as error:
        raise BadRequest(str(error)) from error
    return UsageTable(
        rows=rows,
        since=period.since,
        until=period.until,
        zone=email.time_zone if email else None,
        currency=prices.currency if prices else None,
        first_recorded=first_recorded(ledger),
        upgrading=ledger.has_uncharged_runs(),
        scope=scope,
    )


def explanation_of(ledger: Reader, runs: list[RunRecord]) -> Explanation:
    actions = [_as_shown(action) for action in actions_on(ledger, runs)]
    return build_explanation(runs[-1], actions, evaluator_status(ledger), time.time())


def judged_gpus(ledger: Reader, run: RunRecord) -> list[JudgedGpu]:
    frame = ledger.last_frame()
    readings = next((seen.readings for seen in frame.sightings if seen.run_id == run.id), []) if frame else []
    return [
        JudgedGpu(
            node=reading.node,
            gpu=gpu.gpu,
            proven=reading.mapping is Mapping.PROVEN,
            epoch=reading.epoch,
            clock=reading.clock,
            busy_seconds=gpu.values.get(Signal.GPU_BUSY),
            observed_seconds=gpu.values.get(Signal.GPU_OBSERVED),
        )
        for reading in readings
        for gpu in reading.gpus
    ]


def _with_report(ledger: Reader, row: JobRow, status: EvaluatorStatus) -> JobRow:
    if (record := ledger.run(row.run_id)) is None:
        return row
    report = report_of(record, status)
    return replace(
        row,
        memory_bytes=report.memory_bytes,
        memory_limit_bytes=report.memory_limit_bytes,
        memory_utilization=report.memory_utilization,
        finding=report.findings[0].id if report.findings else "" if report.diagnosed else None,
    )


def _as_shown(action: Action) -> Action:
    if viewer().sees_all or action.rule is None:
        return action
    return replace(action, rule={k: v for k, v in action.rule.items() if k not in _RULE_KEYS_THAT_NAME_PEOPLE})
