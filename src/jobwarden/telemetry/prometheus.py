"""Readings from Prometheus: one query a cycle, or up to 50 when only some nodes are read in detail."""

import logging
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from typing import NamedTuple

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import Readings, merge_readings
from jobwarden.model.text import printable
from jobwarden.telemetry.base import AgentStatus
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.query import QueryApi, QueryResult
from jobwarden.telemetry.series import DETAILED_NAMES, POLICY_NAMES, STATUS_NAMES, agent_statuses
from jobwarden.telemetry.series_groups import group_series

log = logging.getLogger(__name__)

_AT_ONCE = 3  # queries


class _Part(NamedTuple):
    """What one query asks for. It holds whole nodes, so that no reading is put together from two replies."""

    names: frozenset[str]
    nodes: frozenset[str]


class PrometheusTelemetry:
    def __init__(self, config: PrometheusConfig, cluster: str) -> None:
        self._api = QueryApi(config, cluster)
        self._cluster, self._lookback = cluster, config.lookback
        self._disputed_for: dict[str, int] = {}  # reads in a row, by node

    def read(self, nodes: Collection[str], detailed: Collection[str]) -> Readings:
        began, parts = time.monotonic(), _parts(frozenset(nodes), frozenset(detailed))

        def select(part: _Part) -> QueryResult:
            whole_cluster = len(parts) == 1 and part.names is DETAILED_NAMES
            return self._api.select(part.names, () if whole_cluster else part.nodes, self._lookback)

        found: list[Readings] = []
        disputed: set[str] = set()
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            # The server works on the next parts while we decode this one.
            for part, reply in zip(parts, pool.map(select, parts), strict=True):
                groups = (group for group in group_series(reply.series, self._cluster) if group.node in part.nodes)
                readings, contradicted = choose_readings(groups, reply.answered - (reply.asked - began), reply.answered)
                found.append(readings)
                disputed |= contradicted
        finally:
            pool.shutdown(cancel_futures=True)
        self._note_disputes(nodes, disputed)
        return merge_readings(found)

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        statuses = agent_statuses(self._api.select(STATUS_NAMES).series)
        return {node: statuses[node] for node in nodes if node in statuses}

    def clusters(self) -> set[str]:
        """The `cluster` labels of all agents in the store."""
        return self._api.cluster_labels(METRICS[Signal.AGENT_INFO].name)

    def clock(self) -> float:
        """The store's time, in whole Unix seconds."""
        return self._api.select(STATUS_NAMES, ["-"]).answered

    def _note_disputes(self, asked: Collection[str], nodes: set[str]) -> None:
        """Replicas differ for a moment whenever a job's labels change, which is not worth a line."""
        counts = {node: self._disputed_for.get(node, 0) + 1 for node in sorted(nodes)}
        self._disputed_for = {node: count for node, count in self._disputed_for.items() if node not in asked} | counts
        if lasting := [node for node, count in counts.items() if count == 2]:
            log.warning("series contradict each other, and are ignored, on %s", printable(", ".join(lasting)))


def _parts(nodes: frozenset[str], detailed: frozenset[str]) -> list[_Part]:
    if nodes <= detailed:
        return [_Part(DETAILED_NAMES, nodes)]
    # About 15,000 series a reply, on nodes of 8 GPUs: each is decoded and freed before memory piles up.
    plain = _split(POLICY_NAMES, nodes - detailed, least_nodes=320, most_parts=30)
    return plain + _split(DETAILED_NAMES, nodes & detailed, least_nodes=60, most_parts=20)


def _split(names: frozenset[str], nodes: frozenset[str], *, least_nodes: int, most_parts: int) -> list[_Part]:
    ordered, size = sorted(nodes), max(ceil(len(nodes) / most_parts), least_nodes)
    return [_Part(names, frozenset(ordered[start : start + size])) for start in range(0, len(nodes), size)]
