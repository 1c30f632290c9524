"""The child process, as the agent uses it."""

import contextlib
import ctypes.util
import os
import subprocess
import sys
import time

import psutil
import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import GpuDrain
from jobwarden.probes.nvml.source import NvmlSource
from tests.support.clock import FakeClock
from tests.support.nvml import FakeGpus
from tests.support.waiting import until

SILENT = "the NVIDIA driver does not answer"


def readers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with contextlib.suppress(psutil.Error):
            if "jobwarden.probes.nvml.child" in child.cmdline():
                found.append(child)
    return found


@pytest.fixture
def gpus(tmp_path):
    return FakeGpus(tmp_path, 2, utilization=50)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def source(gpus, clock):
    source = NvmlSource(deadline=0.5, first_deadline=120, env=os.environ | gpus.env, clock=clock)
    with contextlib.closing(source):
        yield source


def answered(source):
    def attempt():
        drain = source.drain()
        return drain.problem != SILENT and drain

    return until(attempt, "an answer")


def measured(source):
    def attempt():
        return [sample.growth for sample in source.drain().samples if Signal.GPU_OBSERVED in sample.growth]

    return until(attempt, "observed time")


def test_the_first_drain_lists_the_devices_and_later_ones_measure(gpus, source):
    gpus.set(1, pids={77: 1024})
    first = source.drain()
    assert [sample.device.uuid for sample in first.samples] == gpus.uuids
    assert first.samples[1].processes == {77: 1024}
    growth = measured(source)[0]
    assert growth[Signal.GPU_BUSY] / growth[Signal.GPU_OBSERVED] == pytest.approx(0.5)


def test_the_parent_loads_no_nvml():
    script = "import sys, jobwarden.probes.nvml.source; print('pynvml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "False\n"


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has NVIDIA's library")
def test_a_node_without_the_library_has_no_problem_and_keeps_no_child(gpus, source, clock):
    away = gpus.library.rename(gpus.directory / "away")
    assert source.drain() == GpuDrain()
    assert readers() == []
    away.rename(gpus.library)
    assert source.drain() == GpuDrain()
    clock.advance(300)
    assert len(source.drain().samples) == 2

    source.close()
    gpus.library.unlink()
    assert source.drain().problem == "NVML: NVML Shared Library Not Found"


def test_a_short_hang_is_unknown_and_costs_no_child(gpus, source):
    source.drain()
    before = readers()
    gpus.hang()
    assert source.drain() == source.drain() == GpuDrain(problem=SILENT)
    gpus.hang(False)
    assert measured(source)
    gpus.set(0, memory=123)
    assert answered(source).samples[0].levels[Signal.GPU_MEMORY] == 123
    assert readers() == before


def test_a_child_that_stays_silent_is_replaced(gpus, source, clock):
    source.drain()
    (hung,) = readers()
    gpus.set(1, hang=True)
    source.drain()
    clock.advance(61)
    assert source.drain() == GpuDrain(problem=SILENT)
    until(lambda: not hung.is_running() or hung.status() == psutil.STATUS_ZOMBIE, "the child's end")
    gpus.set(1, hang=False)
    clock.advance(1)
    assert len(answered(source).samples) == 2


def test_children_that_cannot_be_killed_do_not_pile_up(gpus, clock, monkeypatch):
    gpus.hang()
    source = NvmlSource(deadline=0.01, first_deadline=0.01, env=os.environ | gpus.env, clock=clock)
    # Only a wedged kernel driver makes a process outlive SIGKILL, so here the children are stopped in its place.
    monkeypatch.setattr(subprocess.Popen, "kill", lambda process: psutil.Process(process.pid).suspend())
    try:
        for _ in range(12):
            drain = source.drain()
            clock.advance(61)
        assert drain.problem == "2 NVML readers are stuck in the NVIDIA driver"
        assert len(readers()) == 2
    finally:
        monkeypatch.undo()
        for child in readers():
            child.kill()
    gpus.hang(False)
    with contextlib.closing(source):
        assert until(lambda: source.drain().samples, "a new child")


def test_a_driver_upgrade_gets_a_fresh_child(gpus, source, clock):
    source.drain()
    before = readers()
    gpus.upgrade_driver()
    drain = answered(source)
    assert drain.samples == ()
    assert "version mismatch" in drain.problem
    clock.advance(1)
    assert len(answered(source).samples) == 2
    assert readers() != before


def test_restarts_back_off_while_the_driver_is_down(gpus, source, clock):
    gpus.fail(9)
    for pause in (1, 2, 4):
        assert answered(source) == GpuDrain(problem="NVML: Driver Not Loaded")
        assert readers() == []
        clock.advance(pause - 0.5)
        gpus.fail(None)
        assert source.drain().samples == ()
        gpus.fail(9)
        clock.advance(0.5)
    gpus.fail(None)
    assert len(answered(source).samples) == 2


def test_a_crashed_child_is_a_problem_and_is_replaced(source, clock):
    source.drain()
    readers()[0].kill()
    assert answered(source).problem.startswith("the NVML reader failed: ")
    clock.advance(1)
    assert measured(source)


def test_close_lets_go_of_the_driver_until_the_next_drain(source):
    source.drain()
    source.close()
    until(lambda: not readers(), "the child's end")
    assert [sample.growth for sample in source.drain().samples] == [{}, {}]


def test_a_child_that_hangs_in_the_driver_still_dies_with_its_parent(gpus):
    script = """
from jobwarden.probes.nvml.source import NvmlSource
source = NvmlSource(deadline=0.2, first_deadline=120)
while True:
    print(source.drain().problem, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | gpus.env, **pipes) as parent:
        assert parent.stdout.readline() == "None\n"
        (child,) = readers(parent.pid)
        gpus.hang()
        print(file=parent.stdin, flush=True)
        assert parent.stdout.readline() == SILENT + "\n"
        parent.kill()

    def is_gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(is_gone, "the child's end")


def test_the_child_watches_a_card_without_samples_between_drains(tmp_path):
    gpus = FakeGpus(tmp_path, 1, missing=["nvmlDeviceGetSamples"])

    def covers_more_than_a_snapshot():
        time.sleep(1)
        return any(sample.growth.get(Signal.GPU_OBSERVED, 0) > 0.5 for sample in source.drain().samples)

    with contextlib.closing(NvmlSource(first_deadline=120, env=os.environ | gpus.env)) as source:
        source.drain()
        until(covers_more_than_a_snapshot)
