"""The readings of the past, from Prometheus, for `replay`."""

from bisect import bisect_right
from collections.abc import Iterator, Set
from math import floor
from operator import attrgetter

from msgspec import Struct

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import Readings
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.query import QueryApi
from jobwarden.telemetry.series import Series, reading_names
from jobwarden.telemetry.series_groups import group_series

_LOOKBACKS_A_QUERY = 3

_time = attrgetter("time")


class PastReadings(Struct, frozen=True):
    """What a cycle at `wall` would have read. As there, a job that has ended stays for the lookback, standing still."""

    wall: float
    readings: Readings
    owners: dict[str, tuple[str, str, str]]  # user, account and partition by raw id; empty where the agent hides them


def history(
    config: PrometheusConfig, cluster: str, signals: Set[Signal], start: float, end: float, step: float
) -> Iterator[PastReadings]:
    """One snapshot at `start` and at every `step` after it, up to and including `end`. Raises TelemetryError."""
    if step <= 0:
        raise ValueError("the step must be above zero")
    api, names = QueryApi(config, cluster), reading_names([*signals, Signal.INFO])
    count = floor((end - start) / step) + 1
    # Steps share a query only where their lookbacks overlap; the samples between longer steps are never fetched.
    together = floor(_LOOKBACKS_A_QUERY * config.lookback / step) if step < config.lookback else 1
    for first in range(0, count, together):
        walls = [start + step * number for number in range(first, min(first + together, count))]
        chunk = list(api.select(names, span=walls[-1] - walls[0] + config.lookback, end=walls[-1]).series)
        for wall in walls:
            yield _snapshot(list(_between(chunk, wall - config.lookback, wall)), cluster, wall)


def _between(chunk: list[Series], start: float, end: float) -> Iterator[Series]:
    for series in chunk:
        samples = series.values
        if inside := samples[bisect_right(samples, start, key=_time) : bisect_right(samples, end, key=_time)]:
            yield Series(dict(series.metric), inside)


def _snapshot(found: list[Series], cluster: str, wall: float) -> PastReadings:
    infos = [series for series in found if series.metric.get("__name__") == METRICS[Signal.INFO].name]
    owners: dict[str, tuple[str, str, str]] = {}
    for series in sorted(infos, key=lambda info: (bool(info.metric.get("user")), info.values[-1].time)):
        label = series.metric.get
        owners[label("jobid", "")] = label("user", ""), label("account", ""), label("partition", "")
    readings, _ = choose_readings(group_series(found, cluster), wall, wall)
    return PastReadings(wall, readings, {jobid: owners.get(jobid, ("", "", "")) for jobid in readings})
