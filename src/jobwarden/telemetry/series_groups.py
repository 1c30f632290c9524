"""Sorts series by job and by who scraped them, and builds a reading from the samples of one scrape.

This runs for every series of the cluster in every cycle, so its loops are kept lean.
"""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import MAPPING_LABELS, GpuReading, Mapping, Reading, Values
from jobwarden.model.rule_metrics import BESIDE_SM, GPU_POWER, GPU_SM_ACTIVITY
from jobwarden.telemetry.series import Sample, Series

Samples = tuple[Sample, ...]
Labels = dict[str, str]

SMALLEST, LARGEST = 1e-9, 2e19  # no agent says more or less, but for 0, and shares would overflow

_KINDS = {metric.name: (signal, metric.scope == "gpu", metric.extra_labels) for signal, metric in METRICS.items()}
_POLICY = frozenset(signal for signal, metric in METRICS.items() if metric.use == "policy").union(
    BESIDE_SM, GPU_POWER.signals, GPU_SM_ACTIVITY.signals
)
_TIME = attrgetter("time")


class SeriesGroup(Struct, gc=False):
    """What one replica has from one target about one job, or about the node itself if `jobid` is empty."""

    node: str
    jobid: str
    instance: str
    source: tuple[str, ...]  # the values of every label but the job's own
    clocks: list[tuple[Labels, Samples]]  # several, when a label changed
    cards: list[tuple[str, Labels, Samples]]
    measures: list[tuple[Signal, str, Samples]]  # with the GPU, if any


class Scrape(Struct, gc=False):
    group: SeriesGroup
    reading: Reading
    time: float
    clock_samples: Samples


class Ambiguous(Exception):
    """One scrape gives two answers to one question."""


def group_series(found: Iterable[Series], cluster: str) -> list[SeriesGroup]:
    """Uses up the series' labels."""
    groups: dict[tuple[str, ...], SeriesGroup] = {}
    for series in found:
        labels = series.metric
        kind = _KINDS.get(labels.pop("__name__", ""))
        if kind is None or not series.values or labels.get("cluster") != cluster:
            continue
        signal, on_gpu, extra_labels = kind
        extras = {name: labels.pop(name, "") for name in extra_labels} if extra_labels else None
        # Sites also put these two on their targets, and then every series has them.
        gpu = labels.pop("gpu", "")
        labels.pop("model", None)
        if on_gpu and not gpu:
            continue
        key = tuple(labels.values())
        group = groups.get(key)
        if group is None:
            jobid = labels.pop("jobid", "")
            source = tuple(labels.values())
            group = groups[key] = SeriesGroup(
                labels.get("node", ""), jobid, labels.get("instance", ""), source, [], [], []
            )
        if extras is None:
            group.measures.append((signal, gpu if on_gpu else "", series.values))
        elif signal is Signal.CLOCK:
            group.clocks.append((extras, series.values))
        elif signal is Signal.GPU_INFO:
            group.cards.append((gpu, extras, series.values))
    return list(groups.values())


def newest_scrape(group: SeriesGroup) -> Scrape | None:
    """The newest, or the one before if the newest lacks policy signals: a store may have taken in only half of it."""
    newest: tuple[Labels, Samples] | None = None
    for labels, samples in group.clocks:
        while samples and _number(samples[-1].text) is None:  # VictoriaMetrics ends a series with NaN
            samples = samples[:-1]
        if samples and (newest is None or samples[-1].time > newest[1][-1].time):
            newest = labels, samples
    if newest is None or not newest[0]["epoch"]:
        return None
    labels, samples = newest
    time = samples[-1].time
    reading, whole = reading_at(group, labels, time)
    if not whole and len(samples) > 1 and _number(samples[-2].text) is not None:
        earlier, _ = reading_at(group, labels, samples[-2].time)
        if _policy_signals(earlier) > _policy_signals(reading):
            return Scrape(group, earlier, samples[-2].time, samples)
    return Scrape(group, reading, time, samples)


def values_at(group: SeriesGroup, time: float) -> tuple[dict[str, Values], bool]:
    """The values by GPU, with the job's own under "", and whether every series had one."""
    found: dict[str, Values] = {"": {}}
    whole = True
    for signal, gpu, samples in group.measures:
        value = _value_at(samples, time)
        if value is None:
            whole = False
        elif gpu not in found:
            found[gpu] = {signal: value}
        elif found[gpu].setdefault(signal, value) != value:
            raise Ambiguous
    return found, whole


def reading_at(group: SeriesGroup, labels: Labels, time: float) -> tuple[Reading, bool]:
    """The reading of the scrape at that time, whose clock has these labels, and whether every series had a value."""
    clocks = [clock for _, samples in group.clocks if (clock := _value_at(samples, time)) is not None]
    if len(clocks) != 1:
        raise Ambiguous
    values, whole = values_at(group, time)
    own = values.pop("")
    gpus: dict[str, GpuReading] = {}
    for gpu, card, samples in group.cards:
        if _value_at(samples, time) is None:
            whole = False
        elif gpu in gpus:
            raise Ambiguous
        else:
            gpus[gpu] = GpuReading(gpu, card["index"], values.pop(gpu, {}), card["model"], card["shared"] == "true")
    mapping = MAPPING_LABELS.get(labels["mapping"], Mapping.UNPROVEN)
    if values and mapping is Mapping.PROVEN:  # a GPU is measured but not described, so the list of GPUs is short
        mapping = Mapping.UNPROVEN
    restarts = labels["restarts"]
    count = int(restarts) if restarts.isdecimal() and len(restarts) < 10 else None
    in_order = tuple([gpus[gpu] for gpu in sorted(gpus)])
    return Reading(group.node, labels["epoch"], clocks[0], own, in_order, mapping, count), whole


def _value_at(samples: Samples, time: float) -> float | None:
    if (last := samples[-1]).time == time:
        return _number(last.text)
    found = samples[bisect_left(samples, time, key=_TIME)] if time < last.time else last
    return _number(found.text) if found.time == time else None


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if SMALLEST < value < LARGEST or value == 0 else None


def _policy_signals(reading: Reading) -> int:
    return len(_POLICY & reading.values.keys()) + sum(1 + len(_POLICY & gpu.values.keys()) for gpu in reading.gpus)
