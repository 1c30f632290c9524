"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config", "config_path", type=click.Path(path_type=Path), metavar="F", help="The config file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
evaluator_config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="F",
    default="/etc/jobwarden/evaluator.yaml",
    show_default=True,
    help="The evaluator's file.",
)
