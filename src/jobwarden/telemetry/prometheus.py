"""Readings from Prometheus: one query a cycle, or eleven when only some jobs are read in detail."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from string import digits

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.metrics import METRICS
from jobwarden.model.readings import Readings
from jobwarden.model.text import printable
from jobwarden.telemetry.base import AgentStatus
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.query import QueryApi
from jobwarden.telemetry.series import DETAILED_NAMES, POLICY_NAMES, STATUS_NAMES, agent_statuses, names
from jobwarden.telemetry.tracks import sort_into_tracks

log = logging.getLogger(__name__)

_AT_ONCE = 3  # queries
_NODE_NAMES = DETAILED_NAMES & names(signal for signal, metric in METRICS.items() if metric.scope == "node")


class PrometheusTelemetry:
    def __init__(self, config: PrometheusConfig, cluster: str) -> None:
        self._api = QueryApi(config, cluster)
        self._cluster, self._lookback = cluster, config.lookback
        self._disputed_for: dict[str, int] = {}  # cycles in a row, by node

    def read(self, nodes: Collection[str], detailed: str) -> Readings:
        wanted = frozenset(nodes)
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            replies = pool.map(lambda query: self._api.select(query[0], query[1], self._lookback), _queries(detailed))
            tracks = [t for reply in replies for t in sort_into_tracks(reply, self._cluster) if t.node in wanted]
        finally:
            pool.shutdown(cancel_futures=True)
        readings, disputed = choose_readings(tracks)
        self._disputed_for = {node: self._disputed_for.get(node, 0) + 1 for node in sorted(disputed)}
        # Replicas differ for a moment whenever a job's labels change, which is not worth a line.
        if lasting := [node for node, cycles in self._disputed_for.items() if cycles == 2]:
            log.warning("series contradict each other, and are ignored, on %s", printable(", ".join(lasting)))
        return readings

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        statuses = agent_statuses(self._api.select(STATUS_NAMES))
        return {node: statuses[node] for node in nodes if node in statuses}


def _queries(detailed: str) -> list[tuple[frozenset[str], str]]:
    """Split by job, not by metric, so that no reading is put together from two replies."""
    if set(digits) <= set(detailed):
        return [(DETAILED_NAMES, "")]
    if not detailed:
        return [(POLICY_NAMES, "")]
    # A large cluster. In tenths, the server works on one while we decode another, and no reply is huge.
    tenths = [(DETAILED_NAMES if d in detailed else POLICY_NAMES, f'jobid=~".*{d}[^0-9]*"') for d in digits]
    return [*tenths, (_NODE_NAMES, "")]  # last, so that it holds every scrape that the others do
