"""Durations, shares, sizes and times, read and written as people do."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, tzinfo

MINUTE = 60
HOUR = 3600
DAY = 86400
MIB = 2**20
GIB = 2**30
LONGEST_DURATION = 36500 * DAY

_ZONE: ContextVar[tzinfo | None] = ContextVar("zone", default=None)
_UNIT_SECONDS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_DURATION_PART = rf"({_NUMBER})\s*(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)\s*"


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1H`, `1h30m` or `2 days`. A bare number is ambiguous and refused."""
    spelled = text.strip().lower()
    if spelled == "0":
        return 0.0
    if len(spelled) > 64 or not re.fullmatch(f"(?:{_DURATION_PART})+", spelled):
        raise ValueError(f"{text[:40]!r} is not a duration: write a number with s, m, h or d, such as 90s or 1h30m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit[0]] for number, unit in re.findall(_DURATION_PART, spelled))
    if seconds > LONGEST_DURATION:
        raise ValueError(f"{text!r} is too long: the limit is {format_duration(LONGEST_DURATION)}")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`, in a form that `parse_duration` reads."""
    if 0 < seconds < 10:
        return f"{round(seconds, 2):g}s"
    left = max(round(seconds), 0)
    parts: list[str] = []
    for unit, size in _UNIT_SECONDS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def parse_percent(text: str) -> float:
    """The share, 0 to 1, in `10%` or `10 %`. A bare `0.5` could mean two things and is refused."""
    match = re.fullmatch(rf"({_NUMBER})\s*%", text.strip())
    if not match or float(match[1]) > 100:
        raise ValueError(f"{text[:40]!r} is not a percentage: write a number up to 100 with %, such as 10% or 0.5%")
    return float(match[1]) / 100


def format_percent(share: float | None) -> str:
    if share is None:
        return "unknown"
    percent = share * 100
    return f"{round(percent, _decimals(percent)):g}%"


def format_bound(share: float, *, upper: bool) -> str:
    """A percentage that is rounded outward, so that the bound stays true."""
    scale = 10 ** _decimals(share * 100)
    steps = round(share * 100 * scale, 6)  # drops floating-point error
    return f"{(math.ceil(steps) if upper else math.floor(steps)) / scale:g}%"


def _decimals(percent: float) -> int:
    return 2 if percent < 1 else 1 if percent < 10 else 0


def parse_watts(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*(?:w|watts?)", text.strip().lower())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a power: write a number with W, such as 100W")
    return float(match[1])


def format_watts(watts: float) -> str:
    return f"{watts:.0f} W"


def format_bytes(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit, size in (("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", 2**10)):
        if count >= size:
            return f"{round(count / size, 1 if count < 100 * size else 0):g} {unit}"
    return f"{count:.0f} B"


@contextmanager
def times_in(zone: tzinfo | None) -> Iterator[None]:
    """In this block and thread, times are written in this zone. None is this host's."""
    token = _ZONE.set(zone)
    try:
        yield
    finally:
        _ZONE.reset(token)


def shown_zone() -> tzinfo | None:
    """The zone that `times_in` has set, or None for this host's."""
    return _ZONE.get()


def shown_time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp).astimezone(shown_zone())


def format_time(timestamp: float, zone: tzinfo | None = None) -> str:
    """A time with its zone, by default the shown one."""
    return datetime.fromtimestamp(timestamp).astimezone(zone or shown_zone()).strftime("%a %d %b %Y %H:%M:%S %Z")


def format_minute(timestamp: float) -> str:
    """As `format_time`, for a time that is known only to the minute."""
    return shown_time(timestamp).strftime("%a %d %b %H:%M %Z")


def parse_since(text: str, now: float) -> float:
    """The Unix time that `7d` (ago), `2027-01-31` or `2027-01-31T08:00` names."""
    try:
        return datetime.fromisoformat(text).timestamp() if "-" in text else now - parse_duration(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a time: write a duration such as 7d, or a date as 2027-01-31") from None
