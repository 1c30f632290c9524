"""The hours in which a rule may cancel."""

import re
from datetime import datetime, timedelta, tzinfo
from typing import Self

from jobwarden.model.units import MINUTE

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = "(?:" + "|".join(f"{day[:3]}(?:{day[3:]})?" for day in _DAYS) + ")"
_DAY_RANGE = rf"({_DAY})(?:\s*-\s*({_DAY}))?"
_TIME = r"(?:[01]?[0-9]|2[0-3]|24(?=:00)):[0-5][0-9]"
_HOURS = re.compile(
    rf"(?P<days>{_DAY_RANGE}(?:\s*,\s*{_DAY_RANGE})*)?\s*(?:(?P<start>{_TIME})\s*-\s*(?P<end>{_TIME}))?"
)


class WeeklyHours(str):
    """Such as `08:00-18:00`, `Mon-Fri 22:00-06:00` or `Sat,Sun`. A night belongs to the day on which it begins."""

    days: frozenset[int]  # Monday is 0
    start: int  # minutes after midnight
    end: int

    @classmethod
    def parse(cls, text: str) -> Self:
        hours = cls(text)
        if match := _HOURS.fullmatch(text.lower()) if text.strip() and len(text) < 200 else None:
            hours.days = _days(match["days"] or "mon-sun")
            hours.start, hours.end = _minutes(match["start"] or "0:00"), _minutes(match["end"] or "24:00")
        if not match or hours.start == hours.end or (hours.start, hours.end) == (24 * 60, 0):
            raise ValueError(f"{text[:40]!r} is not a span of hours such as 08:00-18:00 or Mon-Fri 08:00-18:00")
        return hours

    def include(self, local: datetime) -> bool:
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        return (minute >= self.start and day in self.days) or (minute < self.end and (day - 1) % 7 in self.days)

    def first_from(self, wall: float, zone: tzinfo | None = None) -> float:
        """The first Unix time in these hours that is not before `wall`. The zone defaults to this host's."""
        while not self.include(local := datetime.fromtimestamp(wall, zone)):
            to_start = self.start - local.hour * 60 - local.minute
            # At most to the next full hour, at which the zone's clocks may change.
            wall += min(60 - local.minute, to_start if to_start > 0 else 60) * MINUTE - wall % MINUTE
        return wall


def utc_offset(wall: float) -> float:
    """The seconds by which this host's zone is ahead of UTC at that time."""
    return (datetime.fromtimestamp(wall).astimezone().utcoffset() or timedelta()).total_seconds()


def _days(text: str) -> frozenset[int]:
    numbers = {day[:3]: number for number, day in enumerate(_DAYS)}
    spans = [(numbers[first[:3]], numbers[(last or first)[:3]]) for first, last in re.findall(_DAY_RANGE, text)]
    return frozenset((first + later) % 7 for first, last in spans for later in range((last - first) % 7 + 1))


def _minutes(text: str) -> int:
    hour, _, minute = text.partition(":")
    return int(hour) * 60 + int(minute)
