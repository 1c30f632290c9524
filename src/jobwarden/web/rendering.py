"""What every page has: the ledger, the mails' time zone, and the helpers of templates.

Links are relative, so they work under any path prefix.
"""

from collections.abc import Callable
from datetime import tzinfo
from functools import wraps
from typing import Any, NamedTuple
from urllib.parse import urlencode

from flask import request
from flask.typing import ResponseReturnValue

from jobwarden.ledger.reader import read_ledger
from jobwarden.model.text import counted, printable
from jobwarden.model.units import (
    format_bytes,
    format_duration,
    format_minute,
    format_percent,
    format_time,
    shown_time,
    times_in,
)
from jobwarden.report import explain, jobs
from jobwarden.report.period_usage import format_money
from jobwarden.web.access import is_admin, site
from jobwarden.web.links import job_path, name_path, runs_path

ROWS_A_PAGE = 50

View = Callable[..., ResponseReturnValue]


class Paging(NamedTuple):
    number: int  # from 1
    total: int  # rows

    @classmethod
    def asked_for(cls, total: int) -> "Paging":
        return cls(min(number_in_query("page") or 1, cls(1, total).last), total)

    @property
    def last(self) -> int:
        return max(-(-self.total // ROWS_A_PAGE), 1)

    @property
    def start(self) -> int:
        return (self.number - 1) * ROWS_A_PAGE

    @property
    def end(self) -> int:
        return min(self.start + ROWS_A_PAGE, self.total)


def with_ledger(view: View) -> View:
    """Passes the view a ledger, and writes its times in the zone of the mails."""

    @wraps(view)
    def wrapped(**parts: str) -> ResponseReturnValue:
        with times_in(mail_zone()), read_ledger(site().config.state_path) as ledger:
            return view(ledger, **parts)

    return wrapped


def mail_zone() -> tzinfo | None:
    email = site().config.email
    return email.zone if email else None


def root() -> str:
    return "../" * (request.path.count("/") - 1) or "./"


def number_in_query(name: str) -> int | None:
    number = request.args.get(name, type=int)
    return number if number is not None and 0 <= number < 2**62 else None


def same_page(**changes: object) -> str:
    """None takes a parameter away."""
    return query_of(**{**request.args.to_dict(), **changes})


def query_of(**values: object) -> str:
    return "?" + urlencode({name: value for name, value in values.items() if value not in (None, "")})


def helpers() -> dict[str, Any]:
    return {
        "root": root(),
        "is_admin": is_admin,
        "job_path": job_path,
        "name_path": name_path,
        "runs_path": runs_path,
        "same_page": same_page,
        "query_of": query_of,
        "money": format_money,
        "counted": counted,
        "text": printable,
        "size": format_bytes,
        "duration": format_duration,
        "percent": format_percent,
        "when": format_time,
        "minute": format_minute,
        "day": lambda moment: f"{shown_time(moment):%d %b %Y}".lstrip("0"),
        "dated": lambda moment: f"{shown_time(moment):%d %b %Y %H:%M %Z}",
        "zone_at": lambda moment: shown_time(moment).tzname(),
        "hours": jobs.format_hours,
        "figures": jobs.figures,
        "explain": explain,
    }
