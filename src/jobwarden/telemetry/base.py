"""What the enforcer and the recorder ask of their sources."""

from collections.abc import Callable, Collection, Mapping, Set
from typing import Protocol

from msgspec import Struct

from jobwarden.model.agent_views import AgentUsage
from jobwarden.model.errors import JobwardenError
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Reading, Readings


class TelemetryError(JobwardenError):
    """The source failed, or its answer was partial or made no sense."""


class AgentStatus(Struct, frozen=True):
    version: str
    failing_sources: tuple[str, ...]


class Telemetry(Protocol):
    """Every method raises TelemetryError when it fails. A node that is silent is only left out."""

    def read(self, nodes: Collection[str], signals: Set[Signal]) -> Readings:
        """The newest reading of each job on each node, with these signals."""

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        """The agents that answer, by node."""


class AgentAnswer(Struct, frozen=True):
    """What an agent has of some jobs, by raw id."""

    at: float  # by this host's clock
    live: dict[str, Reading]  # the newest of each job that runs
    runs: dict[str, list[AgentUsage]] = {}  # none from an agent of an earlier release
    skew: float = 0.0  # seconds by which its wall clock is behind this host's
    evaluators: list[str] = []  # others that act, and have asked it since we last did


class Agents(Protocol):
    def usage(self, jobs_on: Mapping[str, Collection[str]]) -> dict[str, AgentAnswer]:
        """Takes raw ids by node. A node that is silent is left out. Several threads may call it at once."""


JobOnNode = tuple[str, str]  # a raw id and a node


class StoredReadings(Struct, frozen=True):
    """Readings with their times in Unix seconds, oldest first."""

    live: dict[JobOnNode, list[tuple[float, Reading]]]
    ended: dict[JobOnNode, list[tuple[float, Reading]]]  # the last readings of runs, and when they were first scraped
    scraped_to: dict[str, float]  # by node


class Store(Protocol):
    lookback: float

    def read(self, jobs: Set[JobOnNode], start: float, end: float) -> StoredReadings:
        """After `start`, and up to and including `end`. Raises TelemetryError."""


class UsageSources(Struct, frozen=True):
    agents: Agents | None = None
    store: Store | None = None
    other_evaluator: Callable[[float], str | None] = lambda within: None  # one that was seen in so many seconds
