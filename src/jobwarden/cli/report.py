import time
from collections.abc import Iterator

import click
from rich.console import Console
from rich.control import Control
from rich.text import Text

from jobwarden.cli.client import EvaluatorClient, UnreachableError, job_id, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.cli.watch import follow, own_job, wait_for_own_job
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.report import Report
from jobwarden.report.array import render_array
from jobwarden.report.text import render_report


@click.command("report")
@click.argument("jobs", metavar="[JOB]...", nargs=-1, type=job_id)
@click.option("--watch", is_flag=True, help="Follow one job until it ends.")
@json_option
@click.option("--js1", is_flag=True, help="Print Jobstats' summary, one line a run.")
@server_option
def command(jobs: tuple[str, ...], watch: bool, as_json: bool, js1: bool, server: str | None) -> None:
    """Show a job's efficiency, timeline and advice, live or finished.

    With no JOB, it shows the job that it runs in.
    """
    if as_json and js1:
        raise UsageError("give --json or --js1, not both")
    if watch and (js1 or len(jobs) > 1):
        raise UsageError("--watch follows one job, and does not go with --js1")
    client, failures, console = EvaluatorClient(server), [], Console()
    if not jobs:
        if not (own := own_job()):
            raise UsageError("give a job's id: this command does not run inside a job")
        jobs = (job_id(own),)
        if not wait_for_own_job(client, own):  # not an error, which would fail the job whose last line this is
            click.echo(f"Job {own} is not on record yet. `jobwarden report {own}` will show it later.", err=True)
            return
    if watch:
        _watch(client, jobs[0], console, as_json)
        return
    gap: list[str] = []
    for job in jobs:
        try:
            if js1:
                click.echo("\n".join(client.get("js1", {"job": job}, list[str])))
                continue
            reports = client.get("report", {"job": job}, list[Report])
        except UnreachableError:
            raise
        except JobwardenError as error:
            failures.append(str(error))  # the other jobs are still shown
            continue
        if as_json:
            for report in reports:
                print_json(report)
            continue
        for screen in _screens(job, reports):
            console.print(*gap, screen, sep="\n", soft_wrap=True)
            gap = [""]
    if failures:
        raise JobwardenError("; ".join(failures))


def _watch(client: EvaluatorClient, job: str, console: Console, as_json: bool) -> None:
    updates = follow(client, job)
    if console.is_terminal and not console.is_dumb_terminal and not as_json:
        _redraw(job, updates, console)
        return
    said, printed = None, None
    for update in updates:
        if isinstance(update, str):
            if update != said:
                click.echo(update, err=True)
        elif as_json:
            for report in update:
                print_json(report)
        elif (news := _news(update)) != printed:
            console.print(*([""] if printed else []), _joined(job, update), sep="\n", soft_wrap=True)
            printed = news
        said = update


def _news(reports: list[Report]) -> object:
    """What must change for a pipe to get the report again."""
    return [(report.state, [finding.id for finding in report.findings]) for report in reports]


def _redraw(job: str, updates: Iterator[list[Report] | str], console: Console) -> None:
    """Draws on the terminal's other screen, and leaves the last report behind however it ends."""
    shown = Text()
    try:
        with console.screen() as screen:
            for update in updates:
                if not isinstance(update, str):
                    shown = _joined(job, update)
                status = update if isinstance(update, str) else f"As of {time.strftime('%X')}. Ctrl-C stops watching."
                console.control(Control.home())
                screen.update(Text.assemble((status, "dim"), "\n\n", shown))
    finally:
        if shown:
            console.print(shown, soft_wrap=True)


def _joined(job: str, reports: list[Report]) -> Text:
    return Text("\n\n").join(_screens(job, reports))


def _screens(job: str, reports: list[Report]) -> Iterator[Text]:
    if reports[0].array == job:
        yield render_array(reports)
        return
    requeued = {report.jobid for report in reports if report.run}
    for report in reports:
        heading = f"Run {report.run}, {'after a requeue' if report.run else 'which was requeued'}\n"
        yield Text.assemble((heading if report.jobid in requeued else "", "dim"), render_report(report))
