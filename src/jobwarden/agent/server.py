"""Serves /metrics. Every user of the cluster can reach it, so each request is bounded in size, time and number."""

import contextlib
import hmac
import io
import os
import socket
import socketserver
import ssl
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from jobwarden.config.agent import AgentConfig, TlsConfig
from jobwarden.model.errors import UsageError
from jobwarden.system.files import read_secret
from jobwarden.system.network import DeadlineReader, listen_on

TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
LARGEST_REQUEST = 16 * 1024
MOST_CONNECTIONS = 128
MOST_CONNECTIONS_PER_CLIENT = 16
_SYSTEMD_SOCKET = 3


class MetricsServer(socketserver.ThreadingMixIn, socketserver.BaseServer):
    """Listens at once, answers after `start`, and closes each connection after one reply."""

    daemon_threads = True
    patience = 10.0  # seconds each for the TLS handshake, the whole request and the whole reply

    def __init__(self, config: AgentConfig, answer: Callable[[dict[str, list[str]]], tuple[str, bytes]]) -> None:
        """`answer` gives the content type and the body for a query string, or raises UsageError to refuse it."""
        self._config, self.answer = config, answer
        self.reload_secrets()
        self.socket = _from_systemd() or listen_on(config.listen)
        self.socket.setblocking(False)
        self._clients: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._thread = threading.Thread(target=self.serve_forever, name="http", daemon=True)
        super().__init__(self.socket.getsockname(), _MetricsHandler)

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    def reload_secrets(self) -> None:
        tls, token_file = self._config.tls, self._config.token_file
        self._tls, self._token = _tls_context(tls) if tls else None, read_secret(token_file) if token_file else None

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def get_request(self) -> tuple[socket.socket, Any]:
        return self.socket.accept()

    def close_request(self, request: Any) -> None:
        request.close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._counting:
            if (
                self._clients.total() >= MOST_CONNECTIONS
                or self._clients[client_address[0]] >= MOST_CONNECTIONS_PER_CLIENT
            ):
                return False
            self._clients[client_address[0]] += 1
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            request.settimeout(self.patience)
            with contextlib.suppress(OSError), self._secured(request) as connection:
                super().finish_request(connection, client_address)
        finally:
            with self._counting:
                self._clients -= Counter([client_address[0]])

    def _secured(self, connection: socket.socket) -> socket.socket:
        return self._tls.wrap_socket(connection, server_side=True) if self._tls else connection

    def is_allowed(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        if self._token is None:
            return True
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token.encode())


class _HeadTooLargeError(Exception):
    pass


class _HeadReader(DeadlineReader):
    """By itself, http.server takes 100 headers of 64 KiB each, and answers a request that was cut short."""

    _room = LARGEST_REQUEST

    def readinto(self, buffer: Any) -> int:
        if not self._room:
            raise _HeadTooLargeError
        if not (count := super().readinto(memoryview(buffer)[: self._room])):
            raise ConnectionResetError
        self._room -= count
        return count


class _MetricsHandler(BaseHTTPRequestHandler):
    server: MetricsServer
    wfile: io.BytesIO

    protocol_version = "HTTP/1.1"
    # Until the request line is parsed. The default, HTTP/0.9, has replies with no status.
    request_version = default_request_version = "HTTP/1.0"
    error_content_type, error_message_format = "text/plain", "%(explain)s\n"

    def setup(self) -> None:
        self.rfile = io.BufferedReader(_HeadReader(self.request, time.monotonic() + self.server.patience))
        self.wfile = io.BytesIO()

    def handle(self) -> None:
        try:
            self.handle_one_request()
        except _HeadTooLargeError:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        _send_all(self.request, self.wfile.getvalue(), time.monotonic() + self.server.patience)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent, or any user could fill the node's log."""

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not self.server.is_allowed(self.headers.get("Authorization", "")):
            self._refuse(HTTPStatus.UNAUTHORIZED, headers={"WWW-Authenticate": "Bearer"})
        elif self.command != "GET":
            self._refuse(HTTPStatus.METHOD_NOT_ALLOWED, headers={"Allow": "GET"})
        elif path != "/metrics":
            self._refuse(HTTPStatus.NOT_FOUND, "The metrics are at /metrics")
        else:
            self._answer(parse_qs(query, keep_blank_values=True))

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def _answer(self, query: dict[str, list[str]]) -> None:
        try:
            content_type, body = self.server.answer(query)
        except UsageError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            return
        headers = {"Content-Type": content_type}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            headers["Content-Encoding"], body = "gzip", zlib.compress(body, 1, wbits=31)
        self._reply(HTTPStatus.OK, headers, body)

    def _refuse(self, status: HTTPStatus, message: str = "", headers: dict[str, str] | None = None) -> None:
        body = f"{message or status.phrase}\n".encode(errors="replace")
        self._reply(status, {"Content-Type": "text/plain; charset=utf-8", **(headers or {})}, body)

    def _reply(self, status: HTTPStatus, headers: dict[str, str], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": str(len(body)), "Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _send_all(connection: socket.socket, data: bytes, deadline: float) -> None:
    """Over TLS, `sendall` starts its timeout anew for each record."""
    rest = memoryview(data)
    while rest and (left := deadline - time.monotonic()) > 0:
        connection.settimeout(left)
        rest = rest[connection.send(rest) :]


def _from_systemd() -> socket.socket | None:
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    if os.environ.get("LISTEN_FDS") != "1":
        raise UsageError("the socket unit must have exactly one ListenStream")
    os.set_inheritable(_SYSTEMD_SOCKET, False)
    return socket.socket(fileno=_SYSTEMD_SOCKET)


def _tls_context(tls: TlsConfig) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise UsageError(f"tls: cannot load {tls.cert_file} with the key {tls.key_file}: {error}") from error
    return context
