"""`jobwarden agent` as a process, with no scheduler installed."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import load
from jobwarden.model.metrics import Signal
from jobwarden.schedulers.slurm.node_prolog import read_prolog_note
from tests.support.metrics_page import Page, fetch
from tests.support.nvml import FakeGpus
from tests.support.waiting import free_port, until

ROOT = Path(__file__).parents[2]
JOBWARDEN = [sys.executable, "-m", "jobwarden"]
NO_SCHEDULER = {"PATH": "/nonexistent"}


@contextlib.contextmanager
def running(*argv, env=None, **options):
    with subprocess.Popen(argv, env=NO_SCHEDULER | (env or {}), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(*arguments):
    return subprocess.run([*JOBWARDEN, *arguments], env=NO_SCHEDULER, capture_output=True, text=True, timeout=120)


def test_it_runs_with_no_config_scheduler_gpu_or_state_directory():
    port = free_port()
    with running(*JOBWARDEN, "agent", "--listen", f"127.0.0.1:{port}", "--state-dir", "/dev/null/state") as agent:
        page = until(lambda: fetch(port))
        health = [page.value(Signal.SOURCE_UP, source=source) for source in ("nvml", "scheduler", "state")]
        assert health == [1, 0, 0]
        agent.terminate()
        assert agent.wait(60) == 0


def test_an_admin_can_take_the_driver_away_and_give_it_back(tmp_path):
    gpus, port, state = FakeGpus(tmp_path / "gpus"), free_port(), ("--state-dir", tmp_path / "state")
    with running(*JOBWARDEN, "agent", "--listen", f"127.0.0.1:{port}", *state, env=gpus.env) as agent:
        until(lambda: (page := fetch(port)) and page.value(Signal.NODE_GPUS) == 4)
        second = finished("agent", "--listen", "127.0.0.1:0", *state)
        assert (second.returncode, "another agent" in second.stderr) == (1, True)

        assert finished("gpus", "release", *state).returncode == 0
        assert psutil.Process(agent.pid).children() == []
        until(lambda: fetch(port).value(Signal.SOURCE_UP, source="nvml") == 0)

        assert finished("gpus", "reclaim", *state).returncode == 0
        until(lambda: fetch(port).value(Signal.NODE_GPUS) == 4)


def test_it_takes_its_port_from_systemd_and_tells_it_when_it_is_ready(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as held, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path.name}{os.getpid()}")
        systemd.settimeout(60)
        activate = ["/bin/sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh", *JOBWARDEN]
        for _ in range(2):  # the port is still good for the agent after the first
            env = {"NOTIFY_SOCKET": f"@{tmp_path.name}{os.getpid()}"}
            with running(*activate, "agent", "--state-dir", tmp_path, env=env, stdin=held) as agent:
                assert [systemd.recv(100) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
                assert isinstance(fetch(held.getsockname()[1]), Page)
                agent.terminate()
                until(lambda: systemd.recv(100) == b"STOPPING=1")
                assert agent.wait(60) == 0


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("gpu_numbering: [0, 1]", "list of UUIDs"),
        ("gpu_numbering: pci", "auto, minor, nvml"),
        ("compat: [other]", "jobstats"),
        ("tls: {cert_file: /none, key_file: /none}", "cannot load /none"),
        ("token_file: /none", "cannot read the secret"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_cause(tmp_path, setting, cause):
    (tmp_path / "agent.yaml").write_text(setting)
    result = finished("agent", "--config", tmp_path / "agent.yaml", "--listen", "127.0.0.1:0", "--state-dir", tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_the_sample_config_shows_every_key_and_the_defaults():
    sample = ROOT / "configs/agent.yaml"
    assert load(sample, AgentConfig) == AgentConfig()
    for text in (sample.read_text(), (ROOT / "docs/agent.md").read_text()):
        assert [key for key in AgentConfig.__struct_fields__ if key not in text] == []


def prolog(directory, **variables):
    env = {"JOBWARDEN_PROLOG_DIR": str(directory), "SLURM_JOB_ID": "7"} | variables
    result = subprocess.run([ROOT / "deploy/slurm/jobwarden-prolog"], env=env, capture_output=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_the_prolog_records_only_what_slurm_decides_and_the_epilog_removes_it(tmp_path):
    forged, directory = "x\nSLURM_JOB_GPUS=3", tmp_path / "prolog"
    owners = {"SLURM_JOB_COMMENT": forged, "SLURM_JOB_NAME": forged, "SLURM_JOB_ACCOUNT": forged}
    prolog(directory, SLURM_JOB_GPUS="1", CUDA_VISIBLE_DEVICES="GPU-a", SLURM_JOB_RESTART_COUNT="2", **owners)
    grant = read_prolog_note(directory / "7", "node1").grant
    assert (grant.gpus, grant.uuids, grant.restarts) == (("1",), {"1": "GPU-a"}, 2)
    prolog(directory, SLURM_SCRIPT_CONTEXT="epilog_slurmd")
    assert list(directory.iterdir()) == []


def test_the_prolog_never_fails(tmp_path):
    prolog("/dev/null/directory")
    prolog(tmp_path / "prolog", SLURM_JOB_ID="../7")
    assert list(tmp_path.iterdir()) == []
