"""SIGHUP while a command starts. Its config file is a pipe, which holds it there."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.lsf import LsfLab
from tests.support.waiting import until

RULE = "name: idle, metric: gpu_utilization, below: 10%, over: 1h, exempt: [{reason: course}]"


@contextmanager
def hung_up_on(command, tmp_path, first, then="", env=None):
    """The command reads `first` from its file, which holds `then` from the hang-up on."""
    config, log = tmp_path / f"{command}.yaml", tmp_path / "log"
    os.mkfifo(config)
    argv = [sys.executable, "-m", "jobwarden", command, "--config", config]
    with log.open("w") as output, subprocess.Popen(argv, stderr=output, env=os.environ | (env or {})) as process:
        try:
            with config.open("w") as pipe:
                print(first, file=pipe, flush=True)
                config.unlink()
                config.write_text(then)
                process.send_signal(signal.SIGHUP)
            yield process, log.read_text
        finally:
            process.kill()


def test_the_evaluator_lives_and_reloads(tmp_path):
    config = f"listen: 127.0.0.1:0\nstate_dir: {tmp_path}/state\nscheduler: {{kind: lsf}}\nrules: [{{{RULE}}}]\n"
    with (
        LsfLab(hosts=()) as lab,
        hung_up_on("evaluator", tmp_path, config, config + "mode: warn", lab.env) as (process, log),
    ):
        until(lambda: log().count("exemption with no selector") == 2 or process.poll(), "the reload", timeout=120)
        assert "reloaded: warn mode" in log()
        process.terminate()
        assert process.wait(120) == 0


def test_the_agent_lives(tmp_path):
    config = f"listen: 127.0.0.1:0\nstate_dir: {tmp_path}/state\nscheduler: {{kind: lsf}}\ncgroup_root: {tmp_path}"
    with LsfLab() as lab, hung_up_on("agent", tmp_path, config, env=lab.env) as (process, log):
        until(lambda: "/metrics is on port" in log() or process.poll(), "the agent to start", timeout=120)
        assert process.poll() is None


def test_an_ordinary_command_ends(tmp_path):
    with hung_up_on("check", tmp_path, "mode: warn") as (process, _):
        assert process.wait(120) == -signal.SIGHUP
