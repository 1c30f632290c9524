"""Readings straight from the agents, for a site with no Prometheus."""

import logging
import random
import time
from collections.abc import Callable, Collection, Set
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from jobwarden.config.telemetry import AgentsConfig
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Readings, merge_readings
from jobwarden.model.text import counted, printable
from jobwarden.telemetry.agent_client import AgentClient
from jobwarden.telemetry.base import AgentStatus, TelemetryError

log = logging.getLogger(__name__)

_AT_ONCE = 128  # in each of two pools, which keeps well within the usual 1,024 open files
_TIMEOUTS_A_ROUND = 4
_WAIT_FOR_SILENT = 0.25  # seconds

Result = TypeVar("Result")


class DirectTelemetry:
    def __init__(self, config: AgentsConfig, cluster: str, addresses: Callable[[], dict[str, str]] = dict) -> None:
        self._config, self._client = config, AgentClient(config, cluster, addresses)
        # Silent agents have their own threads and are hardly waited for, so that they delay one cycle and not all.
        self._pool = ThreadPoolExecutor(_AT_ONCE, "scrape")
        self._silent_pool = ThreadPoolExecutor(_AT_ONCE, "retry")
        self._silent: dict[str, Future[Any]] = {}  # with the latest attempt

    def read(self, nodes: Collection[str], signals: Set[Signal]) -> Readings:
        answers = self._ask_all(nodes, lambda node: self._client.readings(node, signals))
        return merge_readings(answers[node] for node in sorted(answers))

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        return {node: status for node, status in self._ask_all(nodes, self._client.status).items() if status}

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
