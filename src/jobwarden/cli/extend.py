"""`jobwarden extend`. Another cluster can have a job with the same id, so it first makes sure which job is meant."""

import os
import time

import click

from jobwarden.cli.client import EvaluatorClient, find_server, job_id, server_option
from jobwarden.config.loader import convert
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.job import Job
from jobwarden.model.report import Report
from jobwarden.model.requested_time import parse_time
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.model.text import printable
from jobwarden.model.units import LONGEST_DURATION, format_duration, format_time
from jobwarden.report.explain import Explanation
from jobwarden.report.extension import forecast, token_for, with_token
from jobwarden.schedulers.base import Scheduler
from jobwarden.schedulers.connect import connect
from jobwarden.system.users import caller_name, own_name

PATIENCE = 10  # seconds; a stuck evaluator must not keep the token from being written


@click.command("extend")
@click.argument("jobid", metavar="JOB", type=job_id)
@click.argument("duration")
@server_option
def command(jobid: str, duration: str, server: str | None) -> None:
    """Ask for more idle time for your job, such as 2h or 02:00:00."""
    seconds, client = _seconds(duration), EvaluatorClient(server, PATIENCE)
    explanation, doubt = _ask(client, jobid)
    scheduler = connect(convert({"kind": explanation and explanation.scheduler}, SchedulerConfig, "the evaluator"))
    _require_local_cluster(scheduler)
    job = scheduler.lookup(jobid)
    if job is None or not job.live:
        raise JobwardenError(f"{jobid} does not name one running job on this cluster (for an array, name a task)")
    if explanation and not _is_same_run(job, explanation, scheduler, client):
        if explanation.user != job.user or not _runs_inside(job):  # a requeued job's script may ask at once
            raise _another_job(job, explanation, scheduler)
        explanation = None
    elif not explanation and server and not _runs_inside(job) and client.url != find_server(None):
        raise JobwardenError(
            f"nothing was changed, since the evaluator did not confirm that it means this cluster's job {jobid}:"
            f" {doubt}. Try again in a minute, or add {token_for(seconds)} to the job's comment yourself"
        )
    judged = explanation if explanation and explanation.live and explanation.judged is not None else None
    lines = forecast(judged, job, seconds, time.time()) if judged else []
    by_another = own_name() != job.user
    scheduler.set_comment(job, with_token(job.comment, seconds, caller_name() if by_another else None))
    asked = f"{format_duration(seconds)} more" if seconds < LONGEST_DURATION else "all the time that is allowed"
    click.echo("\n".join([f"Asked for {asked} for job {job.jobid}.", *lines]))
    if not judged:
        click.echo(
            f"The request is in the job's comment, but the cap and the new deadline are not confirmed: {doubt}."
            f" Check with `jobwarden explain {job.jobid}`.",
            err=True,
        )


def _seconds(duration: str) -> float:
    try:
        return parse_time(duration)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _ask(client: EvaluatorClient, jobid: str) -> tuple[Explanation | None, str]:
    """The evaluator's explanation or None, and the reason to give if it confirms nothing."""
    try:
        return client.get("explain", {"job": jobid}, Explanation), "the evaluator has not judged this run yet"
    except JobwardenError as error:
        return None, printable(str(error), 500)


def _require_local_cluster(scheduler: Scheduler) -> None:
    """Raises if the environment points the owner's commands at another cluster, since ours act on the local one."""
    variable = SCHEDULERS[scheduler.kind].clusters_variable
    wanted = os.environ.get(variable, "")
    if wanted and not {"all", scheduler.cluster().lower()} & set(wanted.lower().split(",")):
        raise JobwardenError(
            f"nothing was changed: {variable} names {printable(wanted, 60)}, but this host belongs to the cluster"
            f" {scheduler.cluster()}. Run this on a login node of the job's cluster"
        )


def _is_same_run(job: Job, explanation: Explanation, scheduler: Scheduler, client: EvaluatorClient) -> bool:
    if (explanation.jobid, explanation.user, explanation.started) != (job.jobid, job.user, job.started):
        return False
    if explanation.cluster == scheduler.cluster():
        return True
    # `scheduler.cluster` may have given this cluster another name, so the nodes decide.
    nodes = {held.node for held in job.nodes}
    reports = client.get("report", {"job": job.jobid}, list[Report])
    return any(run.started == job.started and {row.node for row in run.nodes} == nodes for run in reports)


def _runs_inside(job: Job) -> bool:
    """True if this command runs inside that job, which settles which job is meant."""
    return any(os.environ.get(facts.job_variable) == job.raw_id for facts in SCHEDULERS.values())


def _another_job(job: Job, theirs: Explanation, scheduler: Scheduler) -> JobwardenError:
    return JobwardenError(
        f"nothing was changed: the evaluator's job {job.jobid} ({theirs.user}'s on {theirs.cluster}, started"
        f" {format_time(theirs.started)}) is not the one that this host sees ({job.user}'s on {scheduler.cluster()},"
        f" started {format_time(job.started)}). If the job has only just started, try again in a minute;"
        " otherwise run this on a login node of the evaluator's cluster"
    )
