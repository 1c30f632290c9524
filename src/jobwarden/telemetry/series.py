"""Raw series, as Prometheus returns them and as an agent's page is parsed into."""

from collections.abc import Iterable

from msgspec import Struct

from jobwarden.model.metrics import METRICS, Signal
from jobwarden.telemetry.base import AgentStatus


class Sample(Struct, array_like=True, gc=False):
    time: float  # of the scrape, which all of its samples share
    text: str


class Series(Struct, gc=False):
    metric: dict[str, str]  # the labels, with the name as __name__
    values: tuple[Sample, ...] = ()  # oldest first
    value: Sample | None = None  # in place of `values`, from an instant query


def names(signals: Iterable[Signal]) -> frozenset[str]:
    return frozenset(METRICS[signal].name for signal in signals)


def reading_names(signals: Iterable[Signal]) -> frozenset[str]:
    """With the series that every reading needs."""
    return names([*signals, Signal.CLOCK, Signal.GPU_INFO, Signal.AGENT_INFO])


STATUS_NAMES = names([Signal.AGENT_INFO, Signal.SOURCE_UP])


def agent_statuses(found: Iterable[Series]) -> dict[str, AgentStatus]:
    versions: dict[str, str] = {}
    failing: dict[str, set[str]] = {}
    for series in found:
        labels, sample = series.metric, series.values[-1] if series.values else series.value
        node = labels.get("node", "")
        if labels.get("__name__") == METRICS[Signal.AGENT_INFO].name:
            versions[node] = labels.get("version", "")
        elif sample is None or sample.text not in ("1", "1.0"):
            failing.setdefault(node, set()).add(labels.get("source", ""))
    return {node: AgentStatus(version, tuple(sorted(failing.get(node, ())))) for node, version in versions.items()}
