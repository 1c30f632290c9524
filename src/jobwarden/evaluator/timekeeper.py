"""Ticks: monotonic seconds that carry on over the evaluator's restarts and the host's reboots."""

from msgspec import Struct

from jobwarden.system.clock import Clock


class TimeMark(Struct, frozen=True):
    boot: str
    offset: float  # the tick minus that boot's monotonic clock
    tick: float
    wall: float


class Timekeeper:
    def __init__(self, clock: Clock, last: TimeMark | None) -> None:
        self._clock, self._boot = clock, clock.boot()
        self._offset = last.offset if last else 0.0
        # After a reboot only the wall clock tells how long we were away, so the breach clocks must start again.
        self.lost_count = last is not None and (last.boot != self._boot or self.tick() < last.tick)
        if last and self.lost_count:
            self._offset = last.tick + max(clock.wall() - last.wall, 1) - clock.monotonic()

    def tick(self) -> float:
        return self._clock.monotonic() + self._offset

    def wall(self) -> float:
        return self._clock.wall()

    def mark(self) -> TimeMark:
        return TimeMark(self._boot, self._offset, self.tick(), self.wall())
