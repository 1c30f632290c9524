"""Asking the evaluator about a job again and again: until it is on record, or until it ends."""

import os
import re
import shutil
import time
from collections.abc import Iterator

import click

from jobwarden.cli.client import EvaluatorClient, NotOnRecordError
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.job import State
from jobwarden.model.report import Report
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.model.text import printable
from jobwarden.model.units import MINUTE
from jobwarden.system.commands import CommandError, run_command

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 15.0  # each question makes the evaluator ask the job's agents
LONGEST_SILENCE = 10 * MINUTE
FIRST_CYCLE_WITHIN = 90.0  # the job holds its resources while it waits

_NOT_ENDED = re.compile(rb"\b(?:PEND|CONF|RUN)")


def own_job() -> str | None:
    """The id of the job that this process runs in."""
    for facts in SCHEDULERS.values():
        if raw_id := os.environ.get(facts.job_variable):
            array, task = (os.environ.get(name) for name in facts.task_variables)
            # One task has the array's id as its own. Any other id is exact, unlike variables that sbatch passed on.
            return f"{array}_{task}" if task and array == raw_id else raw_id
    return None


def wait_for_own_job(client: EvaluatorClient, job: str) -> bool:
    """Waits for a cycle to see this run, and not an earlier one with its id. False if none did in time."""
    deadline, told = time.monotonic() + FIRST_CYCLE_WITHIN, False
    while True:
        try:
            if any(report.live for report in _reports(client, job)) or not _is_queued(job):
                return True
        except NotOnRecordError:
            pass
        if time.monotonic() >= deadline:
            return False
        if not told:
            click.echo(f"Waiting for the evaluator's next cycle to see job {job}.", err=True)
            told = True
        time.sleep(2 * FIRST_PAUSE)


def follow(client: EvaluatorClient, job: str) -> Iterator[list[Report] | str]:
    """The job's reports until it has ended, and in between, why there are none just now."""
    pause, answered = FIRST_PAUSE, None
    while True:
        try:
            reports = _reports(client, job)
        except NotOnRecordError:
            if _is_queued(job):
                answered = time.monotonic()
            elif answered is None or time.monotonic() - answered > FIRST_CYCLE_WITHIN:  # it may just have ended
                raise
            yield f"Waiting for job {job} to start, and for the evaluator to see it."
        except JobwardenError as error:
            if isinstance(error, UsageError) or answered is None or time.monotonic() - answered > LONGEST_SILENCE:
                raise
            yield f"Trying again: {printable(str(error), 500)}"
        else:
            answered = time.monotonic()
            yield reports
            last = reports[-1]
            more_may_come = last.array == job or last.state in (State.REQUEUED, State.ENDED)
            if not any(report.live for report in reports) and not (more_may_come and _is_queued(job)):
                return
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE)


def _reports(client: EvaluatorClient, job: str) -> list[Report]:
    return client.get("report", {"job": job}, list[Report])


def _is_queued(job: str) -> bool:
    """Whether this host's scheduler lists the job as pending or running. False if it cannot be asked."""
    facts = next((facts for facts in SCHEDULERS.values() if shutil.which(facts.command)), None)
    try:
        return bool(facts and _NOT_ENDED.search(run_command([*facts.state_command, job], timeout=30).stdout))
    except CommandError:
        return False
