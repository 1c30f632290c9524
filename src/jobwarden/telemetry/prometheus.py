"""Readings from Prometheus: one query for every few hundred nodes, and at most 50 a cycle."""

import logging
import time
from collections.abc import Collection, Set
from concurrent.futures import ThreadPoolExecutor
from math import ceil

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import Readings, merge_readings
from jobwarden.model.text import printable
from jobwarden.telemetry.base import AgentStatus
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.query import QueryApi, QueryResult
from jobwarden.telemetry.series import STATUS_NAMES, agent_statuses, reading_names
from jobwarden.telemetry.series_groups import group_series

log = logging.getLogger(__name__)

_AT_ONCE, _MOST_QUERIES = 3, 50
_NODES_A_QUERY = 200  # some 6,000 series on nodes of 8 GPUs: each reply is decoded and freed before memory piles up


class PrometheusTelemetry:
    def __init__(self, config: PrometheusConfig, cluster: str) -> None:
        self._api = QueryApi(config, cluster)
        self._cluster, self._lookback = cluster, config.lookback
        self._disputed_for: dict[str, int] = {}  # reads in a row, by node

    def read(self, nodes: Collection[str], signals: Set[Signal]) -> Readings:
        began, names, ordered = time.monotonic(), reading_names(signals), sorted(set(nodes))
        # A query holds whole nodes, so that no reading is put together from two replies.
        size = max(ceil(len(ordered) / _MOST_QUERIES), _NODES_A_QUERY)
        parts = [frozenset(ordered[start : start + size]) for start in range(0, len(ordered), size)]

        def select(part: frozenset[str]) -> QueryResult:
            return self._api.select(names, part, self._lookback)

        found: list[Readings] = []
        disputed: set[str] = set()
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            # The server works on the next parts while we decode this one.
            for part, reply in zip(parts, pool.map(select, parts), strict=True):
                groups = (group for group in group_series(reply.series, self._cluster) if group.node in part)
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
