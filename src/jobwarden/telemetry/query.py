"""The query API of Prometheus, VictoriaMetrics, Thanos and Mimir. Anything short of a whole answer fails."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from math import ceil
from operator import itemgetter
from typing import NamedTuple, TypeVar

import msgspec

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.model.text import printable
from jobwarden.model.units import GIB
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.series import Series
from jobwarden.telemetry.transport import TelemetryClient

LARGEST_REPLY = 2 * GIB

# Thanos would splice replicas series by series, and both it and VictoriaMetrics would answer in part.
_WHOLE_AND_RAW = {"dedup": "false", "partial_response": "false", "deny_partial_response": "1"}


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[msgspec.Raw]  # decoded one by one, so that the labels of a million series are never held at once


class _QueryReply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class _LabelReply(msgspec.Struct):
    data: list[str] | None


class _NumberPairs(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]] = []


class NumberSeries(NamedTuple):
    """A series in the form that suits millions of samples."""

    labels: dict[str, str]
    times: list[float]
    values: list[float]


Decoded = TypeVar("Decoded")

_decode_series = msgspec.json.Decoder(Series).decode
_decode_numbers = msgspec.json.Decoder(_NumberPairs, strict=False).decode
_first, _second = itemgetter(0), itemgetter(1)


class QueryResult(NamedTuple):
    series: Iterator[Series]
    answered: float  # by the store's clock
    asked: float  # by this host's monotonic clock


class QueryApi:
    def __init__(self, config: PrometheusConfig, cluster: str) -> None:
        self._api = config.url.rstrip("/") + "/api/v1"
        self._url = f"{self._api}/query"
        self._cluster = cluster
        self._options = _WHOLE_AND_RAW | {"timeout": f"{config.timeout:f}"}
        self._client = TelemetryClient(
            timeout=config.timeout,
            largest=LARGEST_REPLY,
            ca_file=config.ca_file,
            secret_file=config.token_file or config.password_file,
            username=config.username,
            headers=config.headers,
        )

    def select(
        self,
        names: Collection[str],
        nodes: Collection[str] = (),
        span: float | None = None,
        end: float | None = None,
        jobs: Collection[str] = (),
    ) -> QueryResult:
        """The raw samples of `span` seconds, or else the current values. By default of every node, and as of now."""
        matchers = [f"__name__=~{_any_of(names)}", f"cluster={_quoted(self._cluster)}"]
        if nodes:
            matchers.append(f"node=~{_any_of(nodes)}")
        if jobs:
            matchers.append(f"jobid=~{_any_of(jobs)}")
        query = "{" + ",".join(matchers) + "}" + (f"[{ceil(span)}s]" if span else "")
        params = self._options | {"query": query} | ({} if end is None else {"time": f"{end:.3f}"})
        return self._ask(params, "matrix" if span else "vector")

    def cluster_labels(self, name: str) -> set[str]:
        """The values of `cluster` on the series with this name."""
        found = self._ask(self._options | {"query": f"count by (cluster) ({name})"}, "vector")
        return {series.metric.get("cluster", "") for series in found.series}

    def numbers(self, selector: str, start: float, end: float) -> Iterator[NumberSeries]:
        """The raw samples between two times, of any exporter."""
        params = self._options | {"query": f"{selector}[{ceil(end - start)}s]", "time": f"{end:.3f}"}
        for found in self._decode(self._client.ask(self._url, params).body, "matrix", _decode_numbers):
            if found.values:
                yield NumberSeries(found.metric, list(map(_first, found.values)), list(map(_second, found.values)))

    def label_values(self, label: str, selector: str, start: float, end: float) -> list[str]:
        """From the store's index, so it is cheap, and may include series of some hours before or after."""
        url = f"{self._api}/label/{label}/values"
        body = self._client.ask(url, {"match[]": selector, "start": f"{start:.3f}", "end": f"{end:.3f}"}).body
        try:
            return msgspec.json.decode(body, type=_LabelReply).data or []
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TelemetryError(f"{url}: not a Prometheus reply: {printable(str(error))}") from error

    def _ask(self, params: dict[str, str], result_type: str) -> QueryResult:
        asked = time.monotonic()
        reply = self._client.ask(self._url, params)
        return QueryResult(self._decode(reply.body, result_type, _decode_series), reply.date, asked)

    def _decode(self, body: bytearray, result_type: str, decode: Callable[[msgspec.Raw], Decoded]) -> Iterator[Decoded]:
        try:
            reply = msgspec.json.decode(body, type=_QueryReply)
            if reply.status != "success":
                raise TelemetryError(f"{self._url}: the query failed: {printable(reply.error or reply.status)}")
            if reply.warnings or reply.is_partial:
                raise TelemetryError(f"{self._url}: a partial answer {printable('; '.join(reply.warnings or ()))}")
            if reply.data is None or reply.data.result_type != result_type:
                raise TelemetryError(f"{self._url}: the reply holds no {result_type}")
            yield from map(decode, reply.data.result)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise TelemetryError(f"{self._url}: not a Prometheus reply: {printable(str(error))}") from error


def selector(names: Collection[str], labels: Mapping[str, str], *matchers: str, jobs: Iterable[str] = ()) -> str:
    """The series with any of these names and all of these labels. `matchers` are PromQL."""
    equal = (f"{name}={_quoted(value)}" for name, value in labels.items())
    of_jobs = [f"jobid=~{_any_of(ids)}"] if (ids := set(jobs)) else []
    return "{" + ",".join([f"__name__=~{_any_of(names)}", *equal, *matchers, *of_jobs]) + "}"


def _any_of(values: Collection[str]) -> str:
    """Prometheus looks each one up in its index, unless more is escaped than must be, as `re.escape` would."""
    return _quoted("|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values)))


def _quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()
