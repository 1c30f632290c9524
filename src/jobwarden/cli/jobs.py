import os
import time

import click
from rich.console import Console

from jobwarden.cli.client import EvaluatorClient, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.cli.tables import WIDEST, csv_option, note_scope, require_one_of
from jobwarden.model.errors import UsageError
from jobwarden.model.listing import GROUPINGS, MOST_DIAGNOSED, MOST_ROWS, GroupBy, GroupRow, JobRow, Listing
from jobwarden.model.scope import Scope
from jobwarden.model.text import printable
from jobwarden.model.units import format_time, parse_since
from jobwarden.report.jobs import as_csv, as_record, groups_table, jobs_table
from jobwarden.system.users import user_name

TABLE_ROWS = 40


@click.command("jobs")
@click.option("--user", metavar="U", help="This user's jobs.")
@click.option("--all", "everyone", is_flag=True, help="Everyone's jobs.")
@click.option("--account", metavar="A", help="Only this account's.")
@click.option("--partition", metavar="P", help="Only those in this partition or queue.")
@click.option("--name", metavar="N", help="Only those with this name.")
@click.option("--running", is_flag=True, help="Only those that have not ended.")
@click.option("--since", metavar="T", default="7d", show_default=True, help="Those that ran since: 24h, 2027-01-31.")
@click.option("--group-by", type=click.Choice(GROUPINGS), help="Print sums.")
@click.option("--limit", type=click.IntRange(1, MOST_ROWS), metavar="N", help=f"Rows; {TABLE_ROWS} in a table.")
@json_option
@csv_option
@server_option
def command(
    user: str | None,
    everyone: bool,
    account: str | None,
    partition: str | None,
    name: str | None,
    running: bool,
    since: str,
    group_by: GroupBy | None,
    limit: int | None,
    as_json: bool,
    in_csv: bool,
    server: str | None,
) -> None:
    """List jobs, most wasted GPU-hours first.

    They are your own, unless you give --user, --all, --account or --group-by user.
    """
    require_one_of(json=as_json, csv=in_csv)
    require_one_of(user=user, all=everyone)
    try:
        start = parse_since(since, time.time())
    except ValueError as error:
        raise UsageError(f"--since: {error}") from error
    if not (user or everyone or account or group_by == "user"):
        user = user_name(os.getuid())
    query = {"user": user, "account": account, "partition": partition, "running": running or None, "since": start}
    query |= {"name": name, "group_by": group_by, "limit": limit or (MOST_ROWS if as_json or in_csv else TABLE_ROWS)}
    listing: Listing[GroupRow] | Listing[JobRow]
    if group_by:
        listing = groups = EvaluatorClient(server).get("jobs", query, Listing[GroupRow])
    else:
        listing = jobs = EvaluatorClient(server).get("jobs", query, Listing[JobRow])

    whose = f" of {printable(listing.user)}" if listing.user else ""
    named = "" if name is None else f" named {printable(name, 40)}"
    when = "running now" if running else f"since {format_time(start)}"
    if as_json:
        for row in listing.rows:
            print_json(as_record(row, group_by))
    elif in_csv:
        click.echo(as_csv(listing.rows, group_by), nl=False)
    elif listing.rows:
        click.echo(f"Jobs{whose}{named} {when}")
        console = Console(width=WIDEST)
        if group_by:
            console.print(groups_table(groups.rows, group_by))
        else:
            console.print(jobs_table(jobs.rows, console, Console().width, with_user=not whose))
    else:
        click.echo(f"No jobs{whose}{named} {when}.")
    released_scope = Scope(listing.user) if listing.user and not user else None  # an earlier evaluator sends no scope
    note_scope(listing.scope or released_scope, user, account)
    if not group_by and len(listing.rows) > MOST_DIAGNOSED:
        click.echo(f"Only the first {MOST_DIAGNOSED:,} rows have memory and a finding.", err=True)
    if listing.total > len(listing.rows):
        click.echo(f"These are the first {len(listing.rows):,} of {listing.total:,}; see --limit.", err=True)
