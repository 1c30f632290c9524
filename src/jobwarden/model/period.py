"""A span of time, and its days and months."""

from datetime import datetime, timedelta, tzinfo
from typing import Literal

from msgspec import Struct

CalendarUnit = Literal["day", "month"]
MOST_PARTS = 1200


class TooManyPartsError(ValueError):
    pass


class Period(Struct, frozen=True):
    """In Unix seconds. It includes `since` and not `until`, so that periods which touch share no moment."""

    since: float
    until: float

    def split(self, unit: CalendarUnit, zone: tzinfo | None) -> dict[str, "Period"]:
        """Its part of each day or month, by names such as 2027-01-31 or 2027-01. None is this host's zone."""
        parts: dict[str, Period] = {}
        since = self.since
        while since < self.until:
            if len(parts) == MOST_PARTS:
                raise TooManyPartsError(f"the period has over {MOST_PARTS:,} {unit}s: choose a shorter one")
            day = datetime.fromtimestamp(since, zone).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
            after = day + timedelta(days=1) if unit == "day" else (day.replace(day=28) + timedelta(4)).replace(day=1)
            until = min(after.timestamp(), self.until)
            parts[day.strftime("%Y-%m-%d" if unit == "day" else "%Y-%m")] = Period(since, until)
            since = until
        return parts
