"""`jobwarden pause`."""

import time
from pathlib import Path

import click

from jobwarden.cli.options import evaluator_config_option
from jobwarden.cli.state_dir import read_state_dir
from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.ledger.database import FILE_NAME
from jobwarden.model.text import printable
from jobwarden.model.units import parse_duration
from jobwarden.system.users import caller_name


@click.command("pause")
@evaluator_config_option
@click.option("--for", "duration", type=parse_duration, metavar="DURATION", help="End the pause after this long.")
@click.option("--reason", default="", help="Why, for the audit trail.")
def command(config_path: Path, duration: float | None, reason: str) -> None:
    """Stop warnings and cancelling at once. Run it on the evaluator's host."""
    if duration == 0:
        raise click.BadParameter("must be above zero", param_hint="--for")
    flip(config_path, paused=True, reason=printable(reason), until=time.time() + duration if duration else None)


def flip(config_path: Path, *, paused: bool, reason: str = "", until: float | None = None) -> None:
    state_dir = read_state_dir(config_path)
    switch = PauseSwitch(paused, time.time(), caller_name(), reason, until)
    write_switch(state_dir, switch)
    click.echo(f"Warnings and cancelling are {switch}.")
    if not (state_dir / FILE_NAME).exists():
        click.echo(f"No evaluator has run on {state_dir} yet: is this its host and its file?", err=True)
