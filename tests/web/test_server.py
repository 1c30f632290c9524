"""Binding, reloading, limits and errors."""

import socket
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import pytest

from jobwarden.cli import client
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.web.server import LARGEST_BODY, LARGEST_HEAD, MOST_CONNECTIONS, WebServer
from tests.web.served import METRICS, serving


def test_metrics_are_served_as_given(served):
    assert served.get("/metrics").content == METRICS


def test_a_taken_port_is_named_and_a_closed_server_frees_it(tmp_path):
    with serving(tmp_path) as served:
        config = served.config(listen=f"127.0.0.1:{served.server.port}")
        served.get("/")
        with pytest.raises(JobwardenError, match=f"^cannot listen on {config.listen}: Address already in use$"):
            WebServer(config, bytes).__enter__()
    with WebServer(config, lambda: b"again"):
        assert served.get("/metrics").text == "again"


@pytest.mark.parametrize("listen", ["0.0.0.0:9822", ":9822", "[::]:9822", "head:9822", "192.0.2.1:9822"])
def test_an_address_that_others_reach_needs_a_choice(served, listen):
    with pytest.raises(UsageError, match=r"visibility: .* owner or everyone"):
        served.config(listen=listen)
    assert served.config(listen=listen, visibility="everyone").listen == listen


@pytest.mark.parametrize(
    "web", [{"url": "hpc.example.org"}, {"url": "https://a/b?c"}, {"admins": ["ana ben"]}, {"link_lifetime": "0"}]
)
def test_bad_settings_name_their_key(served, web):
    with pytest.raises(UsageError, match=f"web: {next(iter(web))}"):
        served.config(web=web)


def test_a_bad_reload_keeps_the_old_settings(served, tmp_path):
    served.server.reload(served.config(visibility="owner"))
    (tmp_path / "short").write_text("1234")
    for bad in (
        {"listen": "127.0.0.1:1"},
        *({"web": {"proxy": {"secret_file": str(tmp_path / name)}}} for name in ("short", "none")),
    ):
        with pytest.raises(UsageError):
            served.server.reload(served.config(**bad))
        assert served.get("/").status_code == 401


def test_requests_past_the_limits_are_refused(served):
    for head, status in (
        (f"Cookie: {'x' * LARGEST_HEAD}", b"431"),
        (f"Content-Length: {LARGEST_BODY * 10**6}", b"413"),  # refused before any of it is sent
    ):
        with socket.create_connection(("127.0.0.1", served.server.port), timeout=60) as connection:
            connection.sendall(f"GET / HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert connection.recv(100).split()[1] == status


@pytest.mark.parametrize("drip", [b"", b"G"])
def test_idle_or_dripping_connections_keep_nobody_waiting(served, drip):
    address = ("127.0.0.1", served.server.port)
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(MOST_CONNECTIONS + 50)]
        for path in ("/metrics", "/"):
            scrape = HTTPConnection(*address, timeout=15)
            stack.callback(scrape.close)
            scrape.connect()
            for connection in idle:
                with suppress(OSError):
                    connection.send(drip)
            idle += [stack.enter_context(socket.create_connection(address)) for _ in range(20)]
            scrape.request("GET", path)
            assert scrape.getresponse().status == 200


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_no_route_takes_a_change(served, method):
    for path in ("/", "/job/1", "/api/v1/jobs", "/metrics"):
        assert served.get(path, method=method).status_code == 405


@pytest.mark.parametrize(
    "query", ["jobs?limit=0", "jobs?group_by=job", "jobs?since=x", "jobs?usr=a", "report", "explain?job="]
)
def test_a_bad_query_is_named(served, query):
    reply = served.get(f"/api/v1/{query}")
    assert (reply.status_code, reply.json()["error"][:10]) == (400, "bad query:")


def test_a_user_may_be_called_null(served):
    served.add("1", user="null")
    served.add("2")
    assert [row["jobid"] for row in served.get("/api/v1/jobs?user=null").json()["rows"]] == ["1"]


def test_numbers_out_of_range_are_not_errors(served):
    served.add("1")
    for target in (f"/job/1?id={10**30}&node={10**30}", "/job/1?node=-5", "/job/1?node=7", f"/?before={10**30}"):
        assert served.get(target).status_code == 200


def test_a_damaged_record_is_an_error_and_not_an_empty_answer(served):
    served.add("1")
    with served.ledger.transaction():
        served.ledger.db.execute("UPDATE runs SET job = x'00'")
    assert "cannot use the ledger" in served.cli("jobs", "--all", status=1).stderr


def test_clients_take_the_flag_then_the_site_file_then_this_host(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "SITE_FILE", tmp_path / "server")
    assert client.find_server(None) == "http://127.0.0.1:9822"
    client.SITE_FILE.write_text("# the evaluator\n\nhttps://head/jobwarden/  # through the proxy\n")
    assert client.find_server(None) == "https://head/jobwarden"
    assert client.find_server("other:9822") == "http://other:9822"
    with pytest.raises(UsageError, match="not an address"):
        client.find_server("ftp://head")
