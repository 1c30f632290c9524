"""HTTP with a deadline for the whole reply and a limit on its size. No proxy, redirect or compression."""

import base64
import http.client
import io
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple
from urllib.parse import urlencode

import requests
import requests.adapters
import urllib3
import urllib3.connection

from jobwarden.model.errors import UsageError
from jobwarden.model.text import printable
from jobwarden.model.units import MIB, format_bytes, format_duration
from jobwarden.system.files import read_secret
from jobwarden.telemetry.base import TelemetryError

_LONGEST_QUERY_STRING = 4000  # proxies commonly refuse a request line of 8 kB


class Reply(NamedTuple):
    body: bytearray
    date: float  # by the server's clock, in whole seconds; by this host's if the server does not say


class Client:
    def __init__(
        self,
        *,
        timeout: float,
        largest: int,
        ca_file: str | None,
        secret_file: str | None,
        username: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """The secret is the password of `username`, or else a bearer token."""
        self._timeout, self._largest, self._ca_file = timeout, largest, ca_file
        self._secret_file, self._username = secret_file, username
        self._headers = {**(headers or {}), "Accept-Encoding": "identity"}
        self._authorization()
        if ca_file:
            try:
                ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise UsageError(f"cannot use the CA file {ca_file}: {error.strerror}") from error

    def get(self, url: str) -> bytearray:
        return self._send(requests.Request("GET", url)).body

    def ask(self, url: str, params: dict[str, str]) -> Reply:
        """Parameters that are too long for the URL go in a POST."""
        if len(urlencode(params)) > _LONGEST_QUERY_STRING:
            return self._send(requests.Request("POST", url, data=params))
        return self._send(requests.Request("GET", url, params=params))

    def _send(self, request: requests.Request) -> Reply:
        timeout: Any = urllib3.Timeout(total=self._timeout)
        try:
            request.headers = self._headers | self._authorization()
            # No Session: it is what adds proxies, .netrc and redirects.
            with (
                closing(_Adapter()) as adapter,
                adapter.send(request.prepare(), stream=True, timeout=timeout, verify=self._ca_file or True) as response,
            ):
                date = parsedate_tz(response.headers.get("Date", ""))
                return Reply(self._body(request.url, response), mktime_tz(date) if date else time.time())
        except (OSError, ValueError, OverflowError, urllib3.exceptions.HTTPError, UsageError) as error:
            raise TelemetryError(f"{request.url}: {self._cause(error)}") from error

    def _authorization(self) -> dict[str, str]:
        """Read anew each time, so that a secret can be rotated."""
        if not self._secret_file:
            return {}
        secret = read_secret(self._secret_file)
        if self._username is None:
            return {"Authorization": "Bearer " + secret.encode().decode("latin-1")}
        return {"Authorization": "Basic " + base64.b64encode(f"{self._username}:{secret}".encode()).decode()}

    def _body(self, url: str, response: requests.Response) -> bytearray:
        if response.status_code != 200:
            said = response.raw.read(300).decode(errors="replace").strip()
            raise TelemetryError(f"{url}: HTTP {response.status_code} {printable(said, 300)}".strip())
        body = bytearray()
        while len(body) + (response.raw.length_remaining or 0) <= self._largest:
            if not (piece := response.raw.read(MIB)):
                return body
            body += piece
        raise TelemetryError(f"{url}: the reply is over the limit of {format_bytes(self._largest)}")

    def _cause(self, error: BaseException) -> str:
        while not isinstance(error, UsageError) and (inner := error.__cause__ or error.__context__):
            error = inner
        if isinstance(error, TimeoutError):
            return f"no whole answer in {format_duration(self._timeout)}"
        return printable(getattr(error, "strerror", None) or str(error), 300)


# To requests, a timeout is the longest silence, which a peer that drips bytes never reaches.
# The classes below make it the time for the whole reply, headers included.


class _TimedReader(io.RawIOBase):
    def __init__(self, channel: socket.socket, stream: io.RawIOBase) -> None:
        self._channel, self._stream = channel, stream
        self._deadline = time.monotonic() + (channel.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._channel.settimeout(left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, channel: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(channel, *args, **kwargs)
        self.fp = io.BufferedReader(_TimedReader(channel, self.fp.detach()))


class _Connection(urllib3.connection.HTTPConnection):
    response_class = _TimedResponse


class _TlsConnection(urllib3.connection.HTTPSConnection):
    response_class = _TimedResponse


class _Adapter(requests.adapters.HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _TlsConnection if pool.scheme == "https" else _Connection
        return pool
