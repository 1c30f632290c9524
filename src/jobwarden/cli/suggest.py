import click

from jobwarden.cli.client import EvaluatorClient, job_id, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.report.suggestion import Suggestion, render_suggestion


@click.command("suggest")
@click.argument("job", type=job_id)
@json_option
@server_option
def command(job: str, as_json: bool, server: str | None) -> None:
    """Print directives for a job's next run, to paste into its script.

    They cover this job and its owner's earlier runs of the same name.
    """
    suggestion = EvaluatorClient(server).get("suggest", {"job": job}, Suggestion)
    if as_json:
        print_json(suggestion)
    else:
        click.echo(render_suggestion(suggestion))
