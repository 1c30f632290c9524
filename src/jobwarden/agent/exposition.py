"""A snapshot in Prometheus's text format.

Job series are written here, because the library's encoder took more time than reading every cgroup.
"""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from jobwarden import __version__
from jobwarden.agent.snapshot import JobSnapshot, Snapshot
from jobwarden.model.metrics import ENDED_NAMES, METRICS, Signal
from jobwarden.model.readings import PROVEN_AMD, Mapping

_Lines = defaultdict[Signal, list[tuple[str, float]]]


def labels(**pairs: object) -> str:
    escaped = (str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for value in pairs.values())
    return ",".join(f'{name}="{value}"' for name, value in zip(pairs, escaped, strict=True))


def family(name: str, kind: str, help: str, series: list[tuple[str, float]]) -> str:
    lines = [f"{name}{{{text}}} {v}\n" if type(v) is int else f"{name}{{{text}}} {v:.3f}\n" for text, v in series]
    return f"# HELP {name} {help}\n# TYPE {name} {kind}\n" + "".join(lines)


def render(snapshot: Snapshot, *, user_labels: bool) -> bytes:
    place = labels(cluster=snapshot.cluster, node=snapshot.node)
    series: _Lines = defaultdict(list)
    for job in snapshot.jobs:
        _add_job(series, job, f"{place},{labels(jobid=job.jobid)}", user_labels)
    text = "".join(
        family(metric.name, "counter" if metric.counter else "gauge", metric.help, series[signal])
        for signal, metric in METRICS.items()
        if signal in series
    )
    text += _ended_jobs(snapshot, place)
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_NodeCollector(snapshot))
    return text.encode(errors="replace") + generate_latest(registry)


def _ended_jobs(snapshot: Snapshot, place: str) -> str:
    series: _Lines = defaultdict(list)
    for jobid, reading in snapshot.ended.items():
        _add_job(series, JobSnapshot(jobid, None, reading), f"{place},{labels(jobid=jobid)}", False)
    return "".join(
        family(name, "counter" if METRICS[signal].counter else "gauge", METRICS[signal].help, series[signal])
        for signal, name in ENDED_NAMES.items()
        if signal in series
    )


def _add_job(series: _Lines, job: JobSnapshot, own: str, user_labels: bool) -> None:
    reading, grant = job.reading, job.grant
    user, account = (grant.user, grant.account) if grant and user_labels else ("", "")
    who = labels(user=user, account=account, partition=grant.partition if grant else "")
    mapping = PROVEN_AMD if reading.on_amd and reading.mapping is Mapping.PROVEN else reading.mapping
    run = labels(epoch=reading.epoch, restarts="" if reading.restarts is None else reading.restarts, mapping=mapping)
    series[Signal.INFO].append((f"{own},{who}", 1))
    series[Signal.CLOCK].append((f"{own},{run}", reading.clock))
    for signal, value in reading.values.items():
        series[signal].append((own, value))
    for gpu in reading.gpus:
        held = f"{own},{labels(gpu=gpu.gpu)}"
        facts = labels(index=gpu.index, model=gpu.model, shared="true" if gpu.shared else "false")
        series[Signal.GPU_INFO].append((f"{held},{facts}", 1))
        for signal, value in gpu.values.items():
            series[signal].append((held, value))


class _NodeCollector:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield self._gauge(Signal.AGENT_INFO, {(__version__,): 1})
        yield self._gauge(Signal.SOURCE_UP, {(name,): up for name, up in sorted(self._snapshot.sources.items())})
        for signal, value in self._snapshot.values.items():
            yield self._gauge(signal, {(): value})

    def _gauge(self, signal: Signal, values: dict[tuple[str, ...], float]) -> GaugeMetricFamily:
        metric = METRICS[signal]
        gauge = GaugeMetricFamily(metric.name, metric.help, labels=metric.labels)
        for extra_labels, value in values.items():
            gauge.add_metric((self._snapshot.cluster, self._snapshot.node, *extra_labels), value)
        return gauge
