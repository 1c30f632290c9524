"""The recent past of one GPU or node, as running totals of time proven busy and time proven idle."""

from array import array
from bisect import bisect_right
from math import inf
from typing import NamedTuple

from msgspec import Struct

from jobwarden.model.readings import ROUNDING
from jobwarden.model.units import DAY, MINUTE

LONGEST_LAG = 5 * MINUTE  # how much older than its arrival a reading may be
LONGEST_GAP = 1000 * DAY  # caps a step, so that a wild clock cannot cost later steps their precision
LONGEST_BACKLOG = 10  # seconds by which sampled counters may run ahead of the clock between two readings
FINE_POINTS = 256
MARGIN = 1e-9  # for rounding


class Bounds(Struct, frozen=True, gc=False):
    low: float  # the busy share if all unobserved time was idle
    high: float  # and if it was all busy
    use: float | None


class Stamp(NamedTuple):
    """When a reading was taken."""

    epoch: str
    clock: float  # the agent's
    tick: float  # the evaluator's, when it asked for the reading
    age: float = 0.0  # how old the reading was by then; under 0 if it was taken later


class Track:
    """Times are seconds on the agent's clock, which is continued across epochs."""

    __slots__ = ("_clock", "_epoch", "_totals", "busy", "idle", "peak", "read_at", "taken_at", "times")

    def __init__(self, *, from_origin: bool) -> None:
        self.times, self.busy, self.idle = array("d", [0]), array("d", [0]), array("d", [0])
        self.read_at = -inf  # the tick at which a reading last advanced
        self.taken_at = -inf  # the tick at which that reading was taken, at the latest
        self.peak = 0.0  # the highest busy share between two readings
        self._epoch: str | None = None
        self._clock = 0.0
        self._totals: tuple[float, float] | None = (0.0, 0.0) if from_origin else None

    def add_counters(self, stamp: Stamp, totals: tuple[float, float] | None) -> None:
        """`totals` are seconds busy and seconds observed, or None where they are unknown."""
        if (elapsed := self._advance(stamp)) is None:
            return
        busy = observed = 0.0
        if totals and self._totals:
            busy, observed = totals[0] - self._totals[0], totals[1] - self._totals[1]
            if not (busy >= 0 and busy - ROUNDING <= observed <= elapsed + ROUNDING):
                busy = observed = 0.0
        self._totals = totals
        self._append(elapsed, busy, observed)

    def add_sampled(self, stamp: Stamp, totals: tuple[float, float] | None) -> None:
        """For counters that advance in jumps. What does not fit into a step, idle time first, waits for the next."""
        if (elapsed := self._advance(stamp)) is None:
            return
        busy = observed = 0.0
        if totals and self._totals:
            busy_due, due = totals[0] - self._totals[0], totals[1] - self._totals[1]
            if min(busy_due, due) > -MARGIN and busy_due - ROUNDING <= due <= elapsed + LONGEST_BACKLOG:
                observed = min(max(due, 0), elapsed)
                busy = min(max(busy_due, 0), observed)
                totals = totals[0] - max(busy_due - busy, 0), totals[1] - max(due - observed, 0)
        self._totals = totals
        self._append(elapsed, busy, observed)

    def add_busy_seconds(self, stamp: Stamp, busy: float | None) -> None:
        """For a counter such as CPU time, which has no unobserved part and may pass 100%."""
        if (elapsed := self._advance(stamp)) is None:
            return
        growth = busy - self._totals[0] if busy is not None and self._totals else -1
        self._totals = None if busy is None else (busy, 0)
        self._append(elapsed, max(growth, 0), elapsed if growth >= 0 else 0)

    def add_level(self, stamp: Stamp, share: float | None) -> None:
        """For a level such as memory. The higher of two neighbouring readings stands for the time between them."""
        if (elapsed := self._advance(stamp)) is None:
            return
        if share is not None and self._totals and elapsed <= LONGEST_LAG:
            self._append(elapsed, max(share, self._totals[0]) * elapsed, elapsed)
        else:
            self._append(elapsed, 0, 0)
        self._totals = None if share is None else (share, 0)

    def cap_last_idle(self, seconds: float) -> None:
        """The rest of the last step's idle time becomes unobserved."""
        self.idle[-1] = min(self.idle[-1], self.idle[-2] + max(seconds, 0))

    def bounds(self, span: float) -> Bounds:
        """The busy share in the last `span` seconds. Time that may lie before them counts as unobserved."""
        times, busy, idle = self.times, self.busy, self.idle
        start = times[-1] - span
        first = max(bisect_right(times, start) - 1, 0)
        inside = min(first + 1, len(times) - 1)
        outside = max(start - times[first], 0)
        surely_busy = busy[-1] - busy[inside] + max(busy[inside] - busy[first] - outside, 0)
        surely_idle = idle[-1] - idle[inside] + max(idle[inside] - idle[first] - outside, 0)
        seen_busy = busy[-1] - busy[first]
        seen = seen_busy + idle[-1] - idle[first]
        low = surely_busy / span
        high = max(1 - surely_idle / span, low)
        # The first step may begin before the span, and so take the share that was seen out of these bounds.
        return Bounds(low, high, min(max(seen_busy / seen, low), high) if seen > 0 else None)

    def whole_steps(self, span: float, longest: float) -> float:
        """`span`, widened to all of the step that it cuts, unless that step is over `longest`."""
        times = self.times
        inside = bisect_right(times, times[-1] - span + ROUNDING)
        if not 0 < inside < len(times) - 1 or times[inside] - times[inside - 1] > longest:
            return span
        return max(span, times[-1] - times[inside - 1])

    def highest(self, span: float) -> float:
        """The highest share between two readings in the last `span` seconds."""
        times, busy = self.times, self.busy
        steps = range(max(bisect_right(times, times[-1] - span), 1), len(times))
        return max(((busy[i] - busy[i - 1]) / (times[i] - times[i - 1]) for i in steps), default=0.0)

    @property
    def arrived_at(self) -> float:
        """Later than `read_at` if the cycle was still reading when the reading was taken."""
        return max(self.read_at, self.taken_at)

    @property
    def age(self) -> float:
        return self.times[-1]

    @property
    def last_step(self) -> float:
        return self.times[-1] - self.times[-2] if len(self.times) > 1 else 0.0

    @property
    def is_first_step(self) -> bool:
        """Whether the last step reaches back to the start of the job."""
        return len(self.times) < 2 or self.times[-2] == 0

    @property
    def last_busy(self) -> float:
        return self.busy[-1] - self.busy[-2] if len(self.times) > 1 else 0.0

    @property
    def last_observed(self) -> float:
        """The seconds of the last step that were observed."""
        return self.last_busy + self.idle[-1] - self.idle[-2] if len(self.times) > 1 else 0.0

    @property
    def observing(self) -> bool:
        return self.last_observed > MARGIN

    @property
    def unobserved(self) -> float:
        return self.times[-1] - self.busy[-1] - self.idle[-1]

    def forget(self, keep: float) -> None:
        """Drops what no window reaches, and thins a long window. Both only widen the bounds."""
        times = self.times
        if len(times) > 8 and times[8] < times[-1] - keep:
            first = bisect_right(times, times[-1] - keep) - 1
            del times[:first], self.busy[:first], self.idle[:first]
        if len(times) > 2 * FINE_POINTS:
            coarse = {int(times[i] * FINE_POINTS / 2 / keep): i for i in range(1, len(times) - FINE_POINTS)}
            kept = [0, *coarse.values(), *range(len(times) - FINE_POINTS, len(times))]
            self.times, self.busy, self.idle = (array("d", (a[i] for i in kept)) for a in (times, self.busy, self.idle))

    def _advance(self, stamp: Stamp) -> float | None:
        """The length of the step to this reading, or None if it is not newer than the last."""
        epoch, clock, tick, age = stamp
        elapsed, waited = min(clock - self._clock, LONGEST_GAP), tick - self.read_at
        apart = max(waited, tick - age - self.taken_at)  # the most by which the two readings were taken apart
        plausible = -age - LONGEST_LAG < elapsed < apart + LONGEST_LAG
        if self._epoch is not None and (epoch != self._epoch or not plausible):
            # The counters cannot be subtracted. Assume the longer gap, which keeps older readings out of the window.
            self._totals = None
            elapsed = max(apart, elapsed)
        if not elapsed > ROUNDING:
            return None
        # A reading that has advanced by less than the time since the one before is old, whatever its store says.
        self.taken_at = min(tick - age, inf if self._epoch is None else self.arrived_at + elapsed)
        self._epoch, self._clock, self.read_at = epoch, clock, tick
        return elapsed

    def _append(self, elapsed: float, busy: float, observed: float) -> None:
        self.times.append(self.times[-1] + elapsed)
        self.busy.append(self.busy[-1] + busy)
        self.idle.append(self.idle[-1] + max(min(observed, elapsed) - busy, 0))
        # The step is capped, so that a long gap cannot hide a short burst of work.
        self.peak = max(self.peak, busy / min(elapsed, LONGEST_LAG))
