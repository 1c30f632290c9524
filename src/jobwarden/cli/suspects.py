import time
from pathlib import Path

import click
from rich.console import Console

from jobwarden.cli import tables
from jobwarden.cli.options import evaluator_config_option, json_option
from jobwarden.cli.state_dir import read_state_dir
from jobwarden.ledger.reader import read_ledger
from jobwarden.ledger.suspects import list_suspects
from jobwarden.model.period import Period
from jobwarden.model.suspicions import SuspectRow
from jobwarden.model.units import format_time, parse_since
from jobwarden.report.explain import wrap
from jobwarden.report.suspicions import SUSPECTS_NOTE, suspects_table


@click.command("suspects")
@tables.since_option
@click.option("--user", metavar="U", help="Only this user's jobs.")
@click.option("--account", metavar="A", help="Only this account's.")
@json_option
@tables.csv_option
@evaluator_config_option
def command(
    since: str | None, user: str | None, account: str | None, as_json: bool, in_csv: bool, config_path: Path
) -> None:
    """List the jobs whose load may be made to dodge the policy.

    Only for admins: it reads the ledger, so run it on the evaluator's host, as root or as the evaluator's user.
    """
    tables.require_one_of(json=as_json, csv=in_csv)
    period = Period(parse_since(since or "30d", time.time()), float("inf"))
    with read_ledger(read_state_dir(config_path)) as ledger:
        rows = list_suspects(ledger, period, user=user, account=account)
    if as_json or in_csv:
        tables.print_for_scripts(rows, SuspectRow, None, in_csv=in_csv)
    elif rows:
        click.echo(f"Loads that may be made to dodge the policy, since {format_time(period.since)}")
        console = Console(width=tables.WIDEST)
        console.print(suspects_table(rows, console, None))
        click.echo("\n".join(wrap(SUSPECTS_NOTE)), err=True)
    else:
        click.echo(f"No load looks made to dodge the policy since {format_time(period.since)}.")
