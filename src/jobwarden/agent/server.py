"""Serves /metrics. Every user of the cluster can reach it, so each request is bounded in size, time and number."""

import contextlib
import hmac
import http.client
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
from typing import Any

from jobwarden.config.agent import AgentConfig, TlsConfig
from jobwarden.model.errors import UsageError
from jobwarden.system.files import read_secret
from jobwarden.system.network import listen_on

LARGEST_REQUEST = 16 * 1024
MOST_CONNECTIONS = 128
MOST_CONNECTIONS_PER_CLIENT = 16
_SYSTEMD_SOCKET = 3


class MetricsServer(socketserver.ThreadingMixIn, socketserver.BaseServer):
    """Listens at once, answers after `start`, and closes each connection after one reply."""

    daemon_threads = True
    patience = 10.0  # seconds for a whole request to arrive, and again for the reply to leave

    def __init__(self, config: AgentConfig, scrape: Callable[[], bytes]) -> None:
        self._config, self._scrape = config, scrape
        self.reload_secrets()
        self.socket = _from_systemd() or listen_on(config.listen)
        self.socket.setblocking(False)
        self._clients: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._thread = threading.Thread(target=self.serve_forever, name="http", daemon=True)
        super().__init__(self.socket.getsockname(), socketserver.BaseRequestHandler)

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
                reply = self._reply(_receive_head(connection, self.patience))
                connection.settimeout(self.patience)
                connection.sendall(reply)
        finally:
            with self._counting:
                self._clients -= Counter([client_address[0]])

    def _secured(self, connection: socket.socket) -> socket.socket:
        return self._tls.wrap_socket(connection, server_side=True) if self._tls else connection

    def _reply(self, head: bytes) -> bytes:
        line, _, rest = head.partition(b"\n")
        try:
            method, target, _ = line.split()
            headers = http.client.parse_headers(io.BytesIO(rest))
        except (ValueError, http.client.HTTPException):
            return _response(HTTPStatus.BAD_REQUEST)
        if len(head) > LARGEST_REQUEST:
            return _response(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        if not self._is_allowed(headers.get("Authorization", "")):
            return _response(HTTPStatus.UNAUTHORIZED, "WWW-Authenticate: Bearer\r\n")
        if method != b"GET":
            return _response(HTTPStatus.METHOD_NOT_ALLOWED, "Allow: GET\r\n")
        if target.partition(b"?")[0] != b"/metrics":
            return _response(HTTPStatus.NOT_FOUND, body=b"The metrics are at /metrics\n")
        if "gzip" in headers.get("Accept-Encoding", ""):
            return _response(HTTPStatus.OK, "Content-Encoding: gzip\r\n", zlib.compress(self._scrape(), 1, wbits=31))
        return _response(HTTPStatus.OK, body=self._scrape())

    def _is_allowed(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        if self._token is None:
            return True
        return scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token.encode())


def _receive_head(connection: socket.socket, patience: float) -> bytes:
    head, give_up = b"", time.monotonic() + patience
    while b"\n\r\n" not in head and b"\n\n" not in head and len(head) <= LARGEST_REQUEST:
        connection.settimeout(max(give_up - time.monotonic(), 0))
        if not (part := connection.recv(2 * LARGEST_REQUEST)):
            raise ConnectionResetError
        head += part
    return head


def _response(status: HTTPStatus, headers: str = "", body: bytes = b"") -> bytes:
    body = body or f"{status.phrase}\n".encode()
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n{headers}\r\n"
    ).encode() + body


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
