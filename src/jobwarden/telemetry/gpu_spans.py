"""Any exporter's samples of a GPU, as unbroken spans of time under one job label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from math import inf
from operator import sub
from statistics import median_low
from typing import NamedTuple

from jobwarden.model.units import MINUTE

UNKNOWN = inf  # a share that cannot be trusted; it wins when samples are merged
FREE = ""  # the job label of a GPU that no job holds
LONGEST_INTERVAL = 5 * MINUTE  # between scrapes
LATE = 1.5  # intervals, after which a scrape counts as missed


class GpuLabels(NamedTuple):
    jobid: str
    node: str
    gpu: str  # unique in the cluster
    model: str = ""
    restarts: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""


class GpuSamples(NamedTuple):
    labels: GpuLabels
    times: list[float]
    shares: list[float]  # 0 to 1, or UNKNOWN
    interval: float | None
    only_raises: bool = False  # a second opinion, which cannot show by itself that the GPU was idle


class GpuSpan(NamedTuple):
    """`shares[n]` stands for the time from `edges[n]` to `edges[n + 1]`, at which it was scraped."""

    labels: GpuLabels
    edges: list[float]
    shares: list[float] | None  # None where only the label is known
    interval: float


def interval_of(times: list[float]) -> float | None:
    """The usual time between scrapes, or None if there are too few to tell."""
    last = times[-16:]
    return min(median_low(map(sub, last[1:], last)), LONGEST_INTERVAL) if len(last) > 3 else None


def spans_of(found: Iterable[GpuSamples]) -> list[GpuSpan]:
    """Of replicas and of several gauges, the highest share counts. A sample covers one interval at most."""
    groups: defaultdict[GpuLabels, list[GpuSamples]] = defaultdict(list)
    for samples in found:
        groups[samples.labels].append(samples)
    intervals = [samples.interval for group in groups.values() for samples in group if samples.interval]
    if not intervals:
        return []
    usual, spans = median_low(intervals), list[GpuSpan]()
    for labels, group in groups.items():
        interval = min(samples.interval or usual for samples in group)
        spans += _split(labels, *_merge(group), interval)
    return spans


def _merge(group: list[GpuSamples]) -> tuple[list[float], list[float]]:
    first, *others = sorted(group, key=lambda samples: samples.only_raises)
    if not first.only_raises and all(other.times == first.times for other in others):
        shares = first.shares
        for other in others:
            shares = [one if one > two else two for one, two in zip(shares, other.shares, strict=True)]
        return first.times, shares
    merged: dict[float, float] = {}
    for samples in (first, *others):
        for time, share in zip(samples.times, samples.shares, strict=True):
            merged[time] = max(share, merged.get(time, UNKNOWN if samples.only_raises else 0))
    times = sorted(merged)
    return times, [merged[time] for time in times]


def _split(labels: GpuLabels, times: list[float], shares: list[float], interval: float) -> Iterator[GpuSpan]:
    cuts, late = [], LATE * interval
    if max(map(sub, times[1:], times), default=0) > late:
        cuts = [number for number, (before, after) in enumerate(pairwise(times), 1) if after - before > late]
    for start, end in pairwise([0, *cuts, len(times)]):
        edges, part = [times[start] - interval, *times[start:end]], shares[start:end]
        if sum(part) < UNKNOWN:
            yield GpuSpan(labels, edges, part, interval)
            continue
        at = 0
        for unknown, same in groupby(part, UNKNOWN.__eq__):
            alike = list(same)
            yield GpuSpan(labels, edges[at : at + len(alike) + 1], None if unknown else alike, interval)
            at += len(alike)
