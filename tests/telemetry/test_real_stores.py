"""Real Prometheus and VictoriaMetrics, each scraping the same agents as two replicas."""

import time
from contextlib import ExitStack
from itertools import chain
from types import SimpleNamespace

import pytest

from jobwarden.config.telemetry import PrometheusConfig, TelemetryConfig
from jobwarden.model.metrics import RECORDED, Signal
from jobwarden.model.settings import Duration
from jobwarden.telemetry.base import AgentStatus
from jobwarden.telemetry.connect import connect
from jobwarden.telemetry.history import history
from tests.support.prometheus import prometheus, scrape_job, victoria_metrics
from tests.support.waiting import until
from tests.telemetry.pages import assert_one_scrape, live_page, ok, serving

ODD_NODE = "gpu-1.a+b"
FEW = {Signal.CPU, Signal.GPU_BUSY, Signal.GPU_OBSERVED}


@pytest.fixture(scope="module", params=[prometheus, victoria_metrics])
def store(request, tmp_path_factory):
    pages = {
        "steady": live_page(),
        "requeued": live_page(["20"], "n2"),
        "odd": live_page(["11"], ODD_NODE),
        "claimant": live_page(["30"], "n3"),
        "rival": live_page(["30"], "n3", epoch="other"),
        "holder": live_page(["40"], "n4"),
        "jobless rival": live_page([], "n4"),
    }
    with ExitStack() as stack:
        targets = [stack.enter_context(serving(lambda _, name=name: ok(pages[name]()))) for name in pages]
        jobs = [scrape_job(f"replica-{name}", targets, replica=name, rack="r1") for name in "ab"]
        server = stack.enter_context(request.param(tmp_path_factory.mktemp("store"), jobs=jobs))
        until(lambda: len(server.query("count_over_time(jobwarden_node_cpus[5m]) > 3")) == 14, "some scrapes", 120)
        config = PrometheusConfig(url=server.url)
        telemetry = connect(TelemetryConfig(prometheus=config), "lab")
        yield SimpleNamespace(config=config, telemetry=telemetry, pages=pages)


@pytest.mark.parametrize("signals", [RECORDED, FEW], ids=["all signals", "few"])
@pytest.mark.parametrize("silent", [0, 1000], ids=["few nodes", "several queries"])
def test_every_node_is_read_with_the_signals_asked_for(store, signals, silent):
    readings = store.telemetry.read(["n1", ODD_NODE, *(f"silent-node-{number}" for number in range(silent))], signals)
    nodes = {jobid: sorted(reading.node for reading in found) for jobid, found in readings.items()}
    assert nodes == {"11": [ODD_NODE, "n1"], "12": ["n1"], "7303[4]": ["n1"]}
    for reading in chain(*readings.values()):
        assert_one_scrape(reading)
        details = reading.values.get(Signal.CPUS), reading.gpus[0].values.get(Signal.GPU_POWER)
        assert details == ((4, 300) if signals is RECORDED else (None, None))
        assert Signal.CPU_USER not in reading.values


def test_the_nodes_signals_come_with_a_reading(store):
    assert until(lambda: store.telemetry.read(["n1", "n2"], RECORDED)["12"][0].values.get(Signal.NODE_CPUS)) == 64


def test_a_nodes_name_is_only_text(store):
    assert list(store.telemetry.read(["n2", 'x"} or {node=~"(', "n.", "\\"], RECORDED)) == ["20"]


def test_a_new_epoch_replaces_the_old(store):
    assert store.telemetry.read(["n2"], RECORDED)["20"][0].epoch == "e1"
    store.pages["requeued"] = live_page(["20"], "n2", epoch="e2", busy=0.5)
    found = until(
        lambda: [r for r in store.telemetry.read(["n2"], RECORDED).get("20", ()) if r.epoch == "e2" and r.clock > 4]
    )
    assert_one_scrape(found[0], busy=0.5)


@pytest.mark.parametrize("node", ["n3", "n4"])
@pytest.mark.parametrize("signals", [RECORDED, FEW], ids=["all signals", "few"])
def test_two_agents_that_claim_one_node_give_no_reading(store, caplog, node, signals):
    telemetry = connect(TelemetryConfig(prometheus=store.config), "lab")
    assert [telemetry.read([node, "n9"], signals) for _ in range(3)] == [{}, {}, {}]
    assert caplog.messages == [f"series contradict each other, and are ignored, on {node}"]


def test_another_clusters_name_is_only_text(store):
    assert connect(TelemetryConfig(prometheus=store.config), 'x"} or {cluster="lab').read(["n1"], RECORDED) == {}


def test_agents_are_listed(store):
    assert until(lambda: store.telemetry.agents(["n1", "n9"])) == {"n1": AgentStatus("1.2", ("nvml",))}


def test_history_steps_through_the_past(store):
    start = time.time()
    clock = store.telemetry.read(["n1"], RECORDED)["12"][0].clock
    until(lambda: store.telemetry.read(["n1"], RECORDED)["12"][0].clock > clock + 24)
    for lookback, step in [(120, 1), (2, 0.5), (3, 4)]:  # one query, several steps a query, and one step a query
        config = PrometheusConfig(url=store.config.url, lookback=Duration(lookback))
        snapshots = list(history(config, "lab", RECORDED, start, start + 8, step))
        assert [snapshot.wall - start for snapshot in snapshots] == [n * step for n in range(int(8 / step) + 1)]
        seen = [snapshot for snapshot in snapshots if "12" in snapshot.readings]
        for snapshot in seen:
            (reading,) = snapshot.readings["12"]
            assert_one_scrape(reading)
            assert (reading.values[Signal.CPUS], snapshot.owners["12"]) == (4, ("ana", "bio", "gpu"))
        assert seen[-1].readings["12"][0].clock > seen[0].readings["12"][0].clock
    assert [
        snapshot.readings for snapshot in history(store.config, "lab", RECORDED, start - 7200, start - 3600, 3600)
    ] == [
        {},
        {},
    ]
