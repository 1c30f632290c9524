"""What the evaluator asks of its source of readings."""

from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

from jobwarden.model.errors import JobwardenError
from jobwarden.model.readings import Readings


class TelemetryError(JobwardenError):
    """The source failed, or its answer was partial or made no sense."""


class AgentStatus(Struct, frozen=True):
    version: str
    failing_sources: tuple[str, ...]


class Telemetry(Protocol):
    """Every method raises TelemetryError when it fails. A node that is silent is only left out."""

    def read(self, nodes: Collection[str], detailed: Collection[str]) -> Readings:
        """The newest reading of each job on each node.

        All carry the "policy" signals, and those from the nodes in `detailed` the "report" signals too.
        """

    def agents(self, nodes: Collection[str]) -> dict[str, AgentStatus]:
        """The agents that answer, by node."""
