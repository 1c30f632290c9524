import time

import click

from jobwarden.cli.client import Client, job_id, server_option
from jobwarden.config.loader import convert
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.job import Job
from jobwarden.model.requested_time import parse_time
from jobwarden.model.text import printable
from jobwarden.model.units import format_duration
from jobwarden.report.explain import Explanation
from jobwarden.report.extension import forecast, with_token
from jobwarden.schedulers.connect import connect

PATIENCE = 10  # seconds; a stuck evaluator must not keep the token from being written


@click.command("extend")
@click.argument("jobid", metavar="JOB", type=job_id)
@click.argument("duration")
@server_option
def command(jobid: str, duration: str, server: str | None) -> None:
    """Ask for more idle time for your job, such as 2h or 02:00:00."""
    seconds = _seconds(duration)
    explanation, doubt = _ask(Client(server, PATIENCE), jobid)
    scheduler = connect(convert({"kind": explanation and explanation.scheduler}, SchedulerConfig, "the evaluator"))
    job = scheduler.lookup(jobid)
    if job is None or not job.live:
        raise JobwardenError(f"{jobid} does not name one running job (for an array, name a task)")
    judged = explanation if explanation and _is_judged(job, explanation) else None
    lines = forecast(judged, job, seconds, time.time()) if judged else []
    scheduler.set_comment(job, with_token(job.comment, seconds))
    click.echo("\n".join([f"Asked for {format_duration(seconds)} more for job {job.jobid}.", *lines]))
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


def _ask(client: Client, jobid: str) -> tuple[Explanation | None, str]:
    """The evaluator's view, and what to say if it is of no use."""
    try:
        return client.get("explain", {"job": jobid}, Explanation), "the evaluator has not judged this run yet"
    except JobwardenError as error:
        return None, printable(str(error), 500)


def _is_judged(job: Job, explanation: Explanation) -> bool:
    return explanation.live and explanation.judged is not None and explanation.started == job.started
