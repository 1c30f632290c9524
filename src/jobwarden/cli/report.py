from collections.abc import Iterator

import click
from rich.console import Console
from rich.text import Text

from jobwarden.cli.client import EvaluatorClient, UnreachableError, job_id, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.report import Report
from jobwarden.report.array import render_array
from jobwarden.report.text import render_report


@click.command("report")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True, type=job_id)
@json_option
@click.option("--js1", is_flag=True, help="Print Jobstats' summary, one line a run.")
@server_option
def command(jobs: tuple[str, ...], as_json: bool, js1: bool, server: str | None) -> None:
    """Show a job's efficiency, timeline and advice, live or finished."""
    if as_json and js1:
        raise UsageError("give --json or --js1, not both")
    client, failures, console = EvaluatorClient(server), [], Console()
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


def _screens(job: str, reports: list[Report]) -> Iterator[Text]:
    if reports[0].array == job:
        yield render_array(reports)
        return
    requeued = {report.jobid for report in reports if report.run}
    for report in reports:
        heading = f"Run {report.run}, {'after a requeue' if report.run else 'which was requeued'}\n"
        yield Text.assemble((heading if report.jobid in requeued else "", "dim"), render_report(report))
