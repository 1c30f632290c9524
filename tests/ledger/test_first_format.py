"""tests/data/ledger-1 is the state directory that `play` left in the first release. Never make it again."""

import shutil
from pathlib import Path

import pytest

from jobwarden.evaluator.pause import PauseSwitch, read_switch, write_switch
from jobwarden.evaluator.replay.past import from_ledger
from jobwarden.model.job import State
from jobwarden.report.totals import totals
from tests.support.world import IDLE_RULE, World

STORED = Path(__file__).parents[1] / "data/ledger-1"


def play(state_dir):
    world = World(state_dir, IDLE_RULE | {"max_extension": "4h"}, interval="5m")
    write_switch(state_dir, PauseSwitch(False, world.clock.wall(), "root"))
    world.submit(0, name="a|b\nc")
    world.submit(0.5, 1, nodes=2, jobid="2_0", array="2", user="ben")
    requeued = world.submit(0.9)
    world.run("50m")
    requeued.requeue(world.clock.wall())
    warned = world.submit(0.05)
    world.run("75m")
    warned.change(comment="jobwarden:idle-ok=30m")
    world.run("5m")
    world.ledger.close()
    return world


@pytest.fixture
def world(tmp_path):
    """The same cluster at the same moment, with the stored files in place of today's."""
    world = play(tmp_path)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    world.restart()
    yield world
    world.ledger.close()


def test_the_runs_open_whole(world):
    runs = list(world.ledger.all_runs())
    assert [(run.job.jobid, run.run, run.job.state) for run in runs] == [
        ("1", 0, State.CANCELLED),
        ("2_0", 0, State.RUNNING),
        ("3", 0, State.REQUEUED),
        ("3", 1, State.RUNNING),
        ("4", 0, State.RUNNING),
    ]
    assert runs[0].job.name == "a|b\nc"
    assert [totals(run.job, run.usage).gpu_utilization for run in runs] == pytest.approx([0, 0.75, 0.9, 0.9, 0.05])
    assert runs[1].usage.nodes["node1"].gpus["GPU-2-0"].load.points() == [0.5] * 26


def test_the_actions_readings_and_switch_open_whole(world):
    actions = world.ledger.all_actions()
    assert [(action.kind, action.jobid) for action in actions] == [
        ("resume", None),
        ("warn", "1"),
        ("warn", "4"),
        ("cancel", "1"),
        ("extension", "4"),
    ]
    assert (actions[3].rule["over"], actions[3].verdict.accused) == (3600, ("GPU-1-0",))
    cycles = list(from_ledger(world.ledger, [cycle for cycle, _, _ in world.ledger.cycles()]))
    assert [cycle.runs[0][2][0].clock for cycle in cycles] == [300 * n for n in range(1, 27)]
    assert (world.ledger.status().cluster, read_switch(world.state_dir).by) == ("lab", "root")


def test_the_warning_and_the_extension_still_stand(world):
    world.run("2h")
    assert (len(world.mailed("warn")), world.cancelled[1:]) == (2, [(205, "4")])
