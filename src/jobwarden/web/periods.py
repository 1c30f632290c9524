"""The period that a request names."""

import re
from datetime import datetime, tzinfo

from werkzeug.exceptions import BadRequest

from jobwarden.model.period import Period
from jobwarden.model.units import DAY, parse_since

USUAL_LENGTH = 30 * DAY
LATEST = 253_000_000_000  # Unix seconds; dates end with the year 9999


def period_asked_for(
    since: str | None, until: str | None, now: float, zone: tzinfo | None, *, months: bool = False
) -> Period:
    """Each end is Unix seconds, a date in `zone`, or a duration before now.

    By default it is the 30 days before `until`, or for `months` the twelve months that end there.
    """
    end = now if until is None else _moment("until", until, now, zone)
    if since is not None:
        start = _moment("since", since, now, zone)
    elif months:
        last = datetime.fromtimestamp(end - 1, zone)
        start = datetime(last.year - (last.month < 12), last.month % 12 + 1, 1, tzinfo=zone).timestamp()
    else:
        start = end - USUAL_LENGTH
    if start >= end:
        raise BadRequest("the period is empty: `since` must come before `until`, which is now unless you give it")
    return Period(start, end)


def _moment(name: str, text: str, now: float, zone: tzinfo | None) -> float:
    try:
        moment = float(text) if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", text) else parse_since(text, now)
    except ValueError as error:
        raise BadRequest(f"{name}: {error}") from error
    if "-" in text and (written := datetime.fromisoformat(text)).tzinfo is None:
        moment = written.replace(tzinfo=zone).timestamp()
    if not -DAY <= moment <= LATEST:
        raise BadRequest(f"{name}: give a time between the years 1970 and 9000")
    return moment
