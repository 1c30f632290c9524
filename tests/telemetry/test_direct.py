import threading

import trustme

from jobwarden.config.loader import convert
from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.model.metrics import RECORDED, Signal
from jobwarden.telemetry.base import AgentStatus
from jobwarden.telemetry.connect import connect
from tests.support.waiting import free_port, until
from tests.telemetry.pages import (
    assert_one_scrape,
    drip,
    flood,
    hang,
    job_series,
    live_page,
    ok,
    page,
    serving,
)


def direct(address, scheme="http", **options):
    agents = {"url": f"{scheme}://{address}/{{node}}", "timeout": "30s", **options}
    return connect(convert({"agents": agents}, TelemetryConfig, "f"), "lab")


def node_of(head):
    return head.split()[1].lstrip("/").partition("?")[0]


def good(head):
    return ok(live_page(node=node_of(head))())


def nodes_read(telemetry, nodes):
    return [reading.node for reading in telemetry.read(nodes, RECORDED).get("11", ())]


def test_each_node_is_read_with_the_signals_asked_for():
    with serving(good) as address:
        readings, few = (direct(address).read(["n2", "n1"], signals) for signals in (RECORDED, {Signal.CPU}))
        assert direct(address).agents(["n1"]) == {"n1": AgentStatus("1.2", ("nvml",))}
    assert set(readings) == {"11", "12", "7303[4]"}
    for first, second in readings.values():
        assert (first.node, second.node) == ("n1", "n2")
        assert_one_scrape(first)
        assert (second.values[Signal.CPUS], second.values[Signal.NODE_CPUS]) == (4, 64)
    assert list(few["11"][0].values) == [Signal.CPU]


def test_an_agent_speaks_only_for_its_own_node_and_cluster(caplog):
    series = job_series("1", 5) + job_series("2", 5, node="n2") + job_series("3", 5, cluster="other")
    with serving(lambda _: ok(page(series))) as address:
        assert list(direct(address).read(["n1", "n3"], RECORDED)) == ["1"]
    assert "n3: its agent says that it is node n1 of cluster other" in caplog.text


def test_a_series_given_twice_with_two_values_gives_no_reading():
    with serving(lambda _: ok(page(job_series("1", 5) + job_series("1", 5, busy=0) + job_series("2", 5)))) as address:
        assert list(direct(address).read(["n1"], RECORDED)) == ["2"]


def test_broken_agents_are_only_left_out():
    broken = {
        "hangs": hang,
        "drips": lambda: drip(b"HTTP/1.0 200 OK\r\nX: "),
        "floods": lambda: flood(b"HTTP/1.0 200 OK\r\n\r\n"),
        "cut": lambda: b"HTTP/1.0 200 OK\r\n\r\n" + live_page(node="cut")()[:-2],
        "redirects": lambda: b"HTTP/1.0 302 Found\r\nLocation: /redirected\r\n\r\n",
        "babbles": lambda: ok(b"\xff\x00\n"),
    }
    asked = set()

    def answer(head):
        asked.add(node_of(head))
        return broken.get(node_of(head), lambda: good(head))()

    with serving(answer) as address:
        telemetry = direct(address, timeout="2s")
        assert until(lambda: nodes_read(telemetry, ["n1", "../n2", *broken])) == ["n1"]
    assert asked == {"n1", *broken}


def test_a_silent_agent_is_not_waited_for_again_and_its_late_answer_is_not_used():
    release, asked = threading.Event(), []

    def answer(head):
        if node_of(head) == "n1":
            return good(head)
        asked.append(head)
        clock = len(asked)
        if clock == 1:
            return b""
        release.wait(120)
        return ok(page(job_series("11", clock, node="n2")))

    with serving(answer) as address:
        telemetry = direct(address, timeout="2m")
        for _ in range(4):
            assert nodes_read(telemetry, ["n1", "n2"]) == ["n1"]
        until(lambda: len(asked) == 2)
        release.set()
        assert until(lambda: telemetry.read(["n2"], RECORDED))["11"][0].clock > 2


def test_proxy_settings_are_ignored(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(good) as address:
        assert nodes_read(direct(address), ["n1"]) == ["n1"]


def test_tls_and_token(tmp_path):
    authority, ca_file, token_file = trustme.CA(), str(tmp_path / "ca.pem"), tmp_path / "token"
    authority.cert_pem.write_to_path(ca_file)
    token_file.write_text("sesame\n")

    def answer(head):
        return good(head) if "Authorization: Bearer sesame\r\n" in head else b"HTTP/1.0 401 No\r\n\r\n"

    with serving(answer, authority.issue_cert("127.0.0.1")) as address:
        assert nodes_read(direct(address, "https", ca_file=ca_file, token_file=str(token_file)), ["n1"]) == ["n1"]
        assert nodes_read(direct(address, "https", ca_file=ca_file), ["n1"]) == []
        assert nodes_read(direct(address, "https", token_file=str(token_file)), ["n1"]) == []
