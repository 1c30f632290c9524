import json

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli.replay import command
from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import Allocation, State
from tests.support.world import IDLE_RULE


def replay(world, *args):
    path = world.state_dir / "evaluator.yaml"
    path.write_text(yaml.safe_dump(world.settings))
    result = CliRunner().invoke(command, ["--config", str(path), *args], catch_exceptions=False)
    return [json.loads(line) for line in result.stdout.splitlines()] if "--json" in args else result.stdout


def test_a_replay_gives_the_actions_that_the_live_run_took(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "1h"})
    world.submit(0)
    world.submit(0.9)
    recovers, extended = world.submit(0), world.submit(0.05)
    world.run("80m")
    recovers.loads = [1]
    extended.change(comment="jobwarden:idle-ok=30m")
    world.run("2h")
    live = {
        (action.kind, action.jobid, action.at) for action in world.ledger.actions_where("kind IN ('warn', 'cancel')")
    }
    calls = len(world.calls)
    fates = replay(world, "--json")
    replayed = {("warn", fate["jobid"], fate["warned_at"]) for fate in fates}
    replayed |= {("cancel", fate["jobid"], fate["cancelled_at"]) for fate in fates if fate["cancelled_at"]}
    assert (replayed, len(live), len(world.calls)) == (live, 5, calls)


@pytest.fixture
def observed(make_world):
    world = make_world(mode="observe")
    world.submit(0, 0)
    sleeper = world.submit(0)
    world.submit(0.07)
    world.run("3h")
    sleeper.loads = [0.8]
    world.run("1h")
    return world


def test_a_job_that_idles_and_then_works_is_regret(observed):
    fates = [(fate["jobid"], fate["gpu_hours_freed"], fate["regret"]) for fate in replay(observed, "--json")]
    assert fates == [("1", 4.0, False), ("2", 2.0, True), ("3", 2.0, False)]


def test_a_sweep_is_one_table(observed):
    text = replay(observed, "--below", "5%,10%", "--over", "1h,150m")
    assert "240 cycles at a resolution of 1m" in text
    assert [line.split()[1:] for line in text.splitlines() if line.strip().startswith("idle")] == [
        ["5%", "1h", "2", "1", "2", "6.0", "1"],
        ["5%", "2h30m", "2", "1", "1", "1.0", "0"],
        ["10%", "1h", "3", "1", "3", "8.0", "1"],
        ["10%", "2h30m", "3", "1", "2", "1.5", "0"],
    ]


def test_a_job_keeps_its_gpus_although_the_scheduler_forgets_them_as_it_winds_up(make_world):
    world = make_world(mode="observe")
    idle = world.submit(0)
    world.run("3h")
    for state in (State.CHANGING, State.COMPLETED):
        idle.change(state=state, nodes=(Allocation("node1", 4),), unlisted_gpus=True)
        world.run("1m")
    assert [(fate["jobid"], fate["action"]) for fate in replay(world, "--json")] == [("1", "cancel")]


def reboot(world):
    world.clock.boot_id = "second"
    world.restart()


def pause_briefly(world):
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", until=world.clock.wall() + 5))


def drop_out(world):
    hidden, world.jobs = world.jobs, []
    world.run("1m")
    world.jobs = hidden


@pytest.mark.parametrize("event", [reboot, pause_briefly, drop_out])
def test_a_replay_follows_the_live_run_through_an_interruption(world, event):
    world.submit(0)
    world.run("90m")
    event(world)
    world.run("2h")
    (fate,), (warning, cancel) = replay(world, "--json"), world.ledger.actions_where("run_id = 1")
    assert (fate["warnings"], fate["warned_at"], fate["cancelled_at"]) == (["idle"], warning.at, cancel.at)
