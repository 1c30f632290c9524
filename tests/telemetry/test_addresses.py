"""Direct scraping of nodes that the scheduler reaches at an address of its own."""

import socket
import threading

import pytest
import trustme

from jobwarden.config.loader import convert
from jobwarden.config.telemetry import AgentsConfig, TelemetryConfig
from jobwarden.model.metrics import RECORDED
from jobwarden.schedulers.base import SchedulerError
from jobwarden.telemetry import addresses
from jobwarden.telemetry.connect import connect
from tests.support.waiting import until
from tests.telemetry.pages import live_page, ok, serving

HERE = "127.0.0.1"


@pytest.fixture(autouse=True)
def hosts(monkeypatch):
    """The only names that resolve. Its `asked` lists every look-up."""

    class Hosts(dict):
        asked: list

    hosts, resolve = Hosts({HERE: HERE}), socket.getaddrinfo
    hosts.asked = []

    def getaddrinfo(host, *arguments):
        hosts.asked.append(host)
        if host not in hosts:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(hosts[host], *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return hosts


class Scheduler:
    def __init__(self, **answer):
        self.answer, self.questions = answer, 0

    def __call__(self):
        self.questions += 1
        return self.answer() if callable(self.answer) else self.answer


def agent(certificate=None):
    return serving(lambda _: ok(live_page(node="n1")()), certificate)


def direct(address, scheduler, **options):
    agents = {"port": int(address.partition(":")[2]), "timeout": "30s", **options}
    return connect(convert({"agents": agents}, TelemetryConfig, "f"), "lab", scheduler)


def is_read(telemetry, others=()):
    return "11" in telemetry.read(["n1", *others], RECORDED)


def test_a_name_that_fails_is_tried_once_and_the_scheduler_is_asked_once(hosts, caplog):
    scheduler = Scheduler(n1=HERE, n2="gone")
    with agent() as address:
        telemetry = direct(address, scheduler)
        assert is_read(telemetry, ["n2", "n3"])
        assert is_read(telemetry)
        assert list(telemetry.agents(["n1"])) == ["n1"]
    assert (scheduler.questions, hosts.asked.count("n1")) == (1, 1)
    assert "http://n2:" in caplog.text
    assert "http://gone:" in caplog.text


def test_a_name_that_works_is_kept_with_its_certificate(hosts, tmp_path):
    hosts["n1"], authority, scheduler = HERE, trustme.CA(), Scheduler(n1="unreachable")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with agent(authority.issue_cert("n1")) as address:
        assert is_read(direct(address, scheduler, ca_file=str(tmp_path / "ca.pem")))
    assert (scheduler.questions, "unreachable" in hosts.asked) == (0, False)


def test_a_url_for_another_host_is_left_as_it_is():
    scheduler = Scheduler(n1=HERE)
    with agent() as address:
        port = address.partition(":")[2]
        assert not is_read(direct(address, scheduler, url=f"http://{{node}}-ib:{port}/metrics"))
        assert scheduler.questions == 0
        assert is_read(direct(address, scheduler, url=f"http://{{node}}:{port}/{{node}}"))
    assert AgentsConfig(url="https://{node}/{node}").url_at("N1", "fd00::1") == "https://[fd00::1]/N1"


def test_a_new_address_is_found_and_a_failure_keeps_the_last(hosts, monkeypatch, caplog):
    def fail():
        raise SchedulerError("sinfo is down")

    monkeypatch.setattr(addresses, "KEPT_AFTER_FAILURE", 0)
    scheduler, hosts["old"] = Scheduler(n1="old"), HERE
    with agent() as address:
        telemetry = direct(address, scheduler)
        assert is_read(telemetry)
        del hosts["old"]
        scheduler.answer = {"n1": HERE}
        assert is_read(telemetry)

        monkeypatch.setattr(addresses, "KEPT", 0)
        scheduler.answer = fail
        until(lambda: is_read(telemetry) and "sinfo is down" in caplog.text)
        assert is_read(telemetry)


def test_an_address_that_passed_to_a_node_with_no_job_is_given_up(hosts, monkeypatch):
    def answer(head):
        if "Host: old:" in head and scheduler.answer["n1"] != "old":
            return ok(b'jobwarden_agent_info{cluster="lab",node="n2",version="1"} 1\n')
        return ok(live_page(node="n1")())

    monkeypatch.setattr(addresses, "KEPT_AFTER_FAILURE", 0)
    scheduler, hosts["old"] = Scheduler(n1="old"), HERE
    with serving(answer) as address:
        telemetry = direct(address, scheduler)
        assert is_read(telemetry)
        scheduler.answer = {"n1": HERE}
        assert is_read(telemetry)


def test_a_hanging_scheduler_is_asked_once_and_delays_no_known_node(monkeypatch):
    scheduler, release = Scheduler(n1=HERE), threading.Event()
    with agent() as address:
        telemetry = direct(address, scheduler)
        assert is_read(telemetry)
        monkeypatch.setattr(addresses, "KEPT", 0)
        scheduler.answer = lambda: release.wait(120) and {}
        assert all(is_read(telemetry) for _ in range(3))
        until(lambda: scheduler.questions > 1)
        assert scheduler.questions == 2
        release.set()


def test_reading_one_jobs_nodes_leaves_what_is_known_of_the_others(hosts, caplog):
    hosts["n1"] = HERE
    with agent() as address:
        telemetry = direct(address, Scheduler())
        assert is_read(telemetry, ["n2"])
        assert is_read(telemetry)
        assert hosts.asked.count("n2") == 1
        assert is_read(telemetry, ["n2"])
    assert caplog.text.count("went silent") == 1
