import gc
import json
from datetime import datetime

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli import assess, replay
from tests.assess.history import LENGTH, START, write_sacct


class LoginNode:
    """Has no scheduler's commands until `accounts` is called."""

    def __init__(self, folder):
        self.folder = folder

    def accounts(self, rows):
        write_sacct(self.folder, rows)

    def config(self, **settings):
        path = self.folder / "evaluator.yaml"
        path.write_text(yaml.safe_dump({"state_dir": str(self.folder)} | settings))
        return "--config", str(path)

    def text(self, *arguments):
        since, until = (datetime.fromtimestamp(at).astimezone().isoformat() for at in (START, START + LENGTH))
        return _invoke(assess, "--since", since, "--until", until, *arguments).stdout

    def assess(self, *arguments):
        return json.loads(self.text("--json", *arguments))

    def replay(self, *arguments):
        return [json.loads(line) for line in _invoke(replay, "--json", *arguments).stdout.splitlines()]


def _invoke(module, *arguments):
    result = CliRunner().invoke(module.command, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def login(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    thresholds = gc.get_threshold()
    yield LoginNode(tmp_path)
    gc.set_threshold(*thresholds)
