import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.agent.exposition import family, labels
from jobwarden.model.evaluator_metrics import EVALUATOR_METRICS
from jobwarden.model.metrics import ENDED_NAMES, METRICS, Signal
from tests.support.metrics_page import Page
from tests.support.needs import need_program

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests/data/agent/metrics.txt"


@pytest.fixture
def busy_node(node):
    node.gpus.load["GPU-0"] = 1 / 3
    node.submit(1, [0], age=100)
    node.allocate(2, [1], elapsed=50)
    return node


def test_golden_output(busy_node):
    busy_node.start()
    text = re.sub(r'(epoch|version)="[^"]*"', r'\1="..."', busy_node.wait(9).text)
    assert re.sub(r"(node_(?:cpus|memory_bytes){.*}) .*", r"\1 ...", text) == GOLDEN.read_text()


def test_promtool_accepts_it_and_every_series_has_the_labels_of_the_table(busy_node):
    page = busy_node.start()
    table = {metric.name: set(metric.labels) for metric in METRICS.values()}
    assert all(sample.labels.keys() == table[sample.name] for sample in page.samples)
    every = "".join(
        family(metric.name, "counter" if metric.counter else "gauge", metric.help, [('node="a"', 1)])
        for metric in METRICS.values()
    )
    for text in (page.text, every):
        check = [need_program("promtool"), "check", "metrics"]
        result = subprocess.run(check, input=text, text=True, capture_output=True, timeout=60)
        assert result.returncode == 0, result.stderr


@given(st.text(), st.floats(0, 1e15) | st.integers(0, 2**53))
def test_the_library_reads_back_any_label_and_value(text, value):
    (sample,) = Page(family("some_bytes", "gauge", "Help.", [(labels(user=text, node="a"), value)])).samples
    assert sample.labels == {"user": text, "node": "a"}
    assert sample.value == pytest.approx(value, abs=0.0005001, rel=1e-15)


def test_user_labels_can_be_left_out(busy_node):
    page = busy_node.start(user_labels=False, compat=("jobstats",))
    assert page.value(Signal.INFO, jobid=1, partition="gpu") == 1
    assert not re.search(r'"(ana|physics|41001)"', page.text)


def test_jobstats_duty_cycle_is_the_mean_since_the_scrape_before(busy_node):
    busy_node.start(compat=("jobstats",))
    for load in (1, 0, 0, 0):
        busy_node.gpus.load["GPU-0"] = load
        busy_node.clock.advance(1)
        busy_node.agent.run_once()
    page = Page(busy_node.agent.scrape())
    assert page.value("nvidia_gpu_duty_cycle", jobid=1, minor_number=0, userid=41001) == 25
    assert page.value("nvidia_gpu_power_usage_milliwatts", jobid=1) == 70500


def test_the_docs_list_every_metric_as_the_table_has_it():
    documented = re.findall(r"^\| `(jobwarden_(?:job|node|agent|source)\w+)` \|(.*?)\| (.*) \|$", _docs(), re.MULTILINE)
    rows = {name: (tuple(re.findall(r"`(\w+)`", extra)), meaning) for name, extra, meaning in documented}
    assert rows == {metric.name: (metric.extra_labels, metric.help) for metric in METRICS.values()}
    assert set(re.findall(r"^\| `(jobwarden_evaluator_\w+)`", _docs(), re.MULTILINE)) == {
        metric.name for metric in EVALUATOR_METRICS
    }
    assert set(re.findall(r"`(jobwarden_ended_\w+)`", _docs())) == set(ENDED_NAMES.values())


def _docs():
    return (ROOT / "docs/metrics.md").read_text()
