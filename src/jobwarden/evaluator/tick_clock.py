"""Ticks: monotonic seconds that carry on over the evaluator's restarts and the host's reboots."""

from msgspec import Struct

from jobwarden.system.clock import Clock


class TimeMark(Struct, frozen=True):
    boot: str
    offset: float  # the tick minus that boot's monotonic clock
    tick: float
    wall: float


class TickClock:
    def __init__(self, clock: Clock, last: TimeMark | None) -> None:
        self._clock, self._boot = clock, clock.boot()
        self._offset = last.offset if last else 0.0
        # After a reboot only the wall clock tells how long we were away, so the breach clocks must start again.
        self.lost_count = last is not None and (last.boot != self._boot or self.tick() < last.tick)
        if last and self.lost_count:
            # It may be far off after a boot, and must use up no extension or retention: only the uptime is sure.
            away = max(min(clock.wall() - last.wall, clock.monotonic()), 1)
            self._offset = last.tick + away - clock.monotonic()

    def tick(self) -> float:
        return self._clock.monotonic() + self._offset

    def wall(self) -> float:
        return self._clock.wall()

    def mark(self) -> TimeMark:
        return TimeMark(self._boot, self._offset, self.tick(), self.wall())
