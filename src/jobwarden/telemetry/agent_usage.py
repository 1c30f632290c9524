"""Jobs' usage from the agents that folded it, for the recorder."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from jobwarden.config.telemetry import AgentsConfig
from jobwarden.model.text import counted, printable
from jobwarden.model.units import MINUTE
from jobwarden.telemetry.agent_client import AgentClient
from jobwarden.telemetry.base import AgentAnswer, TelemetryError

log = logging.getLogger(__name__)

_AT_ONCE = 128


class AgentUsageReader:
    """An agent that fails is left alone for as long as it has failed, up to `longest_wait` seconds."""

    def __init__(
        self,
        config: AgentsConfig,
        cluster: str,
        addresses: Callable[[], dict[str, str]],
        longest_wait: float = MINUTE,
        evaluator: str = "",
    ) -> None:
        """`evaluator` is the name under which other evaluators hear of this one."""
        self._evaluator, self._other = evaluator, ("", -math.inf)
        self._client, self._longest_wait = AgentClient(config, cluster, addresses), longest_wait
        self._failing: dict[str, tuple[float, float]] = {}  # since when, and until when it is left alone

    def usage(self, jobs_on: Mapping[str, Collection[str]]) -> dict[str, AgentAnswer]:
        now = time.monotonic()
        nodes = [node for node in jobs_on if self._failing.get(node, (0, 0))[1] <= now]
        with ThreadPoolExecutor(_AT_ONCE, "usage") as pool:
            attempts = {node: pool.submit(self._client.usage, node, jobs_on[node], self._evaluator) for node in nodes}
        answers, causes, first_failure = {}, [], not self._failing
        for node, attempt in attempts.items():
            try:
                answers[node] = attempt.result()
                self._failing.pop(node, None)
            except TelemetryError as error:
                since = self._failing.get(node, (now, now))[0]
                self._failing[node] = since, time.monotonic() + min(time.monotonic() - since, self._longest_wait)
                causes.append(f"{node}: {error}")
        if other := next((name for answer in answers.values() for name in answer.evaluators), None):
            self._other = printable(other), time.monotonic()
        if causes and first_failure:
            log.info("the recorder cannot ask %s; %s", counted(len(causes), "agent"), printable(causes[0], 400))
        return answers

    def other_evaluator(self, within: float) -> str | None:
        name, seen = self._other
        return name if time.monotonic() - seen <= within else None
