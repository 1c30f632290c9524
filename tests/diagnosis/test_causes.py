"""Slow jobs that look alike by CPU time and GPU use, and advice that fits what the job asked for."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobwarden.model.units import GIB
from tests.support.runs import Gpu, Node, report_of


def told(*nodes, **fields):
    return {finding.id: finding for finding in report_of(*nodes, **fields).findings}


def feeder(busy, busiest, working, *, cpus=8, gpu=None, **signals):
    gpus = [gpu or Gpu(0.19, vram=5 * GIB)]
    return Node(cpus, busy, gpus=gpus, wanted=busy, busiest=busiest, working=working, **signals)


def crowded(cpus, wanted, slowdown, **signals):
    """Threads that never sleep, on CPUs that others fill."""
    seen = {"wanted": wanted, "queued": wanted - wanted / slowdown, "affinity": cpus, "affinity_busy": cpus}
    return Node(cpus, wanted / slowdown, **seen | signals)


@pytest.mark.parametrize(
    ("node", "evidence"),
    [
        (feeder(0.03, 0.03, 1), "mostly waited"),
        (feeder(1.2, 0.2, 7), "mostly waited"),
        (Node(8, 0.03, gpus=[Gpu(0.19, vram=5 * GIB)]), "mostly waited"),
        (feeder(1, 1, 1), "one thread"),
        (feeder(1.2, 1, 2), "one thread"),
        (feeder(3.2, 1, 4), "hardly rested"),
        (feeder(2, 1, 2), "hardly rested"),
        (feeder(3, 1, 3, cpus=4), "hardly rested"),
    ],
    ids=[
        "waits",
        "workers wait",
        "earlier agent",
        "decodes",
        "one worker",
        "busy workers",
        "quiet main process",
        "no room",
    ],
)
def test_a_loader_that_fills_neither_the_cpus_nor_a_disk(node, evidence):
    found = told(node)
    assert list(found) == ["input-bottleneck"]
    assert evidence in found["input-bottleneck"].evidence
    assert "num_workers" in found["input-bottleneck"].advice


@pytest.mark.parametrize(
    "node",
    [
        feeder(1.4, 1, 5),
        feeder(1, 1, 1, gpu=Gpu(0.19, vram=5 * GIB, profiled=1, sm=0.02)),
        Node(8, 1, gpus=[Gpu(0.19, vram=5 * GIB)]),
    ],
    ids=["workers rest", "small kernels", "earlier agent"],
)
def test_a_small_batch_where_nothing_shows_a_wait_for_data(node):
    assert list(told(node)) == ["small-batch"]


def test_short_lived_processes_and_people_are_not_a_waiting_loader():
    assert "input-bottleneck" not in told(Node(8, 3, gpus=[Gpu(0.19)], wanted=0.1, busiest=0.05, working=1))
    assert "input-bottleneck" not in told(feeder(0.03, 0.03, 1), interactive=True)


def test_serial_python_is_sent_to_processes_and_its_threads_are_found_out():
    assert "processes" in told(Node(2, 1))["serial-code"].advice
    for node in (Node(2, 1.4, handovers=25_000), Node(8, 1, handovers=300), Node(20, 7, handovers=25_000)):
        found = told(node)
        assert list(found) == ["gil-bound"]
        assert "use processes" in found["gil-bound"].advice


@pytest.mark.parametrize(
    "node",
    [
        Node(8, 7.5, handovers=90_000),
        Node(1, 0.7, handovers=90_000),
        Node(16, 11, handovers=5_000, working=1),
        Node(8, 1, handovers=90_000, gpus=[Gpu()]),
        Node(8, 1, handovers=400, gpus=[Gpu(0.3)]),
    ],
    ids=["full CPUs", "one CPU", "parallel threads", "full GPU", "forward and backward pass"],
)
def test_threads_that_switch_at_no_cost(node):
    assert "gil-bound" not in told(node)


@pytest.mark.parametrize(
    ("node", "found"),
    [
        (crowded(8, 8, 4), []),
        (crowded(2, 1, 4, busiest=1), ["serial-code"]),
        (crowded(2, 1, 4, busiest=0.5), []),
        (crowded(2, 16, 32, busiest=1), ["oversubscribed"]),
        (crowded(2, 1.6, 4, queued=3.5, runnable=4), []),
        (crowded(2, 0.45, 1.6, queued=0.6, runnable=0.9), []),
        (Node(1, 0.25, wanted=1.05, queued=1.6, affinity=4, affinity_busy=4), []),
        (Node(2, 0.25, wanted=0, queued=0, runnable=1, affinity=2, affinity_busy=2), []),
        (crowded(4, 4, 4, gpus=[Gpu(0.22, vram=5 * GIB)]), []),
        (crowded(4, 4, 2, gpus=[Gpu(0.05)]), ["input-bottleneck"]),
        (crowded(4, 0.15, 3, queued=0.2, gpus=[Gpu(0.19)]), ["input-bottleneck"]),
    ],
    ids=[
        *("healthy", "serial", "lockstep", "too many threads", "helpers queue", "half asleep", "one CPU"),
        *("short-lived processes", "starved GPU", "GPU that would starve anyway", "waiting loader"),
    ],
)
def test_on_a_crowded_node_only_the_jobs_own_faults_are_its(node, found):
    assert list(told(node)) == [*found, "crowded-node"]


@pytest.mark.parametrize(
    "node",
    [
        Node(8, 7.8, queued=0.2, wanted=8, affinity=64, affinity_busy=64),
        Node(8, 4, queued=4, wanted=8, affinity=8, affinity_busy=4.1),
        Node(8, 4, queued=4, affinity=8),
        Node(8, 4, runnable=8, steal=4, affinity=16, affinity_busy=16),
        Node(8, 4, queued=4, wanted=8, quota=4, affinity=64, affinity_busy=64),
        Node(1, 0.3, runnable=0.6, queued=0, affinity=2, affinity_busy=1.3),
    ],
    ids=["neighbours", "own bursts", "earlier agent", "steal", "quota", "rough count"],
)
def test_others_are_blamed_only_for_waiting_that_they_caused(node):
    assert "crowded-node" not in told(node)


@pytest.mark.parametrize(
    ("cpus", "signals", "found"),
    [
        (2, {"handovers": 330}, ["gil-bound"]),
        (2, {}, ["serial-code"]),
        (1, {"runnable": 1.8}, []),
        (2, {"runnable": 2, "steal": 1, "affinity": 8}, ["cpu-steal"]),
        (2, {"runnable": 7}, ["oversubscribed"]),
    ],
    ids=["threads that take turns", "serial", "one CPU of two", "two threads on a slow host", "bursts of processes"],
)
def test_a_high_count_of_runnable_threads_is_not_believed_while_cpus_are_free(cpus, signals, found):
    seen = {"runnable": 1.51, "queued": 0.09, "wanted": 1.01, "affinity": 2, "affinity_busy": 1.16}
    assert list(told(Node(cpus, 0.99, **seen | signals))) == found


def test_cores_are_counted_as_the_site_does():
    assert told(Node(2, 0.99, affinity=2), asked_cpus=1, threads_per_core=2) == {}
    assert told(Node(2, 0.99, affinity=2), asked_cpus=1) == {}
    assert told(Node(2, 0.99, affinity=2), threads_per_core=2) == {}
    assert told(Node(8, 3.9, affinity=4), asked_cpus=4, threads_per_core=2) == {}
    assert "--cpus-per-task=1`" in told(Node(8, 0.99), asked_cpus=4, threads_per_core=2)["serial-code"].advice


def test_cpus_that_came_with_the_whole_node():
    advice = told(Node(64, 0.99), asked_cpus=1, threads_per_core=1)["serial-code"].advice
    assert "asked for 1 CPU and was given 64" in advice
    assert "`--exclusive`" in advice
    assert "--cpus-per-task=10`" in told(Node(64, 8), asked_cpus=1, threads_per_core=1)["low-cpu"].advice


@settings(max_examples=300)
@given(st.data())
def test_advice_never_repeats_what_the_job_asks_for(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    scheduler, count, asked, gpus = (
        pick("slurm", "slurm", "lsf"),
        pick(1, 1, 2),
        pick(1, 2, 4, 8, 16, 64),
        pick(0, 1, 4),
    )
    threads = pick(1, 2) if scheduler == "slurm" else 1
    held = pick(math.ceil(asked / threads) * threads, min(asked * threads, 64), 64) if scheduler == "slurm" else asked
    signals = {"affinity": pick(None, held, max(held // 2, 1)), "quota": pick(None, None, held / 2)}
    busy, uses = pick(0.01, 0.8, 1, 0.4 * asked, 0.5 * held, held), [pick(0, 0.2, 0.9) for _ in range(gpus)]
    nodes = [
        Node(held, busy, gpus=[Gpu(use) for use in uses], node_cpus=64, node_memory=512 * GIB, node_gpus=4, **signals)
        for _ in range(count)
    ]
    request = {"asked_cpus": asked * count if asked < held else None, "threads_per_core": threads}
    unasked = pick(0, 2, 3) if gpus == 4 and scheduler == "slurm" else 0
    request["unasked_gpus"] = unasked * count
    for finding in report_of(*nodes, scheduler=scheduler, elapsed=600, **request).findings:
        directives = " ".join(re.findall(r"`#(?:SBATCH|BSUB) ([^`]*)`", finding.advice))
        if "--nodes" in directives or finding.id in ("idle-nodes", "too-many-nodes"):
            continue  # these change the number of nodes
        if count == 1 or "--ntasks=1 " not in directives:
            assert str(asked) not in re.findall(r"(?:--cpus-per-task=|ptile=)(\d+)", directives), finding
        assert str(asked * count) not in re.findall(r"(?:--ntasks=|-n )(\d+)(?! --cpus)", directives), finding
        if finding.id != "gpu-too-large":  # it changes the kind of GPU
            assert str(gpus - unasked) not in re.findall(r"(?:gpu:|num=)(\d+)", directives), finding
        assert all(int(each) <= 64 for each in re.findall(r"--cpus-per-task=(\d+)", directives)), finding
