"""What the commands that list a period share: their options, and how they print."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click
from msgspec import Struct
from msgspec.structs import astuple

from jobwarden.cli.client import print_json
from jobwarden.model.errors import UsageError
from jobwarden.model.scope import Scope
from jobwarden.model.text import printable
from jobwarden.model.units import format_time, parse_since
from jobwarden.report.export import csv_text

WIDEST = 200  # columns; narrower, and a table would cut its figures short


def _a_time(_: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """Stays text, so that the evaluator reads a date in the zone of its own days and months."""
    try:
        if text is not None:
            parse_since(text, time.time())
    except ValueError as error:
        raise UsageError(f"--{option.name}: {error}") from error
    return "0s" if text and text.strip() == "0" else text  # the API takes a bare number for Unix seconds


since_option = click.option("--since", metavar="T", callback=_a_time, help="From: 24h, 2027-01-01. Default: 30d.")
until_option = click.option(
    "--until", metavar="T", callback=_a_time, help="Up to, and without: 2027-02-01. Default: now."
)
csv_option = click.option("--csv", "in_csv", is_flag=True, help="Print CSV; an empty cell is unknown.")


def require_one_of(**given: Any) -> None:
    """At most one of these options."""
    if all(given.values()):
        raise UsageError(f"give {' or '.join(f'--{name}' for name in given)}, not both")


def zone_named(name: str | None) -> tzinfo | None:
    """None is this host's zone, which also stands in for one that it does not know."""
    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo(name) if name else None
    return None


def period_text(since: float, until: float, zone: tzinfo | None) -> str:
    return f"from {format_time(since, zone)} to {format_time(until, zone)}"


def print_for_scripts(rows: Sequence[Struct], kind: type[Struct], zone: tzinfo | None, *, in_csv: bool) -> None:
    if in_csv:
        click.echo(csv_text(kind.__struct_fields__, map(astuple, rows), zone), nl=False)
        return
    for row in rows:
        print_json(row)


def note_scope(scope: Scope | None, user: str | None, account: str | None) -> None:
    """Says so, if the question was wider than what the caller may see."""
    if scope and not scope.includes(user, account):
        click.echo(f"This site shows you only {printable(str(scope), 1000)}.", err=True)
