"""The counters of one job on one GPU."""

import math

from msgspec import Struct, field

from jobwarden.model.metrics import GPU_TRAFFIC, Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import GpuSample

_LONGEST_BACKLOG = 1.0  # seconds: the longest sample period of any card
_GRID = 2**26  # steps a second. Sums of whole steps are exact for four years, so rounding cannot break the order.
_TIMES = Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_VACANT
_PROFILE = (
    Signal.GPU_PROFILED,  # the denominator of the rest
    Signal.GPU_SM_ACTIVE,
    Signal.GPU_OCCUPANCY,
    Signal.GPU_TENSOR,
    Signal.GPU_DRAM,
    Signal.GPU_FP16,
    Signal.GPU_FP32,
    Signal.GPU_FP64,
)
_PER_PROFILED = frozenset((*_PROFILE, *GPU_TRAFFIC))


class GpuCounters(Struct):
    """Between any two rounds, busy and vacant are at least 0, and busy + vacant <= observed <= elapsed.

    The driver's samples do not line up with the rounds, so one round may bring more time than has passed. The excess
    waits for a round that brings less. Busy time never waits behind idle time, and idle time is dropped first.
    """

    totals: Values = field(default_factory=dict)
    busy_backlog: float = 0.0
    observed_backlog: float = 0.0
    vacant_backlog: float = 0.0

    def add(self, sample: GpuSample | None, elapsed: float) -> None:
        """`elapsed` is the time since the round before; for a new job, since it got the GPU."""
        elapsed = max(elapsed, 0.0)
        growth = sample.growth if sample else {}
        if not self.totals:
            growth = _last_part(growth, elapsed)
        if Signal.GPU_PROFILED in self.totals:
            growth = _same_profile(growth, self.totals)
        for signal, amount in growth.items():
            if signal not in _TIMES:
                self.totals[signal] = self.totals.get(signal, 0.0) + amount
        if Signal.GPU_OBSERVED in growth or self.observed_backlog:
            idle = self._add_time(growth.get(Signal.GPU_BUSY, 0.0), growth.get(Signal.GPU_OBSERVED, 0.0), elapsed)
            if Signal.GPU_VACANT in growth or self.vacant_backlog:
                self._add_vacant(growth.get(Signal.GPU_VACANT, 0.0), idle)

    def _add_time(self, busy: float, observed: float, elapsed: float) -> float:
        """Returns the seconds added that were observed and not busy."""
        observed_due = self.observed_backlog + math.ceil(observed * _GRID) / _GRID
        busy_due = self.busy_backlog + math.ceil(min(busy, observed) * _GRID) / _GRID
        observed = min(observed_due, math.floor(elapsed * _GRID) / _GRID)
        busy = min(busy_due, observed)
        self.totals[Signal.GPU_OBSERVED] = self.totals.get(Signal.GPU_OBSERVED, 0.0) + observed
        self.totals[Signal.GPU_BUSY] = self.totals.get(Signal.GPU_BUSY, 0.0) + busy
        self.observed_backlog = min(observed_due - observed, _LONGEST_BACKLOG)
        self.busy_backlog = min(busy_due - busy, self.observed_backlog)
        return observed - busy

    def _add_vacant(self, vacant: float, idle: float) -> None:
        due = self.vacant_backlog + math.ceil(vacant * _GRID) / _GRID
        vacant = min(due, idle)
        self.totals[Signal.GPU_VACANT] = self.totals.get(Signal.GPU_VACANT, 0.0) + vacant
        self.vacant_backlog = min(due - vacant, self.observed_backlog - self.busy_backlog)


def _same_profile(growth: Values, totals: Values) -> Values:
    """These counters share one denominator. A unit that is lost, or that comes late, would read as idle meanwhile."""
    whole = all(each in growth for each in _PROFILE if each in totals)
    return {each: amount for each, amount in growth.items() if each not in _PER_PROFILED or (whole and each in totals)}


def _last_part(growth: Values, seconds: float) -> Values:
    """A job's first sample reaches back to before the job got the GPU. That part is not the job's."""
    covered = growth.get(Signal.GPU_OBSERVED, 0.0)
    if covered <= seconds:
        return growth
    return {signal: amount * seconds / covered for signal, amount in growth.items()}
