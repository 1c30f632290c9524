import subprocess
import sys

import pytest

from jobwarden import __version__
from jobwarden.cli import COMMANDS
from jobwarden.evaluator.pause import read_switch


def jobwarden(*args, **options):
    return subprocess.run(
        [sys.executable, "-m", "jobwarden", *args], capture_output=True, text=True, timeout=120, **options
    )


def test_version_and_help():
    assert jobwarden("--version").stdout == f"jobwarden {__version__}\n"
    listed = jobwarden("--help").stdout
    assert [name for name in COMMANDS if f"\n  {name} " not in listed] == []


@pytest.mark.parametrize(
    ("args", "status", "says"),
    [
        (["frobnicate"], 2, "frobnicate"),
        (["check"], 2, "--config"),
        (["check", "--config", "absent.yaml"], 2, "absent.yaml: No such file"),
        (["pause", "--config", "site.yaml", "--for", "5"], 2, "not a duration"),
        (["replay", "--config", "site.yaml", "--since", "monday"], 2, "not a time"),
        (["replay", "--config", "site.yaml"], 1, "has no readings"),
        (["doctor", "--config", "site.yaml", "--send-test-mail", "ops@example.org"], 2, "`email` section"),
    ],
)
def test_an_error_is_one_line(tmp_path, args, status, says):
    (tmp_path / "site.yaml").write_text("state_dir: s\nrules: [{name: a, metric: memory, below: 1%, over: 1h}]")
    result = jobwarden(*args, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert says in result.stderr


def test_a_half_edited_rule_does_not_get_in_the_way_of_a_pause(tmp_path):
    (tmp_path / "site.yaml").write_text("state_dir: s\nrules: [{name: a}]")
    said = jobwarden("pause", "--config", "site.yaml", "--for", "1h", "--reason", "storage", cwd=tmp_path).stdout
    switch = read_switch(tmp_path / "s")
    assert (switch.stops(switch.at + 3500), switch.stops(switch.at + 3700), "storage" in said) == (True, False, True)
    jobwarden("resume", "--config", "site.yaml", cwd=tmp_path, check=True)
    assert not read_switch(tmp_path / "s").paused
