"""Puts a run's coarse and fine timelines on one row of steps: coarse at first, and fine for the last hours."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from math import ceil
from operator import itemgetter

from jobwarden.model.report import Timeline
from jobwarden.model.usage import RECENT_STEP, Measured, Usage

Step = tuple[float, float]  # from and to, in seconds of run time


def steps_of(usage: Usage) -> list[Step]:
    """From the run's start to its last reading."""
    end = max((node.clock + node.offset for node in usage.nodes.values()), default=0.0)
    fine = [each for node in usage.nodes.values() for each in (node, *node.gpus.values()) if each.recent_load.packed]
    fine_from = min(max(each.recent_from for each in fine), end) if fine and usage.step > RECENT_STEP else end
    edges = [index * usage.step for index in range(ceil(fine_from / usage.step))]
    edges += [fine_from + index * RECENT_STEP for index in range(ceil((end - fine_from) / RECENT_STEP))]
    return list(pairwise([*edges, end]))


def loads(measured: Measured, coarse_step: float, steps: list[Step]) -> Timeline:
    """Its load in each step, from the finer timeline that reaches there."""
    coarse, fine = measured.load.points(), measured.recent_load.points() if coarse_step > RECENT_STEP else []

    def load(start: float, end: float) -> float | None:
        if fine and start >= measured.recent_from:
            points, index = fine, int(((start + end) / 2 - measured.recent_from) // RECENT_STEP)
        else:
            points, index = coarse, int((start + end) / 2 // coarse_step)
        return points[index] if index < len(points) else None

    return [load(*step) for step in steps]


def mean_load(timeline: Timeline, steps: list[Step], *spans: Step) -> float | None:
    """Over the steps that lie wholly in one of these spans. None if none of them was observed."""
    known = [
        (point, steps[index][1] - steps[index][0])
        for since, until in spans
        for index in range(bisect_left(steps, since, key=itemgetter(0)), bisect_right(steps, until, key=itemgetter(1)))
        if (point := timeline[index]) is not None
    ]
    seconds = sum(length for _, length in known)
    return sum(point * length for point, length in known) / seconds if seconds else None
