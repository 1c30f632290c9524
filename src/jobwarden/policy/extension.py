"""The time that an owner asks for with `jobwarden:idle-ok=2h` in the job's comment."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from jobwarden.model.requested_time import MORE_TIME, read_time
from jobwarden.model.text import printable

TOKEN = "jobwarden:idle-ok="
MOST_TOKENS = 100
MOST_NAMED = 5  # unreadable tokens
LONGEST_NAMED = 60  # characters of each

# Where a token or a near miss begins. `jobwarden:signal=` asks for something else.
_START = re.compile(
    r"job[-_ ]?warden(?:[\W_]{0,3}(?:idle(?:[\W_]?ok)?|extend\b)|(?!:signal=)(?:[:=](?=\S)|\W{1,3}[\w-]{1,20}(?==)))"
    r"|idle(?:[^\w\s]|_)?ok|idle ok(?=\s?[=:])",
    re.IGNORECASE,
)
_EXACT = re.compile(rf"""{TOKEN}[\s"']*+""", re.IGNORECASE)
_SIGNATURE = re.compile(r" \(by ([^\s()]{1,64})\)")
_VALUE = re.compile(rf"[\s=:]*[^\s;]*(?:(?:(?<=[0-9=]) |{MORE_TIME})[^\s;]*)*+", re.IGNORECASE)


class Extension(NamedTuple):
    seen: float  # the tick at which the token was first seen on the running job
    seconds: float


def requested(comment: str) -> list[float]:
    """The seconds that each readable token asks for."""
    return [seconds for _, seconds in _tokens(comment) if seconds]


def unreadable(comment: str) -> list[str]:
    """The first few tokens that look like a request for time and are ignored, as their owner wrote them."""
    ignored = (_as_written(text) for text, seconds in _tokens(comment) if not seconds)
    return list(dict.fromkeys(ignored))[:MOST_NAMED]


def signer(comment: str, seconds: float) -> str | None:
    """Who says that they wrote the last token for this time. Schedulers do not record who changed a comment."""
    texts = [text for text, asked in _tokens(comment) if asked == seconds]
    signed = _SIGNATURE.search(texts[-1]) if texts else None
    return printable(signed[1]) if signed else None


def total_extension(extensions: Sequence[Extension], cap: float) -> tuple[float, float]:
    """The tick at which the extensions run out, and what is left of the cap. Each adds to those before."""
    until, left = float("-inf"), cap
    for seen, seconds in extensions:
        if granted := min(seconds, left):
            until, left = max(until, seen) + granted, left - granted
    return until, left


def _tokens(comment: str) -> Iterator[tuple[str, float | None]]:
    """The text from each token or near miss up to the next, and its seconds unless it is ignored."""
    starts = [match.start() for match in islice(_START.finditer(comment), 2 * MOST_TOKENS)]
    count = 0
    for start, end in pairwise([*starts, len(comment)]):
        text = comment[start:end]
        exact = _EXACT.match(text)
        read = read_time(text[exact.end() :]) if exact and count < MOST_TOKENS else None
        count += read is not None
        yield text, read[0] if read else None


def _as_written(text: str) -> str:
    """The token without the remarks that follow it."""
    start = _START.match(text)
    value = _VALUE.match(text, start.end() if start else 0, 2 * LONGEST_NAMED)
    return printable(text[: value.end() if value else None].rstrip().rstrip(","), LONGEST_NAMED)
