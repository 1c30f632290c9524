"""Chooses the source of readings that the config asks for."""

from collections.abc import Callable

from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.model.units import HOUR, MINUTE
from jobwarden.telemetry.agent_usage import AgentUsageReader
from jobwarden.telemetry.base import Telemetry, UsageSources
from jobwarden.telemetry.direct import DirectTelemetry
from jobwarden.telemetry.job_history import JobHistory
from jobwarden.telemetry.prometheus import PrometheusTelemetry


def connect(config: TelemetryConfig, cluster: str, addresses: Callable[[], dict[str, str]] = dict) -> Telemetry:
    """Sends nothing yet. Raises UsageError if a secret or CA file cannot be read."""
    if config.prometheus:
        return PrometheusTelemetry(config.prometheus, cluster)
    return DirectTelemetry(config.agents, cluster, addresses)


def connect_usage(
    config: TelemetryConfig,
    cluster: str,
    interval: float,
    addresses: Callable[[], dict[str, str]] = dict,
    evaluator: str = "",
) -> UsageSources:
    """As `connect`, for the recorder. An evaluator that acts gives its name."""
    store = JobHistory(config.prometheus, cluster, min(interval, MINUTE)) if config.prometheus else None
    if config.prometheus and not config.prometheus.ask_agents:
        return UsageSources(None, store)
    # The store stands in for an agent that fails, so there is no hurry to ask it again.
    agents = AgentUsageReader(config.agents, cluster, addresses, HOUR if store else MINUTE, evaluator)
    return UsageSources(agents, store, agents.other_evaluator)
