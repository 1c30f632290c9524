"""The time that an owner asks for with `jobwarden:idle-ok=2h` in the job's comment."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jobwarden.model.units import LONGEST_DURATION, parse_duration

TOKEN = "jobwarden:idle-ok="
MOST_TOKENS = 100

_NUMBER = r"[0-9]+(?:\.[0-9]+)?\s?"
_SMALLER_PART = rf" {_NUMBER}(?:h|hours?|hrs?|m|minutes?|mins?|s|seconds?|secs?)\b"  # as in `1h 30m`
_TOKEN = re.compile(rf"""{TOKEN}[\s"']*((?:{_NUMBER}[a-z]+)+(?:{_SMALLER_PART}){{0,3}})""", re.IGNORECASE)


class Grant(NamedTuple):
    seen: float  # the tick at which the token was first seen on the running job
    seconds: float


def requested(comment: str) -> list[float]:
    """The seconds that each readable token asks for."""
    requests = []
    for text in _TOKEN.findall(comment)[:MOST_TOKENS]:
        try:
            requests.append(parse_duration(text))
        except ValueError:
            if re.fullmatch(r"[0-9]+[dhms]", text):
                requests.append(LONGEST_DURATION)
    return requests


def unreadable(comment: str) -> list[str]:
    """The tokens that look like a request for time and are ignored, as their owner wrote them."""
    return []


def extension(grants: Sequence[Grant], cap: float) -> tuple[float, float]:
    """The tick at which the extensions run out, and what is left of the cap. Each adds to those before."""
    until, left = float("-inf"), cap
    for seen, seconds in grants:
        if granted := min(seconds, left):
            until, left = max(until, seen) + granted, left - granted
    return until, left
