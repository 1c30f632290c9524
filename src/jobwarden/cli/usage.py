from typing import get_args

import click
from rich.console import Console

from jobwarden.cli import tables
from jobwarden.cli.client import EvaluatorClient, server_option
from jobwarden.cli.options import json_option
from jobwarden.model.period_usage import UsageGrouping, UsageRow, UsageTable
from jobwarden.model.text import printable
from jobwarden.report.period_usage import usage_notes, usage_rows_table


@click.command("usage")
@tables.since_option
@tables.until_option
@click.option("--group-by", type=click.Choice(get_args(UsageGrouping)), help="Print a row for each.")
@click.option("--user", metavar="U", help="Only this user's jobs.")
@click.option("--account", metavar="A", help="Only this account's.")
@click.option("--partition", metavar="P", help="Only those in this partition or queue.")
@json_option
@tables.csv_option
@server_option
def command(
    since: str | None,
    until: str | None,
    group_by: UsageGrouping | None,
    user: str | None,
    account: str | None,
    partition: str | None,
    as_json: bool,
    in_csv: bool,
    server: str | None,
) -> None:
    """Sum the hours, waste, energy and money within a period.

    A job counts by the part of it that falls inside, so months add up to the year. With --group-by month, the default
    period is this month and the eleven before it.
    """
    tables.require_one_of(json=as_json, csv=in_csv)
    names = {"user": user, "account": account, "partition": partition}
    query = names | {"since": since, "until": until, "group_by": group_by}
    usage = EvaluatorClient(server).get("usage", query, UsageTable)
    zone = tables.zone_named(usage.zone)
    whose = "".join(f" of {key} {printable(name, 40)}" for key, name in names.items() if name is not None)
    when = tables.period_text(usage.since, usage.until, zone)
    if as_json or in_csv:
        tables.print_for_scripts(usage.rows, UsageRow, zone, in_csv=in_csv)
    elif usage.rows:
        click.echo(f"Usage{whose} {when}")
        Console(width=tables.WIDEST).print(usage_rows_table(usage, group_by))
    else:
        click.echo(f"No jobs{whose} {when}.")
    for note in usage_notes(usage, zone):
        click.echo(note, err=True)
    tables.note_scope(usage.scope, user, account)
