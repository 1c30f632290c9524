"""The recorder beside the cycles, and the figures that a report gets when it is asked for."""

import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.recorder import background
from jobwarden.evaluator.recorder.background import BackgroundRecorder
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.ledger.unrecorded import AT_ONCE, due_runs, owe
from jobwarden.model.metrics import Signal
from jobwarden.telemetry.base import UsageSources
from tests.support.waiting import until
from tests.support.world import World


class Agents:
    """Hang until they are let go, and then fail in a way that nothing expects."""

    def __init__(self):
        self.asked, self.go = threading.Event(), threading.Event()

    def usage(self, jobs_on):
        self.asked.set()
        self.go.wait(120)
        raise ZeroDivisionError


def test_a_recorder_that_hangs_or_fails_delays_no_warning_and_no_cancellation(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "LONGEST_WAIT_FOR_FRESH", 0.1)
    world, agents = World(tmp_path), Agents()
    world.ended_between = lambda since, until: []
    wiring = replace(world._wiring(), usage=UsageSources(agents))
    with closing(world.ledger), closing(world.ledger.for_another_thread()) as ledger:
        recorder = Recorder(wiring, ledger, world.evaluator.time, world.health)
        with closing(BackgroundRecorder(recorder, world.clock, world.health)) as beside:
            world.submit(0)
            for _ in range(121):
                with beside.cycle():
                    world.run("1m")
                assert agents.asked.wait(60)
            assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"])], [(120, "1")])
            stored = list(world.ledger.all_runs())
            assert [beside.refresh(stored) for _ in range(4)] == [stored] * 4
            agents.go.set()
            until(lambda: world.health.failing() == ["recorder"], "the failure to show")
        assert list(due_runs(world.ledger, 0, 10)) == [1]


def test_a_report_that_is_asked_for_is_no_older_than_a_scrape(site):
    site.submit(1, gpu=0, load=1)
    site.run("1m")
    site.down.add("recorder")
    site.run("645s")
    site.fill_store()
    with closing(BackgroundRecorder(site.recorder, site.clock, site.health)) as beside:
        (fresh,) = beside.refresh(site.records(1))
    assert fresh.job.elapsed == 705
    assert fresh.usage.nodes["node1"].total(Signal.CPU) == (705 if site.wiring.usage.agents else 700)
    assert site.report(1).cpu_seconds <= 60


@pytest.mark.parametrize(("load", "asked_at"), [(0, [55, 60, 65]), (0.9, [55])])
def test_the_recorder_is_asked_for_a_run_before_its_warning(tmp_path, load, asked_at):
    world, minutes = World(tmp_path), []
    with closing(world.ledger):
        world.submit(load)
        world.run("1m")
        while world.minute < 68:
            with world.ledger.transaction():
                owe(world.ledger, [1], 1e9)
            world.run("1m")
            minutes += [world.minute] * len(due_runs(world.ledger, AT_ONCE, 10))
    assert minutes == asked_at
