"""Finds the runs that a request names, among those that its viewer may see."""

import time
from collections.abc import Iterator
from itertools import islice

from flask import request
from msgspec.structs import replace
from werkzeug.exceptions import BadRequest, NotFound

from jobwarden.ledger.queries import actions_on, find_runs
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import EvaluatorStatus, RunRecord
from jobwarden.ledger.unrecorded import is_owed
from jobwarden.model.action import Action
from jobwarden.model.job import Job
from jobwarden.model.report import Report
from jobwarden.model.text import printable
from jobwarden.report.build import report_on
from jobwarden.report.explain import Explanation, build_explanation
from jobwarden.web.access import site, viewer

MOST_REFRESHED = 200  # runs of one request; the rest of a large array is as of its last checkpoint
MOST_EXPLAINED = 1000  # runs; a scrontab job keeps its id through every one

_RULE_KEYS_THAT_NAME_PEOPLE = ("match", "exempt")


def runs_named(ledger: Reader, jobid: str) -> list[tuple[int, Job]]:
    if runs := find_runs(ledger, jobid, None, viewer().scope):
        return runs
    raise no_such_job(jobid)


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


def explanation_of(ledger: Reader, runs: list[RunRecord]) -> Explanation:
    actions = [_as_shown(action) for action in actions_on(ledger, runs)]
    return build_explanation(runs[-1], actions, evaluator_status(ledger), time.time())


def _as_shown(action: Action) -> Action:
    if viewer().sees_all or action.rule is None:
        return action
    return replace(action, rule={k: v for k, v in action.rule.items() if k not in _RULE_KEYS_THAT_NAME_PEOPLE})
