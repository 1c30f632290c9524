import click

from jobwarden.cli.client import EvaluatorClient, job_id, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.report.explain import Explanation, render_explanation


@click.command("explain")
@click.argument("job", type=job_id)
@json_option
@server_option
def command(job: str, as_json: bool, server: str | None) -> None:
    """Show each rule's verdict on a job, and the actions taken."""
    explanation = EvaluatorClient(server).get("explain", {"job": job}, Explanation)
    if as_json:
        print_json(explanation)
    else:
        click.echo(render_explanation(explanation))
