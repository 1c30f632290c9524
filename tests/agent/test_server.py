import contextlib
import socket
import threading

import pytest
import requests
import trustme

from jobwarden.agent.server import LARGEST_REQUEST, MOST_CONNECTIONS_PER_CLIENT, MetricsServer
from jobwarden.config.agent import AgentConfig, TlsConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.settings import Address
from tests.support.waiting import until

PAGE = b"some_metric 1\n"


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(**settings):
            server = MetricsServer(AgentConfig(listen=Address("127.0.0.1:0"), **settings), lambda: PAGE)
            stack.callback(server.close)
            server.start()
            return server

        yield start


def get(server, scheme="http", **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"{scheme}://127.0.0.1:{server.port}/metrics", timeout=30, **options)


def connect(server, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", server.port), 30, (source, 0))


def status(server, request, source="127.0.0.1"):
    with connect(server, source) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(request)
        return connection.recv(100)[9:12].decode()
    return ""


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_serves_the_page(serve, encoding):
    reply = get(serve(), headers={"Accept-Encoding": encoding})
    assert (reply.content, reply.headers.get("Content-Encoding", "identity")) == (PAGE, encoding)


@pytest.mark.parametrize(
    ("request_bytes", "expected"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\r\n\r\n", "200"),
        (b"GET /other HTTP/1.1\r\n\r\n", "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\xff\x00\r\n\r\n", "400"),
        (b"GET /metrics HTTP/1.1\r\nX: " + b"a" * LARGEST_REQUEST, "431"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_requests(serve, request_bytes, expected):
    assert status(serve(), request_bytes) == expected


def test_a_request_that_trickles_in_is_dropped(serve):
    server = serve()
    server.patience = 0.5
    with connect(server) as connection, pytest.raises(ConnectionError):
        until(lambda: connection.sendall(b"G"), "the server to hang up")


def test_one_client_cannot_use_up_the_connections(serve):
    server, request = serve(), b"GET /metrics HTTP/1.1\r\n\r\n"
    server.patience = 120
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS_PER_CLIENT):
            stack.enter_context(connect(server, "127.0.0.2"))
        assert status(server, request, "127.0.0.2") == ""
        assert status(server, request) == "200"
    until(lambda: status(server, request, "127.0.0.2") == "200")
    until(lambda: not any("process_request" in thread.name for thread in threading.enumerate()))


def test_tls_and_token_and_their_reload(serve, tmp_path):
    authority, token = trustme.CA(), tmp_path / "token"
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := str(tmp_path / "agent.pem"))
    token.write_text("first\n")
    server = serve(tls=TlsConfig(cert_file=pem, key_file=pem), token_file=str(token))

    def codes():
        headers = [{}, *({"Authorization": f"Bearer {word}"} for word in ("first", "second", "fïrst"))]
        return [get(server, "https", verify=ca, headers=one).status_code for one in headers]

    assert codes() == [401, 200, 401, 401]
    assert status(server, b"GET /metrics HTTP/1.1\r\nAuthorization: Bearer first\r\n\r\n") != "200"
    token.write_text("")
    with pytest.raises(UsageError):
        server.reload_secrets()
    assert codes() == [401, 200, 401, 401]
    token.write_text("second")
    server.reload_secrets()
    assert codes() == [401, 401, 200, 401]
