"""Some jobs' readings over a span of the past, from Prometheus, for the recorder."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from msgspec.structs import replace

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.metrics import ENDED_NAMES, METRICS, RECORDED, Signal
from jobwarden.model.readings import Reading
from jobwarden.telemetry.base import JobOnNode, StoredReadings
from jobwarden.telemetry.choose import choose_scrape
from jobwarden.telemetry.query import QueryApi
from jobwarden.telemetry.series import Series, names
from jobwarden.telemetry.series_groups import Ambiguous, Labels, SeriesGroup, group_series, reading_at, values_at

IN_FULL_EVERY = 5  # readings; the others have only the signals that the timelines show

_OF_NODES = names(signal for signal in RECORDED if METRICS[signal].scope == "node")
_OF_JOBS = names(RECORDED) - _OF_NODES | frozenset(ENDED_NAMES.values())
_LIVE_NAMES = {name: METRICS[signal].name for signal, name in ENDED_NAMES.items()}
_DRAWN = frozenset(
    {Signal.CPU, Signal.MEMORY, Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_MEMORY, Signal.GPU_POWER}
)


class JobHistory:
    def __init__(self, config: PrometheusConfig, cluster: str, step: float) -> None:
        """Of scrapes that are less than `step` seconds apart, only some are used."""
        self._api, self._cluster, self._step = QueryApi(config, cluster), cluster, step
        self.lookback: float = config.lookback

    def read(self, jobs: Set[JobOnNode], start: float, end: float) -> StoredReadings:
        nodes, span = {node for _, node in jobs}, end - start
        live, ended = list[Series](), list[Series]()
        for series in self._api.select(_OF_JOBS, nodes, span, end, {jobid for jobid, _ in jobs}).series:
            if name := _LIVE_NAMES.get(series.metric.get("__name__", "")):
                series.metric["__name__"] = name
            (ended if name else live).append(series)
        of_nodes = group_series(self._api.select(_OF_NODES, nodes, min(span, self.lookback), end).series, self._cluster)
        by_source = {group.source: group for group in of_nodes}
        found = StoredReadings({}, {}, {})
        for group in of_nodes:
            newest = max((samples[-1].time for _, _, samples in group.measures), default=0)
            found.scraped_to[group.node] = max(newest, found.scraped_to.get(group.node, 0))
        for job, group in self._chosen(live, jobs):
            found.live[job] = readings = list(self._readings(group))
            if readings and (node := by_source.get(group.source)):
                with suppress(Ambiguous):
                    readings[-1][1].values.update(values_at(node, found.scraped_to[node.node])[0][""])
        for job, group in self._chosen(ended, jobs):
            firsts = sorted((samples[0].time, rank) for rank, (_, samples) in enumerate(group.clocks))
            found.ended[job] = [one for time, rank in firsts if (one := _reading(group, group.clocks[rank][0], time))]
        return found

    def _chosen(self, found: Iterable[Series], jobs: Set[JobOnNode]) -> Iterator[tuple[JobOnNode, SeriesGroup]]:
        """One replica for each job and node, and none where they contradict each other."""
        candidates = defaultdict(list)
        for group in group_series(found, self._cluster):
            candidates[group.jobid, group.node].append(group)
        for job in jobs & candidates.keys():
            with suppress(Ambiguous):
                if scrape := choose_scrape(candidates[job], {group.instance for group in candidates[job]}):
                    yield job, scrape.group

    def _readings(self, group: SeriesGroup) -> Iterator[tuple[float, Reading]]:
        """The first and last scrape of an epoch are always used, and in full, so that its totals are whole."""
        drawn = replace(group, measures=[measure for measure in group.measures if measure[0] in _DRAWN])
        scrapes = sorted(((sample.time, labels) for labels, samples in group.clocks for sample in samples), key=_time)
        edges = {samples[end].time for _, samples in group.clocks for end in (0, -1)}
        used, next_time = 0, 0.0
        for time, labels in scrapes:
            if time >= next_time or time in edges:
                used, next_time = used + 1, time + 0.9 * self._step
                in_full = time in edges or used % IN_FULL_EVERY == 0
                if reading := _reading(group if in_full else drawn, labels, time):
                    yield reading


def _reading(group: SeriesGroup, labels: Labels, time: float) -> tuple[float, Reading] | None:
    try:
        return (time, reading_at(group, labels, time)[0]) if labels["epoch"] else None
    except Ambiguous:
        return None


def _time(scrape: tuple[float, Labels]) -> float:
    return scrape[0]
