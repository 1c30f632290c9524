"""HTTP with a deadline for the whole reply and a limit on its size. No redirect, compression or .netrc."""

import base64
import http.client
import io
import os
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from jobwarden import __version__
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.text import printable
from jobwarden.model.units import format_bytes, format_duration
from jobwarden.system.network import DeadlineReader

_PORTS = {"http": 80, "https": 443}
_PIECE = 64 * 1024


class HttpError(JobwardenError):
    """No whole reply came. The message gives the cause, and may quote the server."""


class HttpReply(NamedTuple):
    status: int
    content_type: str  # in lower case, without parameters such as charset; empty if the server does not say
    body: bytearray
    date: float  # by the server's clock, in whole seconds; by this host's if the server does not say
    challenge: str  # WWW-Authenticate


class HttpClient:
    """One connection for each request. Threads may share a client."""

    def __init__(
        self,
        *,
        timeout: float,
        largest: int,
        ca_file: str | None = None,
        connect_timeout: float | None = None,
        use_proxy: bool = False,
    ) -> None:
        """`timeout` cannot cut a name lookup short. `use_proxy` honours https_proxy, http_proxy and no_proxy."""
        self._timeout, self._largest, self._use_proxy = timeout, largest, use_proxy
        self._connect_timeout = min(timeout, connect_timeout or timeout)
        self._tls = _trusting(ca_file) if ca_file else None
        self._loading_tls = threading.Lock()

    def request(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> HttpReply:
        """A GET, or with a body a POST. A reply of any status is returned."""
        deadline, connected = time.monotonic() + self._timeout, False
        try:
            connection, target, for_proxy = self._route(urlsplit(url))
            connection.response_class = partial(_TimedResponse, deadline=deadline)  # type: ignore[assignment]
            with closing(connection):
                connection.connect()
                connected = True
                connection.sock.settimeout(max(deadline - time.monotonic(), 0.001))
                connection.request("GET" if body is None else "POST", target, body, _all_headers(headers, for_proxy))
                with connection.getresponse() as response:
                    return self._read(response)
        except TimeoutError as error:
            waited = self._timeout if connected else self._connect_timeout
            raise HttpError(f"no whole answer in {format_duration(waited)}") from error
        except (OSError, ValueError, OverflowError, http.client.HTTPException) as error:
            raise HttpError(printable(getattr(error, "strerror", None) or str(error), 300)) from error

    def _route(self, url: SplitResult) -> tuple[http.client.HTTPConnection, str, dict[str, str]]:
        """Where to connect, what to ask for there, and the headers that a proxy needs."""
        target = quote(url.path or "/", safe="%/:@!$&'()*+,;=") + (f"?{url.query}" if url.query else "")
        proxy = _proxy_for(url) if self._use_proxy else None
        if proxy is None:
            return self._connection(url, url.scheme), target, {}
        headers = {}
        if proxy.username:
            headers["Proxy-Authorization"] = basic_authorization(unquote(proxy.username), unquote(proxy.password or ""))
        if url.scheme == "http":
            return self._connection(proxy, proxy.scheme), f"http://{url.netloc}{target}", headers
        connection = self._connection(proxy, "https")
        connection.set_tunnel(*_host_and_port(url), headers)
        return connection, target, {}

    def _connection(self, peer: SplitResult, scheme: str) -> http.client.HTTPConnection:
        host, port = _host_and_port(peer)
        if scheme == "http":
            return http.client.HTTPConnection(host, port, timeout=self._connect_timeout)
        with self._loading_tls:  # the system's authorities take tens of milliseconds to load
            self._tls = self._tls or ssl.create_default_context()
        return http.client.HTTPSConnection(host, port, timeout=self._connect_timeout, context=self._tls)

    def _read(self, response: http.client.HTTPResponse) -> HttpReply:
        said = parsedate_tz(response.headers.get("Date", ""))
        date = mktime_tz(said) if said else time.time()
        content_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        challenge = response.headers.get("WWW-Authenticate", "")
        return HttpReply(response.status, content_type, self._body(response), date, challenge)

    def _body(self, response: http.client.HTTPResponse) -> bytearray:
        body = bytearray()
        while len(body) + (response.length or 0) <= self._largest:
            # Not `read`, which takes a negative chunk size to mean all that the peer sends.
            if piece := response.read1(_PIECE):
                body += piece
            elif response.length:
                raise http.client.IncompleteRead(body, response.length)  # type: ignore[arg-type]
            else:
                return body
        raise HttpError(f"the reply is over the limit of {format_bytes(self._largest)}")


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, channel: socket.socket, *args: Any, deadline: float, **kwargs: Any) -> None:
        super().__init__(channel, *args, **kwargs)
        self.fp.close()
        self.fp = io.BufferedReader(DeadlineReader(channel, deadline))


def basic_authorization(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _all_headers(given: Mapping[str, str], for_proxy: Mapping[str, str]) -> dict[str, str]:
    """Of names that differ only in case, the last counts."""
    fixed = {"Accept-Encoding": "identity", "Connection": "close"}
    headers = {"User-Agent": f"jobwarden/{__version__}", **given, **for_proxy, **fixed}
    return dict({name.lower(): (name, value) for name, value in headers.items()}.values())


def _host_and_port(url: SplitResult) -> tuple[str, int]:
    if url.scheme not in _PORTS or not url.hostname:
        raise HttpError("the address of the server or proxy must have the form http://host or https://host")
    return url.hostname, _PORTS[url.scheme] if url.port is None else url.port


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _trusting(path: str) -> ssl.SSLContext:
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise UsageError(f"cannot use the CA file {path}: {error.strerror}") from error
