"""`jobwarden resume`."""

from pathlib import Path

import click

from jobwarden.cli.options import evaluator_config_option
from jobwarden.cli.pause import flip


@click.command("resume")
@evaluator_config_option
def command(config_path: Path) -> None:
    """End a pause or a hold. Every warned job gets its full time again."""
    flip(config_path, paused=False)
