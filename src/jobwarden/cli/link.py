import click

from jobwarden.cli.client import EvaluatorClient, server_option
from jobwarden.model.text import printable
from jobwarden.model.units import format_time
from jobwarden.web.links import SignInLink


@click.command("link")
@server_option
def command(server: str | None) -> None:
    """Print a link that opens the web pages as you, for an hour."""
    link = EvaluatorClient(server).get("link", {}, SignInLink)
    click.echo(printable(link.url, 2000))
    if link.user and link.expires:
        until = format_time(link.expires)
        click.echo(f"Until {until}, anyone who has this link sees what {printable(link.user)} may see.", err=True)
