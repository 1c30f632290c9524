"""Rows as CSV, in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from typing import Any

from jobwarden.model.text import printable
from jobwarden.model.units import shown_zone

_TIMES = ("started", "at", "last")


def csv_text(fields: Sequence[str], rows: Iterable[Iterable[Any]], zone: tzinfo | None = None) -> str:
    """Each row has a value for each field. An empty cell is unknown."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([_cell(name, value, zone) for name, value in zip(fields, row, strict=True)] for row in rows)
    return text.getvalue()


def _cell(name: str, value: Any, zone: tzinfo | None) -> object:
    if name in _TIMES:
        return datetime.fromtimestamp(value).astimezone(zone or shown_zone()).isoformat(timespec="seconds")
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = printable(value, 1000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it
