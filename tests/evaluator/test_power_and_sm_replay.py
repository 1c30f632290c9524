"""`replay` of rules on power and SM activity."""

import json

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli.replay import command as replay_command
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.evaluator.replay.past import from_ledger
from jobwarden.evaluator.replay.player import Replay
from jobwarden.evaluator.replay.source import find_past
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import Signal
from tests.support.power_and_sm import (
    HUNG,
    POWER,
    SM,
    config_of,
    each_rule,
    spinning,
    with_memory_activity,
)
from tests.support.world import IDLE_RULE


def replayed(world, rule):
    """Each job's id, whether the rule would have cancelled it, and whether it went on to work."""
    config = config_of(rule)
    replay = Replay(config.rules, 60, config)
    for cycle in from_ledger(world.ledger, [cycle[0] for cycle in world.ledger.cycles()]):
        replay.play(cycle)
    return [(fate.jobid, bool(fate.cancelled_at), fate.regret) for fate in replay.fates.values()]


@each_rule
def test_replay_finds_the_job_that_went_on_to_work(make_world, rule):
    world = make_world(rule, mode="observe")
    late, _ = spinning(world, HUNG), spinning(world, HUNG)
    world.run("3h")
    late.loads = [0.5]
    world.run("10m")
    assert replayed(world, rule) == [("1", True, True), ("2", True, False)]


def test_replay_regrets_work_behind_a_false_zero_but_not_a_wait(make_world):
    world = make_world(SM, mode="observe")
    late, waiting = spinning(world, HUNG), with_memory_activity(spinning(world, HUNG), {HUNG: 0.01})
    world.run("130m")
    late.loads, late.sm_false_zero = [0.9], True
    waiting.sm_false_zero, waiting.frozen = True, {Signal.GPU_POWER_USED}
    world.run("10m")
    assert replayed(world, SM) == [("1", True, True), ("2", True, False)]


def test_replay_takes_a_higher_power_limit_for_no_work(make_world):
    world = make_world(POWER, mode="observe")
    jobs = [spinning(world, HUNG, facts={"power_limit": 300}) for _ in range(2)]
    world.run("130m")
    world.advance(120)
    for job in jobs:
        job.power_limit = 700
    world.run("1m")
    jobs[0].loads = [0.5]
    world.run("1m")
    assert replayed(world, POWER) == [("1", True, True), ("2", True, False)]


def test_a_sweep_in_watts_plays_only_the_power_rule(make_world):
    world = make_world(POWER, SM, mode="observe")
    spinning(world, HUNG)
    world.run("70m")
    path = world.state_dir / "evaluator.yaml"
    path.write_text(yaml.safe_dump(world.settings))
    arguments = ["--config", str(path), "--below", "100W,120 W", "--json"]
    result = CliRunner().invoke(replay_command, arguments, catch_exceptions=False)
    (line,) = map(json.loads, result.stdout.splitlines())
    assert (line["rule"], line["below"], line["unit"]) == ("power", 120, "W")
    assert "No job could be judged" not in result.stderr


def test_replay_refuses_a_step_too_long_to_confirm_sm_activity(tmp_path):
    settings = {"rules": [POWER, SM], "state_dir": str(tmp_path), "scheduler": {"cluster": "lab"}}
    config = convert(settings | {"telemetry": {"prometheus": {"url": "http://store.invalid"}}}, EvaluatorConfig, "test")
    with pytest.raises(UsageError, match=r"--step may be at most 5m .* rule sm"):
        find_past(config, list(config.rules), None, None, "prometheus", 900)
    assert find_past(config, list(config.rules), None, None, "prometheus", 300).step == 300
    assert find_past(config, [config.rules[0]], None, None, "prometheus", 900).step == 900


@pytest.mark.parametrize("rule", [POWER | {"below": "300W"}, SM | {"below": "30%"}, IDLE_RULE | {"below": "30%"}])
def test_replay_regrets_by_the_mean_of_the_gpus_that_were_asked_for(make_world, rule):
    rule = rule | {"gpus": "mean"}
    world = make_world(rule, mode="observe")
    steady, exclusive = world.submit(0.5, 0, nodes=2), world.submit(0, 0, 0, 0, unasked_gpus=3)
    world.run("130m")
    steady.silent_nodes, exclusive.loads = {"node2"}, [1, 0, 0, 0]
    world.run("2m")
    assert sorted(replayed(world, rule)) == [("1", True, False), ("2", True, True)]
