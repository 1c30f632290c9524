import click

from jobwarden.cli.client import EvaluatorClient, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.report.status import ClusterStatus, render_status


@click.command("status")
@json_option
@server_option
def command(as_json: bool, server: str | None) -> None:
    """Show how much of the cluster can be enforced, and why the rest cannot."""
    status = EvaluatorClient(server).get("status", {}, ClusterStatus)
    if as_json:
        print_json(status)
    else:
        click.echo(render_status(status))
