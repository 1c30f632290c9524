"""The axis of clock time that charts share. x runs from 0 to 100."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import count, takewhile
from typing import NamedTuple

from jobwarden.model.units import DAY, HOUR, MINUTE, shown_time, shown_zone

MOST_TICKS = 5
_TICK_SIZES = (
    *(1, 2, 5, 10, 15, 30),
    *(MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR * count for count in (1, 2, 3, 6, 12)),
    *(DAY * count for count in (1, 2, 3, 7, 14, 30, 90, 365, 10_000)),
)
_MARGIN = 5  # a label nearer to an edge would be cut off

Band = tuple[float, float]  # x and width


class Axis(NamedTuple):
    since: float  # Unix seconds
    until: float

    def x(self, moment: float) -> float:
        return round(min(max(100 * (moment - self.since) / max(self.until - self.since, 1), 0), 100), 2)

    def band(self, start: float, end: float, least: float = 0) -> Band:
        width = max(round(self.x(end) - self.x(start), 2), least)
        return min(self.x(start), 100 - width), width

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """At round times of the shown zone. Midnight is labelled with its day."""
        size = next((size for size in _TICK_SIZES if (self.until - self.since) / size < MOST_TICKS), _TICK_SIZES[-1])
        ticks = ((self.x(moment), _label(moment, size)) for moment in self._round_times(size))
        return [(x, label) for x, label in ticks if _MARGIN <= x <= 100 - _MARGIN]

    def _round_times(self, size: int) -> Iterator[float]:
        start = shown_time(self.since).replace(tzinfo=shown_zone())
        midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
        first = int((start - midnight).total_seconds() // size)
        moments = ((midnight + timedelta(seconds=size * number)).timestamp() for number in count(first))
        return takewhile(lambda moment: moment <= self.until, moments)


def _label(moment: float, size: int) -> str:
    time = shown_time(moment)
    if size >= DAY or not (time.hour or time.minute or time.second):
        return f"{time.day} {time:%b}"
    return f"{time:%H:%M:%S}" if size < MINUTE else f"{time:%H:%M}"
