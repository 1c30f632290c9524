"""Which samples make a reading."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.model.metrics import METRICS, RECORDED, Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.series import Sample, Series, reading_names
from jobwarden.telemetry.series_groups import group_series
from tests.telemetry.pages import assert_one_scrape, job_series, node_series


def scrape(time, clock=None, without=(), **options):
    left_out = {METRICS[signal].name for signal in without}
    series = job_series("7", time if clock is None else clock, **options)
    return [(labels, time, value) for labels, value in series if labels["__name__"] not in left_out]


def choose(*scrapes):
    stored = {}
    for labels, time, value in sorted((row for rows in scrapes for row in rows), key=lambda row: row[1]):
        if labels["__name__"] in reading_names(RECORDED):
            stored.setdefault(tuple(sorted(labels.items())), []).append(Sample(time, str(value)))
    found = [Series(dict(labels), tuple(samples)) for labels, samples in stored.items()]
    return choose_readings(group_series(found, "lab"))


def reading(*scrapes):
    readings, disputed = choose(*scrapes)
    assert not disputed
    (only,) = readings["7"]
    return only


def replaced(rows, signal, value):
    return [(labels, time, value if labels["__name__"] == METRICS[signal].name else old) for labels, time, old in rows]


def test_a_reading_holds_the_newest_scrape_with_the_nodes_signals():
    node = [(labels, 20, value) for labels, value in node_series()]
    values = {Signal.CPU: 40, Signal.CPUS: 4, Signal.MEMORY: 1000, Signal.NODE_CPUS: 64}
    gpu = GpuReading("GPU-7", "3", {Signal.GPU_BUSY: 5, Signal.GPU_OBSERVED: 20, Signal.GPU_POWER: 300}, "H100", False)
    assert reading(scrape(10), scrape(20), node) == Reading("n1", "e1", 20, values, (gpu,), Mapping.PROVEN, 2)


@pytest.mark.parametrize("late", [Signal.CLOCK, Signal.CPU, Signal.GPU_INFO, Signal.GPU_BUSY, Signal.GPU_OBSERVED])
def test_a_half_ingested_scrape_gives_way_to_the_one_before(late):
    found = reading(scrape(10), scrape(20, without=[late]))
    assert found.clock == 10
    assert_one_scrape(found)


def test_a_signal_that_stays_away_is_unknown():
    found = reading(scrape(10), *(scrape(time, without=[Signal.GPU_BUSY]) for time in (20, 30)))
    assert found.clock == 30
    assert Signal.GPU_BUSY not in found.gpus[0].values


@pytest.mark.parametrize("text", ["NaN", "+Inf", "-Inf", "-1", "", "busy", "1e999", "1e300", "1e-300"])
def test_a_value_that_is_no_count_is_unknown(text):
    assert Signal.GPU_BUSY not in reading(replaced(scrape(10), Signal.GPU_BUSY, text)).gpus[0].values
    assert choose(replaced(scrape(10), Signal.CLOCK, text))[0] == {}


def test_a_gpu_without_its_info_leaves_the_mapping_unproven():
    found = reading(scrape(10, without=[Signal.GPU_INFO]))
    assert (found.gpus, found.mapping) == ((), Mapping.UNPROVEN)


def test_changed_labels_take_effect_at_once():
    assert reading(scrape(10), scrape(20, 1, epoch="e2", without=[Signal.CPU])).epoch == "e2"
    assert reading(scrape(10), scrape(20, mapping="stray", without=[Signal.CPU])).mapping is Mapping.STRAY
    assert reading(scrape(10, mapping="from-the-future")).mapping is Mapping.UNPROVEN


def test_labels_of_the_site_are_tolerated_even_with_our_names():
    found = reading(scrape(10, rack="r4", model="DGX", gpu="h100", partition="gpu"))
    assert_one_scrape(found)


def test_another_cluster_is_ignored():
    assert choose(scrape(10, cluster="other")) == ({}, set())


def test_one_replica_is_kept_until_it_falls_two_scrapes_behind():
    first = [scrape(time, replica="a") for time in (10, 20)]
    second = [scrape(time, replica="b") for time in (15, 25, 35)]
    assert reading(*first, *second[:2]).clock == 20
    assert reading(*first, *second).clock == 35


def test_one_agent_under_two_addresses_is_read():
    assert reading(scrape(10, instance="n1:9821"), scrape(12, instance="n1.example.org:9821")).clock == 12


@pytest.mark.parametrize(
    "rival",
    [
        scrape(12, instance="b", epoch="other"),
        scrape(12, instance="b", busy=0),
        scrape(12, instance="a", replica="2", epoch="other"),
        scrape(10, instance="a", epoch="other"),
        [(labels, 12, value) for labels, value in node_series(instance="b")],
    ],
)
def test_two_agents_that_claim_one_node_give_no_reading(rival):
    readings, disputed = choose(scrape(10, instance="a"), rival, scrape(10, node="n2"))
    assert [found.node for found in readings["7"]] == ["n2"]
    assert disputed == {"n1"}


@given(st.data())
def test_samples_of_different_scrapes_or_replicas_are_never_mixed(data):
    # The replicas scrape at the same instants, and see different clocks.
    rows = [
        row
        for replica, lead in (("a", 0), ("b", 1))
        for time in (10, 20, 30)
        for row in scrape(time, time + lead, replica=replica)
    ]
    lost = data.draw(st.sets(st.integers(0, len(rows) - 1)))
    for found in choose([row for number, row in enumerate(rows) if number not in lost])[0].get("7", ()):
        assert found.values.get(Signal.CPU, 2 * found.clock) == 2 * found.clock
        for gpu in found.gpus:
            assert gpu.values.get(Signal.GPU_OBSERVED, found.clock) == found.clock
            assert gpu.values.get(Signal.GPU_BUSY, found.clock / 4) == found.clock / 4
