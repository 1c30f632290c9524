"""Turns a run's run time into clock time and back. They differ by its suspensions."""

from itertools import pairwise
from typing import NamedTuple

from jobwarden.ledger.records import RunRecord
from jobwarden.model.progress import Suspension

Span = tuple[float, float]  # from and to


class _RunningSpan(NamedTuple):
    start: float  # in run time
    end: float
    shift: float  # clock time minus run time


class RunClock:
    def __init__(self, record: RunRecord) -> None:
        job, known = record.job, record.progress.suspensions
        last_seen = job.ended or record.judged
        if not known and job.last_suspend is not None:  # the first release kept only the time of the last one
            known = (Suspension(job.started, job.last_suspend, job.elapsed - max(last_seen - job.last_suspend, 0)),)
        self._running: list[_RunningSpan] = []
        age, shift = 0.0, job.started
        for each in known:
            if each.until is not None:
                self._running.append(_RunningSpan(age, age := min(max(each.elapsed, age), job.elapsed), shift))
                shift = max(each.until - age, shift)
        self._running.append(_RunningSpan(age, job.elapsed, shift))

        self.end = job.elapsed + shift
        spans = [(one.end + one.shift, then.start + then.shift) for one, then in pairwise(self._running)]
        if known and known[-1].until is None:
            spans.append((self.end, last_seen))
            self.end = max(self.end, last_seen)
        self.suspensions = [(start, end) for start, end in spans if end - start >= 1]

    def spans(self, start: float, end: float) -> list[Span]:
        """A stretch of run time in Unix seconds. A suspension cuts it in two."""
        cut = ((max(start, each.start), min(end, each.end), each.shift) for each in self._running)
        return [(since + shift, until + shift) for since, until, shift in cut if since < until]

    def age(self, moment: float) -> float:
        """The run time at a moment."""
        return sum(min(max(moment - each.shift, each.start), each.end) - each.start for each in self._running)
