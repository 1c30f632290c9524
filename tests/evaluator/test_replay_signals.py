import yaml
from click.testing import CliRunner

from jobwarden.cli.replay import command
from tests.support.world import IDLE_RULE


def test_a_rule_whose_signals_the_ledger_lacks_is_not_said_to_warn_nobody(make_world):
    world = make_world(mode="observe")
    world.submit(0.9).cpu_load = 0
    world.run("2h")
    path = world.state_dir / "evaluator.yaml"
    new_rule = {"name": "cpus", "metric": "cpu_utilization", "below": "10%", "over": "1h"}
    path.write_text(yaml.safe_dump(world.settings | {"rules": [IDLE_RULE, new_rule]}))
    said = CliRunner().invoke(command, ["--config", str(path)], catch_exceptions=False).stderr
    assert "No job could be judged under: cpus. " in said
