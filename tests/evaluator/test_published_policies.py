"""The policies in configs/, played on a fake clock. test_rules.py has Yale's."""

from pathlib import Path

import pytest

from jobwarden.config.loader import read_mapping
from jobwarden.model.job import Allocation
from jobwarden.model.units import HOUR

CONFIGS = Path(__file__).parents[2] / "configs"
NOTEBOOK = "sys/dashboard/sys/jupyter"


@pytest.fixture
def princeton(make_world):
    return make_world(**read_mapping(CONFIGS / "princeton.yaml"))


@pytest.fixture
def nyu(make_world):
    return make_world(**read_mapping(CONFIGS / "nyu.yaml"))


def heard(world):
    """The minute, kind and rule of every line of every mail."""
    return [(at, kind, each.action.verdict.rule) for at, kind, _, notices in world.mails for each in notices]


def test_princeton_cancels_for_one_unused_gpu_after_two_mails(princeton):
    princeton.submit(0.9, 0, 0, 0)
    princeton.submit(0.9, 0.02)
    late, stops = princeton.submit(0.9, 0, user="ben"), princeton.submit(0.9, 0.9)
    princeton.run("30m")
    stops.loads = [0.9, 0]
    princeton.run("80m")
    late.loads = [0.9, 0.5]
    princeton.run("3h")
    assert princeton.mailed("warn") == [(60, ["1"]), (60, ["3"]), (105, ["1"]), (105, ["3"])]
    assert (princeton.cancelled, princeton.mailed("all_clear")) == ([(120, "1")], [(111, ["3"])])
    warning, reminder = (notices[0].action.verdict for _, _, jobids, notices in princeton.mails[:4] if jobids == ["1"])
    assert warning.accused == reminder.accused == ("GPU-1-1", "GPU-1-2", "GPU-1-3")
    assert warning.deadline == reminder.deadline


@pytest.mark.parametrize(
    ("gpus", "facts", "spared"),
    [
        (1, {"interactive": True, "time_limit": 8 * HOUR}, True),
        (1, {"name": NOTEBOOK, "time_limit": HOUR * 4}, True),
        (1, {"name": f"ondemand/{NOTEBOOK}", "time_limit": HOUR * 4}, True),
        (1, {"name": NOTEBOOK, "time_limit": 72 * HOUR}, False),
        (1, {"name": NOTEBOOK}, False),
        (2, {"name": NOTEBOOK, "time_limit": 4 * HOUR}, False),
        (2, {"interactive": True, "time_limit": 4 * HOUR}, False),
        (1, {"interactive": True, "time_limit": 9 * HOUR}, False),
        (1, {"name": "train", "time_limit": 4 * HOUR}, False),
    ],
)
def test_princeton_spares_short_sessions_with_one_gpu(princeton, gpus, facts, spared):
    princeton.submit(*[0] * gpus, **facts)
    princeton.run("125m")
    assert (len(princeton.mails), princeton.cancelled) == ((0, []) if spared else (3, [(120, "1")]))


@pytest.mark.parametrize(
    ("nodes", "load", "rule"),
    [
        ("cs1", 0.09, "cancel-10"),
        ("cs1", 0.11, "warn-50"),
        ("cs1", 0.51, None),
        ("gl1", 0, "cancel-50"),
        ("ga1", 0.49, "cancel-50"),
        ("gl1", 0.51, "warn-70"),
        ("gl1", 0.71, None),
        ("gh1", 0, "cancel-60"),
        ("gh1", 0.59, "cancel-60"),
        ("gh1", 0.61, "warn-75"),
        ("gh1", 0.76, None),
        ("gh1 gl1", 0.55, "warn-70"),
        ("gh1 gl1", 0.45, "cancel-50"),
        ("gh1 cs1", 0.45, "warn-50"),
        ("gh1 cs1", 0, "cancel-10"),
    ],
)
def test_nyu_tells_each_job_one_thing_by_its_mildest_node(nyu, nodes, load, rule):
    held = tuple(Allocation(node, 4, (str(index),)) for index, node in enumerate(nodes.split()))
    nyu.submit(*[load] * len(held)).change(nodes=held)
    nyu.run("200m")
    ending = [(180, "cancel", rule)] if rule and "cancel" in rule else []
    assert heard(nyu) == ([(120, "warn", rule), *ending] if rule else [])
    assert len(nyu.cancelled) == len(ending)


def test_nyu_tells_a_job_that_recovers_to_a_quarter_that_its_deadline_is_gone(nyu):
    job = nyu.submit(0)
    nyu.run("125m")
    job.loads = [0.25]
    nyu.run("4h")
    assert heard(nyu) == [(120, "warn", "cancel-10"), (173, "warn", "warn-50"), (173, "all_clear", "cancel-10")]
    assert nyu.cancelled == []


def test_nyu_tells_a_job_that_sinks_of_its_deadline_and_of_each_step_back(nyu):
    job = nyu.submit(0.25)
    nyu.run("2h")
    job.loads = [0]
    nyu.run("90m")
    job.loads = [1]
    nyu.run("2h")
    steps = [("warn", "warn-50"), ("warn", "cancel-10"), ("all_clear", "cancel-10"), ("all_clear", "warn-50")]
    assert ([step[1:] for step in heard(nyu)], nyu.cancelled) == (steps, [])
