"""See tests/telemetry/test_servers.py for more servers that misbehave."""

import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import trustme

from jobwarden.cli.client import EvaluatorClient, UnreachableError
from jobwarden.model.errors import UsageError
from jobwarden.system.http_client import HttpClient, HttpError
from tests.support.waiting import free_port
from tests.telemetry.pages import flood, ok, serving


def client(**options):
    return HttpClient(timeout=60, largest=2**20, **options)


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def test_a_reply_of_any_status_is_returned():
    answer = (
        b"HTTP/1.1 401 No\r\nContent-Type: Application/JSON; charset=utf-8\r\nWWW-Authenticate: Bearer\r\n"
        b"Date: Thu, 01 Jan 1970 00:01:40 GMT\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
    )
    with serving(lambda _: answer) as address:
        assert client().request(f"http://{address}", {}) == (401, "application/json", b"{}", 100, "Bearer")


def test_a_bare_reply_has_no_content_type_and_this_hosts_date():
    before = time.time()
    with serving(lambda _: b"HTTP/1.0 200 OK\r\n\r\n") as address:
        reply = client().request(f"http://{address}", {})
    assert reply.content_type == ""
    assert before <= reply.date <= time.time()


def test_the_path_is_quoted_and_no_header_is_sent_twice():
    with serving(lambda request: ok(request.encode())) as address:
        sent = client().request(f"http://{address}/é x%41?a=1", {"accept-encoding": "br"}, b"form").body.decode()
    assert sent.startswith("POST /%C3%A9%20x%41?a=1 ")
    assert sent.endswith("form")
    assert [line for line in sent.lower().splitlines() if "encoding" in line] == ["accept-encoding: identity"]


def test_a_negative_chunk_size_does_not_lift_the_limit():
    start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n"
    with serving(lambda _: flood(start)) as address, pytest.raises(HttpError, match=r"over the limit|IncompleteRead"):
        client().request(f"http://{address}", {})


def test_the_systems_authorities_are_loaded_once_and_only_for_https(authority, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(ssl, "create_default_context", load := mock.Mock(wraps=ssl.create_default_context))
    shared = client()
    with serving(lambda _: ok(b"x")) as address:
        shared.request(f"http://{address}", {})
    assert load.call_count == 0
    with serving(lambda _: ok(b"x"), authority.issue_cert("127.0.0.1")) as address, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: shared.request(f"https://{address}", {}).body, range(8))) == [b"x"] * 8
    assert load.call_count == 1


def test_https_is_tunnelled_and_the_proxy_sees_no_path(authority, tmp_path, monkeypatch):
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), f"localhost:{free_port()}"
    authority.issue_cert("localhost").configure_cert(context)

    def head(connection):
        with connection.makefile("rb") as stream:
            return b"".join(iter(lambda: stream.readline().rstrip(b"\r\n"), b"")).decode()

    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor(1) as pool:
        monkeypatch.setenv("https_proxy", f"http://ana:p%40ss@127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.example")
        proxied = client(use_proxy=True, ca_file=str(tmp_path / "ca.pem"))
        reply = pool.submit(proxied.request, f"https://{server}/hush", {})
        proxy.settimeout(60)
        with proxy.accept()[0] as connection:
            outer = head(connection)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            with context.wrap_socket(connection, server_side=True) as tunnel:
                inner = head(tunnel)
                tunnel.sendall(ok(b"x"))
        assert reply.result().body == b"x"
    assert outer.startswith(f"CONNECT {server} ")
    assert "Proxy-Authorization: Basic YW5hOnBAc3M=" in outer
    assert "hush" not in outer
    assert inner.startswith("GET /hush ")
    assert f"Host: {server}" in inner
    assert "Proxy-Authorization" not in inner


def test_the_commands_trust_requests_ca_bundle(authority, tmp_path, monkeypatch):
    with serving(lambda _: ok(b"7"), authority.issue_cert("127.0.0.1")) as address:
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            EvaluatorClient(f"https://{address}").get("status", {}, int)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert EvaluatorClient(f"https://{address}").get("status", {}, int) == 7
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "gone.pem"))
    with pytest.raises(UsageError, match=r"gone\.pem: No such file"):
        EvaluatorClient(f"https://{address}")
    with serving(lambda _: ok(b"7")) as address:
        assert EvaluatorClient(address).get("status", {}, int) == 7
