"""The `telemetry:` section of the evaluator's file."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from jobwarden.model.settings import Duration, Section

Exporter = Literal["jobwarden", "jobstats", "dcgm"]


class PrometheusConfig(Section, frozen=True, kw_only=True):
    url: str  # what comes before /api/v1/query
    token_file: str | None = None
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    timeout: Duration = Duration(45)  # for a whole reply
    lookback: Duration = Duration(120)  # at least two scrape intervals
    ask_agents: bool = True  # for the usage that they fold; the store stands in for one that does not answer
    # These three are for `assess`, and for `replay` of another exporter's history.
    exporter: Exporter | None = None  # whose series to read; by default `assess` finds out, and `replay` reads ours
    node_label: str | None = None  # the label with the scheduler's name of the node
    labels: dict[str, str] = field(default_factory=dict)  # only series that have these are read

    def __post_init__(self) -> None:
        _check_url(self.url, self.ca_file is not None, "http://localhost:9090")
        _check_span("timeout", self.timeout)
        _check_span("lookback", self.lookback)
        if (self.username is None) != (self.password_file is None):
            raise ValueError("username and password_file go together")
        if self.token_file and self.username:
            raise ValueError("give token_file, or username and password_file, not both")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[!-~][ -~]*", value):
                raise ValueError(f"headers: {name[:40]!r} needs a plain name and a value of one ASCII line")
        for name in self.labels:
            if not re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII):
                raise ValueError(f"labels: {name[:40]!r} is not the name of a label")

    @property
    def other_exporter(self) -> Exporter | None:
        return None if self.exporter == "jobwarden" else self.exporter


class AgentsConfig(Section, frozen=True, kw_only=True):
    """How to reach the agents: for usage, and with no Prometheus for readings too."""

    port: Annotated[int, Meta(ge=1, le=65535)] = 9821
    tls: bool = False  # ca_file implies it
    ca_file: str | None = None
    token_file: str | None = None
    timeout: Duration = Duration(5)  # for one agent's whole reply
    url: str | None = None  # in place of port and tls; {node} stands for the scheduler's name of the node

    def __post_init__(self) -> None:
        _check_span("timeout", self.timeout)
        url = self.url_of("node")
        if "{" in url:
            raise ValueError("url: the only placeholder is {node}")
        _check_url(url, self.tls or self.ca_file is not None, "http://{node}.example.org:9821/metrics")

    def url_of(self, node: str) -> str:
        if self.url is not None:
            return self.url.replace("{node}", node)
        return f"{'https' if self.tls or self.ca_file else 'http'}://{node}:{self.port}/metrics"

    def url_at(self, node: str, address: str) -> str | None:
        """With the address in place of the node's name. None if `url` names some other host, such as {node}-ib."""
        parts = urlsplit(self.url_of(node))
        if parts.hostname != node.lower():
            return None
        host = f"[{address}]" if ":" in address else address
        return parts._replace(netloc=host + parts.netloc[len(node) :]).geturl()


class TelemetryConfig(Section, frozen=True, kw_only=True):
    prometheus: PrometheusConfig | None = None  # without it, the agents are scraped directly
    agents: AgentsConfig = field(default_factory=AgentsConfig)


def _check_url(url: str, tls: bool, example: str) -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"url: expected an address such as {example}")
    if "@" in parts.netloc:
        raise ValueError("url: a password or token belongs in its own file, since the url is logged")
    if tls and parts.scheme != "https":
        raise ValueError("url: must start with https:// to use TLS")


def _check_span(key: str, seconds: float) -> None:
    if not 0.1 <= seconds <= 3600:
        raise ValueError(f"{key}: must be between 0.1s and 1h")
