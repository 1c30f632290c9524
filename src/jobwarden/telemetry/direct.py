"""Readings straight from the agents, for a site with no Prometheus."""

import logging
import random
import re
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from jobwarden.config.telemetry import AgentsConfig
from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import Readings, merge_readings
from jobwarden.model.text import counted, printable
from jobwarden.model.units import MIB
from jobwarden.telemetry.addresses import NodeAddresses
from jobwarden.telemetry.base import AgentStatus, TelemetryError
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.exposition import parse_page
from jobwarden.telemetry.series import DETAILED_NAMES, POLICY_NAMES, STATUS_NAMES, Series, agent_statuses
from jobwarden.telemetry.series_groups import group_series
from jobwarden.telemetry.transport import TelemetryClient

log = logging.getLogger(__name__)

LARGEST_PAGE = 16 * MIB
_AT_ONCE = 128  # in each of two pools, which keeps well within the usual 1,024 open files
_TIMEOUTS_A_ROUND = 4
_WAIT_FOR_SILENT = 0.25  # seconds
_IDENTITY = frozenset({METRICS[Signal.AGENT_INFO].name})

Result = TypeVar("Result")


class DirectTelemetry:
    def __init__(self, config: AgentsConfig, cluster: str, addresses: Callable[[], dict[str, str]] = dict) -> None:
        self._config, self._cluster = config, cluster
        self._client = TelemetryClient(
            timeout=config.timeout, largest=LARGEST_PAGE, ca_file=config.ca_file, secret_file=config.token_file
        )
        # Silent agents have their own threads and are hardly waited for, so that they delay one cycle and not all.
        self._pool = ThreadPoolExecutor(_AT_ONCE, "scrape")
        self._silent_pool = ThreadPoolExecutor(_AT_ONCE, "retry")
        self._silent: dict[str, Future[Any]] = {}  # with the latest attempt
        self._addresses = NodeAddresses(addresses, config.timeout)
        self._by_address: set[str] = set()  # the nodes that last answered there, and not under their names

    def read(self, nodes: Collection[str], detailed: Collection[str]) -> Readings:
        def read_node(node: str) -> Readings:
            found = self._scrape(node, DETAILED_NAMES if node in detailed else POLICY_NAMES)
            return choose_readings(group_series(found, self._cluster))[0]

        return merge_readings(readings for _, readings in sorted(self._ask_all(nodes, read_node).items()))

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        answers = self._ask_all(nodes, lambda node: agent_statuses(self._scrape(node, STATUS_NAMES)))
        return {node: statuses[node] for node, statuses in answers.items() if node in statuses}

    def _scrape(self, node: str, names: frozenset[str]) -> list[Series]:
        """Tries the way that worked last, which at first is the node's name, and then the others."""
        if not re.fullmatch(r"[\w.-]+", node):
            raise TelemetryError("not a host name")
        failures: dict[str, TelemetryError] = {}
        for url in self._urls(node):
            if url and url not in failures:
                try:
                    found = self._scrape_url(url, node, names)
                except TelemetryError as error:
                    failures[url] = error
                    continue
                if url == self._config.url_of(node):
                    self._by_address.discard(node)
                else:
                    self._by_address.add(node)
                return found
        raise TelemetryError("; ".join(map(str, failures.values())))

    def _urls(self, node: str) -> Iterator[str | None]:
        """Lazy, so that the scheduler is not asked as long as the names work."""
        if node in self._by_address and (address := self._addresses.known(node)):
            yield self._config.url_at(node, address)
        yield self._config.url_of(node)
        if self._config.url_at(node, node) and (address := self._addresses.current(node)):
            yield self._config.url_at(node, address)

    def _scrape_url(self, url: str, node: str, names: frozenset[str]) -> list[Series]:
        """Only what the agent says of its own node: it has no say about another's jobs."""
        accepted, stranger = [], None
        # An agent with no job says who it is too, which shows when an address has passed to another node.
        for series in parse_page(self._client.get(url).body, names | _IDENTITY):
            claim = series.metric.get("cluster"), series.metric.get("node")
            if claim == (self._cluster, node):
                accepted.append(series)
            else:
                stranger = claim
        if stranger and not accepted:
            raise TelemetryError(f"its agent says that it is node {stranger[1]} of cluster {stranger[0]}")
        return [series for series in accepted if series.metric["__name__"] in names]

    def _ask_all(self, nodes: Collection[str], ask: Callable[[str], Result]) -> dict[str, Result]:
        deadline = time.monotonic() + _TIMEOUTS_A_ROUND * self._config.timeout

        def attempt(node: str) -> Result:
            if time.monotonic() > deadline:
                raise TelemetryError("its turn did not come in time")
            return ask(node)

        # A late answer shows that the agent is back. It is not used, since it is a cycle old.
        self._silent = {node: last for node, last in self._silent.items() if not _succeeded(last)}
        attempts: dict[str, Future[Result]] = {}
        for node in random.sample(sorted(set(nodes)), len(set(nodes))):  # so that no node is always last in the queue
            if node not in self._silent:
                attempts[node] = self._pool.submit(attempt, node)
            elif self._silent[node].done():
                attempts[node] = self._silent_pool.submit(attempt, node)
        wait(attempts.values(), _WAIT_FOR_SILENT)
        wait([attempts[node] for node in attempts.keys() - self._silent.keys()], deadline - time.monotonic())
        answers = {node: future.result() for node, future in attempts.items() if _succeeded(future)}
        self._note_silence({node: future for node, future in attempts.items() if node not in answers}, answers)
        return answers

    def _note_silence(self, failed: dict[str, Future[Any]], answered: Collection[str]) -> None:
        if new := sorted(failed.keys() - self._silent.keys()):
            first = failed[new[0]]
            cause = first.exception() if first.done() else "no answer in time"
            log.warning("%s went silent; %s", counted(len(new), "agent"), printable(f"{new[0]}: {cause}", 400))
        self._silent = {node: last for node, last in (self._silent | failed).items() if node not in answered}


def _succeeded(attempt: Future[Any]) -> bool:
    return attempt.done() and attempt.exception() is None
