import contextlib
import socket
import ssl
import threading
import time

import pytest
import requests
import trustme

from jobwarden.agent.server import LARGEST_REQUEST, MOST_CONNECTIONS_PER_CLIENT, TEXT_FORMAT, MetricsServer
from jobwarden.config.agent import AgentConfig, TlsConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.settings import Address
from tests.support.waiting import until

PAGE = b"some_metric 1\n"


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(answer=lambda query: (TEXT_FORMAT, PAGE), **settings):
            server = MetricsServer(AgentConfig(listen=Address("127.0.0.1:0"), **settings), answer)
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
    assert reply.headers["Content-Type"] == TEXT_FORMAT


def test_the_query_chooses_the_answer_once_the_token_is_checked(serve, tmp_path):
    queries = []

    def answer(query):
        queries.append(query)
        if "view" not in query:
            raise UsageError("name a view")
        return "application/json", b"{}"

    (tmp_path / "token").write_text("word")
    server, token = serve(answer, token_file=str(tmp_path / "token")), {"Authorization": "Bearer word"}
    assert get(server, params="view=a").status_code == 401
    reply = get(server, params="view=a&job=7%5B4%5D&job=8&empty=", headers=token)
    assert (reply.headers["Content-Type"], reply.content) == ("application/json", b"{}")
    refusal = get(server, headers=token)
    assert (refusal.status_code, refusal.text) == (400, "name a view\n")
    assert queries == [{"view": ["a"], "job": ["7[4]", "8"], "empty": [""]}, {}]


@pytest.mark.parametrize(
    ("request_bytes", "expected"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\r\n\r\n", "200"),
        (b"GET /other HTTP/1.1\r\n\r\n", "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\xff\x00\r\n\r\n", "400"),
        (b"GET /metrics HTTP/1.1\r\nX: " + b"a" * LARGEST_REQUEST, "431"),
        (b"GET /" + b"a" * LARGEST_REQUEST, "431"),
        (b"GET /metrics HTTP/1.1\r\nX: ".ljust(LARGEST_REQUEST - 4, b"a") + b"\r\n\r\n", "200"),
        (b"GET /metrics HTTP/1.1\r\nX: ".ljust(LARGEST_REQUEST - 3, b"a") + b"\r\n\r\n", "431"),
        (b"GET /metrics HTTP/1.1\r\n" + b"X: a\r\n" * 101 + b"\r\n", "431"),
        (b"GET //[ HTTP/1.1\r\n\r\n", "404"),
        (b"BREW /metrics HTTP/1.1\r\n\r\n", "501"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_requests(serve, request_bytes, expected, capsys):
    assert status(serve(), request_bytes) == expected
    assert capsys.readouterr().err == ""


def test_a_request_that_is_cut_short_is_not_answered(serve):
    with connect(serve()) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""


def test_a_reply_that_is_read_slowly_over_tls_is_cut_off(serve, tmp_path):
    authority, context, page = trustme.CA(), ssl.create_default_context(), bytes(2**25)
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := str(tmp_path / "agent.pem"))

    def answer(query):
        server.patience = 1
        return TEXT_FORMAT, page

    server, received = serve(answer, tls=TlsConfig(cert_file=pem, key_file=pem)), 0
    with context.wrap_socket(connect(server), server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        while piece := connection.recv(2**14):
            received += len(piece)
            time.sleep(0.002)  # so the page takes at least 4 s
    assert 0 < received < len(page)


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
