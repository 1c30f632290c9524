"""Asks one node's agent. One of an earlier release ignores the view that is asked for, and answers with its text."""

import math
import re
import time
from collections.abc import Callable, Collection, Iterator, Set
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace

from jobwarden.config.telemetry import AgentsConfig
from jobwarden.model.agent_views import MESSAGEPACK, AgentUsage, ReadingsView, UsageView, readings_query
from jobwarden.model.metrics import RECORDED, Signal
from jobwarden.model.readings import Reading, Readings, Values
from jobwarden.model.text import printable
from jobwarden.model.units import MIB
from jobwarden.model.usage import MOST_STEPS, RECENT_STEPS
from jobwarden.system.http_client import HttpReply
from jobwarden.telemetry.addresses import NodeAddresses
from jobwarden.telemetry.base import AgentAnswer, AgentStatus, TelemetryError
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.exposition import parse_page
from jobwarden.telemetry.series import STATUS_NAMES, Series, agent_statuses, reading_names
from jobwarden.telemetry.series_groups import LARGEST, SMALLEST, group_series
from jobwarden.telemetry.transport import TelemetryClient

LARGEST_PAGE = 16 * MIB
_LONGEST_RUN = 1e9  # seconds

T = TypeVar("T")
View = TypeVar("View", ReadingsView, UsageView)


class AgentClient:
    """Every method raises TelemetryError when it fails. An agent has no say about another node's jobs."""

    def __init__(self, config: AgentsConfig, cluster: str, addresses: Callable[[], dict[str, str]]) -> None:
        self._config, self._cluster = config, cluster
        self._client = TelemetryClient(
            timeout=config.timeout, largest=LARGEST_PAGE, ca_file=config.ca_file, secret_file=config.token_file
        )
        self._addresses = NodeAddresses(addresses, config.timeout)
        self._by_address: set[str] = set()  # the nodes that last answered there, and not under their names

    def readings(self, node: str, signals: Set[Signal]) -> Readings:
        def read(reply: HttpReply) -> Readings:
            if reply.content_type != MESSAGEPACK:
                return self._from_text(reply, node, signals)
            found = self._view(reply, node, ReadingsView).readings
            return {jobid: [sound] for jobid, reading in found.items() if (sound := _sound_reading(reading, node))}

        return self._ask(node, readings_query(signals), read)

    def usage(self, node: str, jobids: Collection[str], evaluator: str = "") -> AgentAnswer:
        def read(reply: HttpReply) -> AgentAnswer:
            now = time.time()
            if reply.content_type != MESSAGEPACK:
                return AgentAnswer(
                    now, {jobid: one for jobid, (one,) in self._from_text(reply, node, RECORDED).items()}
                )
            view = self._view(reply, node, UsageView)
            if not 0 < view.now < LARGEST or not all(_is_sound(run) for runs in view.runs.values() for run in runs):
                raise TelemetryError("its agent gave figures that cannot be true")
            live = {
                jobid: replace(run.last, node=node) for jobid, runs in view.runs.items() for run in runs if run.live
            }
            return AgentAnswer(now, live, view.runs, now - view.now, view.evaluators[:2])

        query = {"view": "usage", "signals": ",".join(RECORDED), "evaluator": evaluator, "job": sorted(jobids)}
        return self._ask(node, urlencode(query, doseq=True, safe=","), read)

    def status(self, node: str) -> AgentStatus | None:
        return self._ask(node, "", lambda reply: agent_statuses(self._series(reply, node, STATUS_NAMES)).get(node))

    def _ask(self, node: str, query: str, read: Callable[[HttpReply], T]) -> T:
        """Tries the way that worked last, which at first is the node's name, and then the others."""
        if not re.fullmatch(r"[\w.-]+", node):
            raise TelemetryError("not a host name")
        failures: dict[str, TelemetryError] = {}
        for url in self._urls(node):
            if url and url not in failures:
                try:
                    found = read(self._client.get(url, query))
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

    def _view(self, reply: HttpReply, node: str, kind: type[View]) -> View:
        try:
            view = msgspec.msgpack.decode(reply.body, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TelemetryError(f"not an agent's answer: {printable(str(error))}") from error
        if (view.cluster, view.node) != (self._cluster, node):
            raise _stranger(view.cluster, view.node)
        return view

    def _from_text(self, reply: HttpReply, node: str, signals: Set[Signal]) -> Readings:
        return choose_readings(group_series(self._series(reply, node, reading_names(signals)), self._cluster))[0]

    def _series(self, reply: HttpReply, node: str, names: frozenset[str]) -> list[Series]:
        accepted, stranger = [], None
        # An agent with no job says who it is too, which shows when an address has passed to another node.
        for series in parse_page(reply.body, names):
            claim = series.metric.get("cluster"), series.metric.get("node")
            if claim == (self._cluster, node):
                accepted.append(series)
            else:
                stranger = claim
        if stranger and not accepted:
            raise _stranger(*stranger)
        return accepted


def _stranger(cluster: str | None, node: str | None) -> TelemetryError:
    return TelemetryError(f"its agent says that it is node {node} of cluster {cluster}")


def _sound_reading(reading: Reading, node: str) -> Reading | None:
    """As from the text: a value that cannot be true is unknown."""
    if not (reading.epoch and 0 <= reading.clock < LARGEST):
        return None
    for values in (reading.values, *(gpu.values for gpu in reading.gpus)):
        _drop_impossible(values)
    return replace(reading, node=node, age=0.0, gpus=tuple(sorted(reading.gpus, key=lambda gpu: gpu.gpu)))


def _drop_impossible(values: Values) -> None:
    for signal in [signal for signal, value in values.items() if not (SMALLEST < value < LARGEST or value == 0)]:
        del values[signal]


def _is_sound(run: AgentUsage) -> bool:
    node = run.usage
    numbers = [
        run.started,
        run.first_read,
        node.since,
        node.read_at or 0,
        *(c.at for g in node.gpus.values() for c in g.changes),
        *(number for gpu in node.gpus.values() for high in gpu.power_highs for number in high),
    ]
    for measured in (node, *node.gpus.values()):
        numbers += [
            measured.recent_from,
            *(n for tally in measured.tallies.values() for n in msgspec.structs.astuple(tally)),
        ]
        for timeline in (measured.load, measured.memory, measured.recent_load):
            if len(timeline.packed) % 4 or len(timeline.packed) > 4 * (MOST_STEPS + RECENT_STEPS):
                return False
            numbers += [timeline.weight, *filter(None, timeline.points())]
    in_range = 0.1 < run.step < _LONGEST_RUN and abs(node.clock) + abs(node.offset) < _LONGEST_RUN
    return in_range and math.isfinite(sum(map(abs, numbers)))
