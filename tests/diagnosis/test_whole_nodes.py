"""Advice to a job that holds GPUs because of `--exclusive`."""

import pytest

from jobwarden.model.units import GIB
from tests.support.runs import Gpu, Node, idle_gpu, report_of


def advice(name, gpus, *, busy=7.0, unasked):
    report = report_of(Node(busy=busy, gpus=gpus), unasked_gpus=unasked)
    assert report.unasked_gpus == unasked
    return next(finding.advice for finding in report.findings if finding.id == name)


@pytest.mark.parametrize(("name", "busy"), [("running-on-cpu", 7.0), ("gpu-unused", 0.1)])
def test_a_request_is_to_be_removed_only_if_there_was_one(name, busy):
    none, one, every = (advice(name, [idle_gpu() for _ in range(4)], busy=busy, unasked=n) for n in (4, 3, 0))
    assert "asked for no GPU but holds 4, because `--exclusive`" in none
    assert "--gres" not in none
    assert "cuda" not in none
    assert "remove `--gres" in one
    assert "asked for 1 GPU but holds 4, because `--exclusive`" in one
    assert "--exclusive" not in every


@pytest.mark.parametrize("name", ["some-gpus-idle", "gpu-too-large"])
def test_advice_to_hold_less_names_exclusive(name):
    def told(unasked):
        return advice(name, [Gpu(0.1, vram=4 * GIB), idle_gpu()], busy=3.0, unasked=unasked)

    assert "Leave out `--exclusive`" in told(1)
    assert "ask for fewer" not in told(1)
    assert "--exclusive" not in told(0)


def test_a_job_whose_other_node_uses_every_gpu_is_not_told_to_ask_for_fewer():
    report = report_of(Node(gpus=[Gpu(), idle_gpu()]), Node(gpus=[Gpu(), Gpu()]))
    (told,) = (finding.advice for finding in report.findings if finding.id == "some-gpus-idle")
    assert "each node starts all of its processes" in told
    assert "--gres" not in told
