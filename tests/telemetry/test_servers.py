"""Authentication, TLS, and servers that misbehave."""

import contextlib
import json

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from jobwarden.config.loader import convert
from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.model.metrics import RECORDED
from jobwarden.telemetry import query
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.connect import connect
from tests.support.waiting import free_port
from tests.telemetry.pages import drip, flood, hang, job_series, ok, serving

NODES = [f"n{number}" for number in range(30_000)]
RESULT = [{"metric": labels, "values": [[10, str(value)]]} for labels, value in job_series("7", 10)]


def reply(result=RESULT, **fields):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}} | fields).encode()


def source(url, **options):
    return connect(convert({"prometheus": {"url": url, **options}}, TelemetryConfig, "f"), "lab")


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (ok(reply(warnings=["store 2 is down"])), "partial answer store 2 is down"),
        (ok(reply(isPartial=True)), "partial"),
        (ok(reply(status="error", error="too many samples")), "too many samples"),
        (ok(reply(data=None)), "no matrix"),
        (ok(reply(data={"resultType": "vector", "result": []})), "no matrix"),
        (ok(reply([*RESULT, {"metric": {}, "values": [[1, 2]]}])), "not a Prometheus reply"),
        (ok(reply()[:-2]), "not a Prometheus reply"),
        (ok(b"<html>Sign in</html>"), "not a Prometheus reply"),
        (ok(b'{"other":' + b"[" * 100_000), "not a Prometheus reply"),
        (ok(reply().replace(b"H100", b"\xff\xfe")), "not a Prometheus reply"),
        (ok(reply() + b" " * 10)[:-5], "IncompleteRead"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(reply()), reply()), "127.0.0.1"),
        (b"HTTP/1.0 503 Busy\r\n\r\nstarting\x1b[2J", r"HTTP 503 starting\?"),
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", "HTTP 302"),
        (b"SSH-2.0\r\n", "SSH"),
        (b"", "closed connection"),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 9000000000\r\n\r\n", "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_short_of_a_whole_answer_fails(answer, complaint):
    with serving(lambda _: answer) as address, pytest.raises(TelemetryError, match=complaint):
        source(f"http://{address}").read(["n1"], RECORDED)


def test_one_failed_query_of_many_fails_the_read():
    answers = [ok(reply(isPartial=True)), *[ok(reply())] * 49]
    with serving(lambda _: answers.pop()) as address, pytest.raises(TelemetryError):
        source(f"http://{address}").read(NODES, RECORDED)


@pytest.mark.parametrize("start", [None, b"HTTP/1.0 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_the_timeout_is_for_the_whole_reply(start):
    with serving(lambda _: drip(start) if start else hang()) as address:
        telemetry = source(f"http://{address}", timeout="0.5s")
        with pytest.raises(TelemetryError, match=r"no whole answer in 0\.5s"):
            telemetry.read(["n1"], RECORDED)


def test_an_endless_reply_is_cut_off(monkeypatch):
    monkeypatch.setattr(query, "LARGEST_REPLY", 2**22)
    with serving(lambda _: flood(b"HTTP/1.0 200 OK\r\n\r\n")) as address, pytest.raises(TelemetryError, match="4 MiB"):
        source(f"http://{address}").read(["n1"], RECORDED)


def test_a_server_that_is_down_is_named():
    with pytest.raises(TelemetryError, match=r"api/v1/query: Connection refused$"):
        source(f"http://127.0.0.1:{free_port()}").read(["n1"], RECORDED)


def test_secrets_and_headers_are_sent_and_a_token_can_be_rotated(tmp_path):
    secret, heads = tmp_path / "secret", []
    secret.write_text("first\n")
    with serving(lambda head: heads.append(head) or ok(reply())) as address:
        bearer = source(f"http://{address}/prefix/", token_file=str(secret), headers={"X-Scope-OrgID": "hpc"})
        secret.write_text("second\n")
        bearer.read(["n1"], RECORDED)
        source(f"http://{address}", username="ana", password_file=str(secret)).read(["n1"], RECORDED)
        secret.unlink()
        with pytest.raises(TelemetryError, match="cannot read the secret"):
            bearer.read(["n1"], RECORDED)
    assert heads[0].startswith("GET /prefix/api/v1/query?")
    assert {"Authorization: Bearer second", "X-Scope-OrgID: hpc"} <= set(heads[0].splitlines())
    assert "Authorization: Basic YW5hOnNlY29uZA==" in heads[1]


def test_tls_is_verified_and_has_the_same_deadline(tmp_path):
    authority, ca_file = trustme.CA(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca_file)
    with serving(lambda _: ok(reply()), authority.issue_cert("127.0.0.1")) as address:
        assert list(source(f"https://{address}", ca_file=ca_file).read(["n1"], RECORDED)) == ["7"]
        with pytest.raises(TelemetryError, match="certificate verify failed"):
            source(f"https://{address}").read(["n1"], RECORDED)
    with serving(lambda _: ok(reply()), authority.issue_cert("other.example")) as address:
        telemetry = source(f"https://{address}", ca_file=ca_file)
        with pytest.raises(TelemetryError, match="mismatch"):
            telemetry.read(["n1"], RECORDED)
    with serving(lambda _: drip(b"HTTP/1.0 200 OK\r\nX: "), authority.issue_cert("127.0.0.1")) as address:
        telemetry = source(f"https://{address}", ca_file=ca_file, timeout="1s")
        with pytest.raises(TelemetryError, match="no whole answer"):
            telemetry.read(["n1"], RECORDED)


@pytest.mark.parametrize(("nodes", "queries"), [(200, 1), (2000, 10), (30_000, 50)])
def test_the_number_of_queries_is_bounded_and_each_reply_counts_only_for_its_own_nodes(nodes, queries):
    requests = []
    with serving(lambda request: requests.append(request) or ok(reply())) as address:
        readings = source(f"http://{address}").read(NODES[:nodes], RECORDED)
    assert [reading.node for reading in readings["7"]] == ["n1"]
    assert len(requests) == queries
    assert max(len(request.splitlines()[0]) for request in requests) < 8000


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, len(reply())), st.sampled_from([b"", b"9", b'"', b"-", b"\\", b"]", b"e"]))))
def test_a_damaged_reply_is_read_or_refused(edits):
    damaged = bytearray(reply())
    for place, replacement in edits[:3]:
        damaged[place : place + 1] = replacement
    with serving(lambda _: ok(bytes(damaged))) as address, contextlib.suppress(TelemetryError):
        readings = source(f"http://{address}").read(["n1"], RECORDED)
        assert all(reading.node == "n1" and reading.clock >= 0 for found in readings.values() for reading in found)
