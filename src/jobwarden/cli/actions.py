import os
from typing import get_args

import click
from rich.console import Console

from jobwarden.cli import tables
from jobwarden.cli.client import EvaluatorClient, server_option
from jobwarden.cli.options import json_option
from jobwarden.model.action import Kind
from jobwarden.model.audit import ActionGroup, ActionGrouping, ActionListing, ActionRow
from jobwarden.model.listing import MOST_ROWS
from jobwarden.model.text import printable
from jobwarden.report.audit import action_groups_table, actions_table
from jobwarden.system.users import user_name

TABLE_ROWS = 40


@click.command("actions")
@click.option("--user", metavar="U", help="Those on this user's jobs.")
@click.option("--all", "everyone", is_flag=True, help="Those on everyone's jobs, and on the whole cluster.")
@click.option("--account", metavar="A", help="Only those on this account's jobs.")
@click.option("--rule", metavar="R", help="Only those under this rule.")
@click.option("--kind", metavar="K", help=f"Only those of this kind: {', '.join(Kind)}.")
@tables.since_option
@tables.until_option
@click.option("--group-by", type=click.Choice(get_args(ActionGrouping)), help="Print counts, most cancelled first.")
@click.option("--limit", type=click.IntRange(1, MOST_ROWS), metavar="N", help=f"Rows; {TABLE_ROWS} in a table.")
@json_option
@tables.csv_option
@server_option
def command(
    user: str | None,
    everyone: bool,
    account: str | None,
    rule: str | None,
    kind: str | None,
    since: str | None,
    until: str | None,
    group_by: ActionGrouping | None,
    limit: int | None,
    as_json: bool,
    in_csv: bool,
    server: str | None,
) -> None:
    """List the audit trail: what was done, when, why and by whom.

    They are the actions on your own jobs, unless you give --user, --all, --account or --group-by.
    """
    tables.require_one_of(json=as_json, csv=in_csv)
    tables.require_one_of(user=user, all=everyone)
    own = not (user or everyone or account or group_by)
    if own:
        user = user_name(os.getuid())
    query = {"user": user, "account": account, "rule": rule, "kind": kind, "since": since, "until": until}
    limit = limit or (MOST_ROWS if as_json or in_csv else TABLE_ROWS)
    client, asked = EvaluatorClient(server), query | {"group_by": group_by, "limit": limit}
    listing: ActionListing[ActionGroup] | ActionListing[ActionRow]
    if group_by:
        listing = groups = client.get("actions", asked, ActionListing[ActionGroup])
    else:
        listing = actions = client.get("actions", asked, ActionListing[ActionRow])
        actions.rows.reverse()  # the newest are chosen, and read in the order in which they happened

    zone, console = tables.zone_named(listing.zone), Console(width=tables.WIDEST)
    whose = f" on the jobs of {printable(user or account or '', 40)}" if user or account else ""
    when = tables.period_text(listing.since, listing.until, zone)
    if as_json or in_csv:
        tables.print_for_scripts(listing.rows, ActionGroup if group_by else ActionRow, zone, in_csv=in_csv)
    elif listing.rows:
        click.echo(f"Actions{whose} {when}")
        console.print(
            action_groups_table(groups.rows, group_by, zone) if group_by else actions_table(actions.rows, console, zone)
        )
    else:
        click.echo(f"No {'such ' if rule or kind else ''}actions{whose} {when}.")
    if own and not listing.rows and (listing.scope is None or listing.scope.accounts):
        click.echo("--all shows those on other people's jobs too.", err=True)
    tables.note_scope(listing.scope, user, account)
    if listing.total > len(listing.rows):
        which = "first" if group_by else "newest"
        click.echo(f"These are the {which} {len(listing.rows):,} of {listing.total:,}; see --limit.", err=True)
