"""Checks a GPU's SM activity against figures that need no profiling, which can read 0 on a GPU that works."""

from jobwarden.policy.track import LONGEST_LAG, MARGIN, Track

# The most that a GPU with no SM at work is taken to show. An H100 that waits draws about a fifth of its limit.
WAITING_POWER, WAITING_MEMORY_ACTIVITY = 0.3, 0.02
_SAME = 0.01  # shares that differ by less are one figure, measured twice, unless one is double the other


def discount_if_unconfirmed(sm: Track, use: Track, power: Track, memory_activity: Track) -> bool:
    """Unless power and memory bear out the last step of `sm`, it keeps only the idle time that `use` has too.

    Returns whether that made a difference.
    """
    if not sm.observing:
        return False
    step = sm.last_step
    read, busy = sm.bounds(step), use.bounds(step)
    # The step is capped, so that a long one cannot hide a short burst of work.
    memory = memory_activity.bounds(step).high * max(step / LONGEST_LAG, 1)
    if power.bounds(step).high < WAITING_POWER + read.low and memory < _most_memory(busy.low, read.low):
        return False
    sm.cap_last_idle((1 - busy.high) * step)
    return busy.high > read.high + _SAME or busy.low > 2 * read.high + MARGIN


def hidden_work(sm_as_read: Track, use: Track, memory_activity: Track, span: float) -> float:
    """The share of `span` that was proven busy, if memory was more active than SMs and waiting can explain; else 0."""
    busy = use.bounds(span)
    explained = _most_memory(busy.high, sm_as_read.bounds(span).high)
    return busy.low if memory_activity.bounds(span).low > explained + MARGIN else 0.0


def _most_memory(use: float, sm: float) -> float:
    """A GPU that is not busy touches no memory, so idle time gives no room to the bursts between."""
    return WAITING_MEMORY_ACTIVITY * use + 2 * sm
