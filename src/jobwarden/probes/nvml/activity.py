"""How busy a whole card was, from the driver's buffers of utilisation samples."""

from collections import deque
from collections.abc import Callable
from itertools import pairwise

import pynvml
from msgspec import Struct

from jobwarden.probes.nvml.calls import Handle, if_present, if_readable

# NVML documents sample periods of 1/6 s to 1 s, by product, but has no call that tells which.
_SHORTEST_PERIOD = 1 / 6
_LONGEST_PERIOD = 1.0
_LATE = 1.5  # periods; a longer wait for a sample is a hole in the record
_JITTER = 0.02  # periods; while the mean gap is this near, the period is not learnt again


class Span(Struct, frozen=True, gc=False):
    seconds: float
    share: float  # of those seconds that were busy, from 0 to 1


def snapshot(percent: float, seconds: float) -> Span | None:
    """A figure outside 0 to 100 is a driver's fault, and says nothing."""
    return Span(seconds, percent / 100) if 0 <= percent <= 100 else None


class SampleBuffer:
    """One of the driver's rings of samples. Its stamps are in microseconds, on a clock that is not ours."""

    def __init__(self, kind: int) -> None:
        self.period = _SHORTEST_PERIOD
        self._kind = kind
        self._cursor = 0
        self._recent_gaps: deque[float] = deque(maxlen=9)
        self._fed_at = float("-inf")

    def drain(self, handle: Handle, now: float) -> Span | None:
        """The samples since the last call; None if there is no valid one."""
        samples = self._newer_than(handle, self._cursor)
        if not samples:
            if self._cursor and not self._is_flowing(now):
                self._follow_clock_step(handle)
            return None
        cursor = self._cursor
        if abs((samples[-1][0] - cursor) / 1e6 / len(samples) - self.period) > _JITTER * self.period:
            self._learn_period([cursor, *(stamp for stamp, _ in samples)])
        period, longest = self.period, self.period * _LATE
        seconds = busy = 0.0
        for stamp, percent in samples:
            gap, cursor = (stamp - cursor) / 1e6, stamp
            if percent <= 100:
                covered = gap if gap <= longest else period
                seconds += covered
                busy += covered * percent
        self._cursor, self._fed_at = cursor, now
        return Span(seconds, min(busy / 100 / seconds, 1.0)) if seconds else None

    def _is_flowing(self, now: float) -> bool:
        return now - self._fed_at <= self.period * _LATE

    def is_between_samples(self, now: float) -> bool:
        """Whether the drain at `now` found nothing only because the next sample is not yet due."""
        return self._fed_at < now and self._is_flowing(now)

    def _newer_than(self, handle: Handle, cursor: int) -> list[tuple[int, int]]:
        _, samples = if_readable(pynvml.nvmlDeviceGetSamples, handle, self._kind, cursor) or (None, ())
        return sorted([(stamp, sample.sampleValue.uiVal) for sample in samples if (stamp := sample.timeStamp) > cursor])

    def _learn_period(self, stamps: list[int]) -> None:
        recent, gaps = self._recent_gaps, ((later - earlier) / 1e6 for earlier, later in pairwise(stamps))
        recent.extend([gap for gap in gaps if _SHORTEST_PERIOD * 0.9 <= gap <= _LONGEST_PERIOD * 1.1])
        if len(recent) >= 3:
            self.period = sorted(recent)[len(recent) // 2]

    def _follow_clock_step(self, handle: Handle) -> None:
        """After the stamps' clock is set back, nothing would be newer than the cursor until it caught up."""
        if samples := self._newer_than(handle, 0):
            self._cursor = min(self._cursor, samples[-1][0])


class Engine:
    """A unit for video, JPEG or optical flow. Its work does not show in the card's utilisation."""

    def __init__(self, kind: int, current: Callable[[Handle], list[int]]) -> None:
        self.has_answered = False
        self._buffer, self._current = SampleBuffer(kind), current

    def drain(self, handle: Handle, now: float, elapsed: float) -> Span | None:
        """None when the card has this engine but it could not be read."""
        if span := self._buffer.drain(handle, now):
            self.has_answered = True
            return span
        try:
            current = if_present(self._current, handle)
        except pynvml.NVMLError:
            return None
        if current is None:
            return None if self.has_answered else Span(0.0, 0.0)
        self.has_answered = True
        percent, microseconds = current
        return snapshot(percent, min(elapsed, microseconds / 1e6))


def highest(coverage: Span | None, others: list[Span]) -> tuple[float, float] | None:
    """Busy and observed seconds. `coverage` alone can show that time was idle; `others` can only show work."""
    if coverage:
        share = max([coverage.share, *(span.share for span in others)])
        return coverage.seconds * share, coverage.seconds
    busy = max((span.seconds * span.share for span in others), default=0.0)
    return (busy, busy) if busy else None
