"""Reads the past of each GPU from the series of Jobstats, of dcgm-exporter or of our agent."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from jobwarden.config.telemetry import Exporter, PrometheusConfig
from jobwarden.model.hosts import short_host
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import MAPPING_LABELS, ROUNDING, Mapping
from jobwarden.system.users import user_name
from jobwarden.telemetry.gpu_spans import (
    FREE,
    LONGEST_INTERVAL,
    UNKNOWN,
    GpuLabels,
    GpuSamples,
    GpuSpan,
    interval_of,
    spans_of,
)
from jobwarden.telemetry.query import NumberSeries, QueryApi, selector

DUTY_CYCLE, GRAPHICS_UTIL = "nvidia_gpu_duty_cycle", "nvidia_gpu_graphics_util_percent"
JOB_ID, CGROUP_CPUS = "nvidia_gpu_jobId", "cgroup_cpus"
GPU_UTIL, ENGINE_ACTIVE, MEMORY_USED = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_FB_USED"

_OURS = {METRICS[s].name: s for s in (Signal.INFO, Signal.CLOCK, Signal.GPU_INFO, Signal.GPU_BUSY, Signal.GPU_OBSERVED)}
_OWN_LABELS = {"__name__", "gpu", *(label for signal in _OURS.values() for label in METRICS[signal].extra_labels)}
_NODE_LABELS = ("node", "Hostname", "hostname", "instance")
_EMPTY_MIB = 64  # less than any process takes
_MOSTLY = 0.9  # of the time between two scrapes, that our agent must have observed

Fetch = Callable[..., Iterator[NumberSeries]]


class ExporterFacts(NamedTuple):
    title: str
    names: tuple[str, ...]  # a store with any of these, that also fit the matchers, has this exporter's history
    matchers: tuple[str, ...] = ()


EXPORTERS: dict[Exporter, ExporterFacts] = {
    "jobwarden": ExporterFacts("jobwarden's series", (METRICS[Signal.GPU_BUSY].name,)),
    "jobstats": ExporterFacts("Jobstats' series", (DUTY_CYCLE, GRAPHICS_UTIL)),
    "dcgm": ExporterFacts("dcgm-exporter's series", (GPU_UTIL, ENGINE_ACTIVE), ('hpc_job!=""',)),
}


class SpanReader:
    """Call `read` for one stretch of time after another."""

    def __init__(self, config: PrometheusConfig, exporter: Exporter, *, trust_mig: bool, find_stale: bool) -> None:
        """`find_stale` looks in other series for labels that outlived their jobs, for want of the jobs' end times."""
        self._api, self._config, self._trust_mig, self._find_stale = QueryApi(config, ""), config, trust_mig, find_stale
        self._read = {"jobwarden": self._ours, "jobstats": self._jobstats, "dcgm": self._dcgm}[exporter]
        self._had_cgroup: set[str] = set()
        self._had_memory: set[GpuLabels] = set()
        self.samples = 0  # fetched so far

    def read(self, start: float, end: float) -> list[GpuSpan]:
        """The spans reach some minutes past both times. Raises TelemetryError."""

        def fetch(names: list[str], *matchers: str, jobs: Iterable[str] = ()) -> Iterator[NumberSeries]:
            wanted = selector(names, self._config.labels, *matchers, jobs=jobs)
            for series in self._api.numbers(wanted, start - LONGEST_INTERVAL, end + LONGEST_INTERVAL):
                self.samples += len(series.times)
                yield series

        return spans_of(self._read(fetch))

    def _jobstats(self, fetch: Fetch) -> Iterable[GpuSamples]:
        # Up to v0.2.0 the job is the value of a series of its own. Later it is a label, and one history can have both.
        ids: defaultdict[str, list[NumberSeries]] = defaultdict(list)
        for series in fetch([JOB_ID], 'jobid=""'):
            ids[self._gpu(series.labels, "uuid", "minor_number")].append(series)
        found: list[GpuSamples] = []
        for series in fetch([DUTY_CYCLE, GRAPHICS_UTIL]):
            label, gpu = series.labels.get, self._gpu(series.labels, "uuid", "minor_number")
            jobid = FREE if label("jobid") == "0" else label("jobid", FREE)
            user = _user(label("userid", "")) if jobid else ""
            samples = self._gauge(
                series, GpuLabels(jobid, self._node(series.labels), gpu, label("name", ""), user=user)
            )
            found += _by_job_id(samples, ids[gpu]) if "jobid" not in series.labels and gpu in ids else [samples]
        return self._with_cgroups(found, fetch) if self._find_stale else found

    def _with_cgroups(self, found: list[GpuSamples], fetch: Fetch) -> Iterator[GpuSamples]:
        """Cuts each job's samples where its cgroup went. A store may have no cgroups, or name them otherwise."""
        jobs = {samples.labels.jobid for samples in found} - {FREE}
        last: dict[str, float] = {}
        for series in fetch([CGROUP_CPUS], 'step=""', 'task=""', jobs=jobs) if jobs else ():
            jobid = series.labels["jobid"]
            last[jobid] = max(last.get(jobid, 0), series.times[-1])
        self._had_cgroup = jobs if last else self._had_cgroup & jobs
        for samples in found:
            jobid, kept = samples.labels.jobid, len(samples.times)
            if jobid in self._had_cgroup:
                kept = bisect_right(samples.times, last.get(jobid, 0) + (samples.interval or 0) / 2)
            if kept:
                yield samples._replace(times=samples.times[:kept], shares=samples.shares[:kept])

    def _dcgm(self, fetch: Fetch) -> Iterator[GpuSamples]:
        def labels_of(series: NumberSeries) -> GpuLabels:
            label, gpu = series.labels.get, self._gpu(series.labels, "UUID", "gpu")
            return GpuLabels(label("hpc_job", FREE).strip(), self._node(series.labels), gpu, label("modelName", ""))

        for series in fetch([GPU_UTIL, ENGINE_ACTIVE]):
            yield self._gauge(series, labels_of(series))
        # A job that has emptied its GPU's memory may have ended, and left its label behind.
        had_memory, self._had_memory = self._had_memory, set()
        for series in fetch([MEMORY_USED], 'hpc_job!=""') if self._find_stale else ():
            labels, shares = labels_of(series), []
            used = labels in had_memory
            for mib in series.values:
                used |= mib >= _EMPTY_MIB
                shares.append(UNKNOWN if used and mib < _EMPTY_MIB else 0.0)
            if used:
                self._had_memory.add(labels)
            yield GpuSamples(labels, series.times, shares, interval_of(series.times), only_raises=True)

    def _ours(self, fetch: Fetch) -> Iterator[GpuSamples]:
        jobs: defaultdict[frozenset[tuple[str, str]], list[NumberSeries]] = defaultdict(list)
        for series in fetch(list(_OURS)):
            jobs[frozenset(pair for pair in series.labels.items() if pair[0] not in _OWN_LABELS)].append(series)
        for found in jobs.values():
            of = {signal: [each for each in found if each.labels["__name__"] == name] for name, signal in _OURS.items()}
            owner = max((info.labels for info in of[Signal.INFO]), key=len, default={})
            user, account, partition = (owner.get(key, "") for key in METRICS[Signal.INFO].extra_labels)
            for card in of[Signal.GPU_INFO]:
                label, uuid = card.labels.get, card.labels.get("gpu", "")
                trusted = label("shared") != "true" and (self._trust_mig or not uuid.startswith("MIG-"))
                busy, observed = (
                    _by_time(each for each in of[signal] if each.labels.get("gpu") == uuid)
                    for signal in (Signal.GPU_BUSY, Signal.GPU_OBSERVED)
                )
                for clock in of[Signal.CLOCK]:
                    node, restarts = label("node", ""), clock.labels.get("restarts", "")
                    who = restarts, user, account, partition
                    labels = GpuLabels(label("jobid", ""), node, f"{node}/{uuid}", label("model", ""), *who)
                    proven = trusted and MAPPING_LABELS.get(clock.labels.get("mapping", "")) is Mapping.PROVEN
                    times, shares = _counter_shares(clock, set(card.times), busy, observed if proven else {})
                    if times:
                        yield GpuSamples(labels, times, shares, interval_of(clock.times))

    def _gauge(self, series: NumberSeries, labels: GpuLabels) -> GpuSamples:
        values, interval = series.values, interval_of(series.times)
        if series.labels["__name__"] in (DUTY_CYCLE, GPU_UTIL):
            shares = [value / 100 if 0 <= value <= 100 else UNKNOWN for value in values]
            return GpuSamples(labels, series.times, shares, interval)
        # The profiling gauges can be a false 0, and can pass 1. A MIG slice has no other.
        stands_alone = self._trust_mig and series.labels.get("GPU_I_ID", "").isdecimal()
        invalid = UNKNOWN if stands_alone else 0.0
        shares = [value if 0 <= value <= 1 else 1.0 if value > 1 else invalid for value in values]
        return GpuSamples(labels, series.times, shares, interval, only_raises=not stands_alone)

    def _node(self, labels: dict[str, str]) -> str:
        names = (self._config.node_label,) if self._config.node_label else _NODE_LABELS
        return _host(next((labels[name] for name in names if name in labels), ""))

    def _gpu(self, labels: dict[str, str], uuid: str, number: str) -> str:
        """Jobstats gives a MIG slice a UUID of its own, and dcgm-exporter that of its card."""
        part = labels.get("GPU_I_ID", "") if uuid == "UUID" else ""
        return f"{self._node(labels)}/{labels.get(uuid) or labels.get(number, '')}/{part}"


def _by_job_id(samples: GpuSamples, ids: list[NumberSeries]) -> Iterator[GpuSamples]:
    if len(ids) == 1 and ids[0].times == samples.times:
        values = ids[0].values
    else:
        by_time = _by_time(ids)
        values = [by_time.get(time, 0) for time in samples.times]
    start = 0
    for value, same in groupby(values):
        end = start + len(list(same))
        labels = samples.labels._replace(jobid=f"{value:.0f}" if value > 0 else FREE)
        yield samples._replace(labels=labels, times=samples.times[start:end], shares=samples.shares[start:end])
        start = end


def _counter_shares(
    clock: NumberSeries, held: set[float], busy: dict[float, float], observed: dict[float, float]
) -> tuple[list[float], list[float]]:
    """Each scrape's share since the one before, within the clock's epoch. Counters start at 0 with the job."""
    times, shares = [], []
    was_age = was_busy = was_observed = 0.0
    for time, age in zip(clock.times, clock.values, strict=True):
        if time not in held:
            continue
        share = UNKNOWN
        if time in busy and time in observed:
            worked, seen, passed = busy[time] - was_busy, observed[time] - was_observed, age - was_age
            if 0 < _MOSTLY * passed <= seen and passed <= LONGEST_INTERVAL and 0 <= worked <= seen + ROUNDING:
                share = min(worked / seen, 1)
            was_age, was_busy, was_observed = age, busy[time], observed[time]
        times.append(time)
        shares.append(share)
    return times, shares


def _by_time(found: Iterable[NumberSeries]) -> dict[float, float]:
    values: dict[float, float] = {}
    for series in found:
        values.update(zip(series.times, series.values, strict=True))
    return values


@lru_cache(maxsize=4096)
def _host(instance: str) -> str:
    """Without the port and the domain. An IP address stays whole."""
    host, _, port = instance.rpartition(":")
    host = host if host and port.isdecimal() else instance
    return host if host.replace(".", "").isdecimal() else short_host(host)


@lru_cache(maxsize=4096)
def _user(uid: str) -> str:
    return user_name(int(uid)) if uid.isdecimal() and len(uid) < 10 else uid
