"""Finds out whose GPU history a store holds, from its index alone."""

from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.config.telemetry import Exporter, PrometheusConfig
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.period import Period
from jobwarden.model.text import listed
from jobwarden.model.units import DAY, format_time
from jobwarden.telemetry.exporters import EXPORTERS
from jobwarden.telemetry.query import QueryApi, selector

_PROBES = 30  # parts of the period, in each of which the index is asked
_UNREADABLE = {
    "DCGM_FI_DEV_GPU_UTIL": "dcgm-exporter's series with no `hpc_job` label, which needs its --hpc-job-mapping-dir",
    "slurm_job_utilization_gpu": "slurm-job-exporter's series, which jobwarden cannot read",
    "ceems_compute_unit_gpu_index_flag": "CEEMS's series, which jobwarden cannot read",
    "rocm_utilization_percentage": "Omnistat's series, which jobwarden cannot read",
}


class StoredHistory(NamedTuple):
    exporter: Exporter
    config: PrometheusConfig  # with the labels that pick one cluster
    since: float  # there is nothing before
    clusters: list[str]  # every `cluster` label on this exporter's series


def find_history(config: PrometheusConfig, period: Period, cluster: str | None, *, insist: bool) -> StoredHistory:
    """The configured exporter's, or else the longest. With `insist`, no cluster but the one named will do."""
    api, found, refusal = QueryApi(config, ""), [], None
    length = max((period.until - period.since) / _PROBES, DAY)
    starts = [period.since + length * number for number in range(ceil((period.until - period.since) / length))]
    for exporter in [config.exporter] if config.exporter else EXPORTERS:
        clusters = api.label_values("cluster", _selector(exporter, config), period.since, period.until)
        own = config
        if cluster and cluster in clusters:
            own = replace(config, labels=config.labels | {"cluster": cluster})
        elif len(clusters) > 1 or (clusters and insist):
            refusal = f"{config.url} has {EXPORTERS[exporter].title} of these clusters: {listed(clusters)}"
            continue
        wanted = _selector(exporter, own)
        if held := [at for at in starts if api.label_values("__name__", wanted, at, min(at + length, period.until))]:
            found.append((len(held), StoredHistory(exporter, own, held[0], clusters)))
    if found:
        return max(found, key=lambda each: each[0])[1]
    if refusal:
        raise UsageError(f"{refusal}. Name one, with `assess --cluster` or `scheduler.cluster` in the file")
    raise no_history(config, period, config.exporter)


def no_history(config: PrometheusConfig, period: Period, wanted: Exporter | None) -> JobwardenError:
    """The error for a store that gave no job, which says what it has instead."""
    api, has = QueryApi(config, ""), {}
    for exporter, facts in EXPORTERS.items():
        series = selector(facts.names, {}, *facts.matchers)
        if api.label_values("__name__", series, period.since, period.until):
            clusters = api.label_values("cluster", series, period.since, period.until)
            of = f" of the cluster {listed(clusters, 5)}" if clusters else ""
            key = "" if wanted in (None, exporter) else f", which `telemetry.prometheus.exporter: {exporter}` reads"
            has[facts.names[0]] = f"{facts.title}{of}{key}"
    for name in api.label_values("__name__", selector(_UNREADABLE, {}), period.since, period.until):
        has.setdefault(name, _UNREADABLE.get(name, name))
    among = f" in {EXPORTERS[wanted].title}" if wanted else ""
    among += "".join(f' with {name}="{value}"' for name, value in config.labels.items())
    instead = "; and ".join(has.values()) or "no GPU series of jobwarden, Jobstats or dcgm-exporter"
    when = f"from {format_time(period.since)} to {format_time(period.until)}"
    return JobwardenError(f"found no job{among} at {config.url} {when}. For about that time it has {instead}")


def _selector(exporter: Exporter, config: PrometheusConfig) -> str:
    return selector(EXPORTERS[exporter].names, config.labels, *EXPORTERS[exporter].matchers)
