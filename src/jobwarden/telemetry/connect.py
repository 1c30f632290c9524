"""Chooses the source of readings that the config asks for."""

from collections.abc import Callable

from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.telemetry.base import Telemetry
from jobwarden.telemetry.direct import DirectTelemetry
from jobwarden.telemetry.prometheus import PrometheusTelemetry


def connect(config: TelemetryConfig, cluster: str, addresses: Callable[[], dict[str, str]] = dict) -> Telemetry:
    """Sends nothing yet. Raises UsageError if a secret or CA file cannot be read."""
    if config.prometheus:
        return PrometheusTelemetry(config.prometheus, cluster)
    return DirectTelemetry(config.agents, cluster, addresses)
