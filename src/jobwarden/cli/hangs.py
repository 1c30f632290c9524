import click
from rich.console import Console

from jobwarden.cli import tables
from jobwarden.cli.client import EvaluatorClient, server_option
from jobwarden.cli.options import json_option
from jobwarden.model.suspicions import HangListing, HangRow
from jobwarden.report.explain import wrap
from jobwarden.report.suspicions import HANGS_NOTE, hangs_table


@click.command("hangs")
@tables.since_option
@tables.until_option
@click.option("--user", metavar="U", help="Only this user's jobs.")
@click.option("--account", metavar="A", help="Only this account's.")
@click.option("--ongoing", is_flag=True, help="Only those that look hung now.")
@json_option
@tables.csv_option
@server_option
def command(
    since: str | None,
    until: str | None,
    user: str | None,
    account: str | None,
    ongoing: bool,
    as_json: bool,
    in_csv: bool,
    server: str | None,
) -> None:
    """List the jobs that read as busy but are likely hung."""
    tables.require_one_of(json=as_json, csv=in_csv)
    query = {"user": user, "account": account, "since": since, "until": until, "ongoing": ongoing or None}
    listing = EvaluatorClient(server).get("hangs", query, HangListing)
    zone, console = tables.zone_named(listing.zone), Console(width=tables.WIDEST)
    when = tables.period_text(listing.since, listing.until, zone)
    if as_json or in_csv:
        tables.print_for_scripts(listing.rows, HangRow, zone, in_csv=in_csv)
    elif listing.rows:
        click.echo(f"Likely hangs {when}")
        console.print(hangs_table(listing.rows, console, zone))
        click.echo("\n".join(wrap(HANGS_NOTE)), err=True)
    else:
        click.echo(f"No {'ongoing' if ongoing else 'likely'} hang is known {when}.")
    tables.note_scope(listing.scope, user, account)
    if listing.total > len(listing.rows):
        click.echo(f"These are the first {len(listing.rows):,} of {listing.total:,}; see --since.", err=True)
