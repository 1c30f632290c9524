"""`gpus verify` with no scheduler."""

import json
import os
import re
import signal
import socket
import subprocess

import pytest

from jobwarden.model.errors import UsageError
from jobwarden.verify.load import TorchLoad
from tests.support.amd import FakeAmdGpus
from tests.support.nvml import FakeGpus
from tests.support.playback import play_and_check
from tests.support.pytorch import FakeTorch
from tests.support.site.daemon import JOBWARDEN
from tests.support.waiting import until

IN_A_JOB = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "node1"}


def start(*options, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    argv = [*JOBWARDEN, "gpus", "verify", *map(str, options)]
    return subprocess.Popen(argv, env={"PATH": os.environ["PATH"]} | (env or {}), text=True, **pipes)


def refusal(*options, env=None):
    process = start(*options, env=env)
    stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stdout, stderr.count("\n")) == (2, "", 1)
    return stderr


def test_the_driver_alone_justifies_nothing_and_its_recording_has_no_names(tmp_path, monkeypatch):
    nvidia = FakeGpus(tmp_path / "nvidia", count=2)
    neighbour = {987654: 1 << 30}
    with (
        FakeAmdGpus(tmp_path / "amd", count=2, model="MI210") as amd,
        FakeTorch(tmp_path / "cuda", nvidia, 1) as cuda,
        FakeTorch(tmp_path / "rocm", amd, 1) as rocm,
    ):
        runs = []
        for gpus, torch in ((nvidia, cuda), (amd, rocm)):
            gpus.set(0, utilization=90, pids=neighbour)
            file = torch.directory / "recording"
            options = "--driver-only", "--seconds=3", "--json", "--python", torch.python, "--record", file
            runs.append((gpus, file, start(*options, env=gpus.env)))
        for gpus, file, process in runs:
            result = json.loads(process.communicate(timeout=400)[0])
            statuses = {check["name"]: check["status"] for check in result["checks"]}
            assert [statuses[name] for name in ("driver", "agent", "power")] == ["pass", "skip", "pass"], result
            assert (process.returncode, result["gpu"], result["justifies"]) == (3, gpus.uuids[1], [])

            text = file.read_text()
            serials = [str(amd[1].serial), f"{amd[1].serial:x}", *(uuid[4:] for uuid in gpus.uuids)]
            assert [name for name in (*serials, str(tmp_path), "unique_id") if name in text] == []
            assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", text)
            assert set(re.findall(r'(?:"pid":|proc/)([0-9]+)', text)) in ({"1"}, {"2"})  # only the load's
            play_and_check(file, tmp_path / "played", monkeypatch)


@pytest.mark.parametrize(
    ("options", "env", "cause"),
    [
        ([], {}, "this is not a job"),
        ([], {"SLURM_JOB_ID": "7"}, "this is not a job"),  # salloc's shell
        (["--agent", "two words"], IN_A_JOB, "not an address"),
        (["--token-file", "/none"], IN_A_JOB, "cannot read the secret"),
        (["--driver-only", "--python", "/none"], {}, "cannot run /none"),
        (["--driver-only", "--python", "false"], {}, "could not start the load"),
        (["--driver-only", "--record", "/none/file"], {}, "cannot write to the folder /none"),
        (["--driver-only", "--record", ""], {}, "name a file"),
        (["--seconds", "0"], {}, "--seconds"),
    ],
)
def test_a_bad_start_is_one_line_that_names_the_cause(options, env, cause):
    assert cause in refusal(*options, env=env)


def test_a_python_without_pytorch_is_named(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {JOBWARDEN[0]} -IS "$@"\n')
    python.chmod(0o755)
    assert f"{python} has no PyTorch" in refusal("--driver-only", "--python", python)


@pytest.mark.parametrize(("count", "cause"), [(0, "sees no GPU"), (4, "sees 4 GPUs")])
def test_pytorch_must_see_one_gpu(tmp_path, count, cause):
    assert cause in refusal("--driver-only", "--python", FakeTorch(tmp_path / "torch", count=count).python)


@pytest.mark.parametrize("name", ["torch.py", "json.py"])
def test_the_load_runs_no_file_of_the_working_directory(tmp_path, monkeypatch, name):
    (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="sees no GPU"):
        TorchLoad(str(FakeTorch(tmp_path / "stand-in", count=0).python))


def test_a_gpu_that_the_driver_does_not_show_is_refused(tmp_path):
    seen, used = FakeGpus(tmp_path / "seen", count=2), FakeGpus(tmp_path / "used")
    with FakeTorch(tmp_path / "torch", used) as torch:
        assert "does not show which GPU" in refusal("--driver-only", "--python", torch.python, env=seen.env)


def test_a_load_that_crashes_gives_its_error_and_no_result(tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", count=1)
    with FakeTorch(tmp_path / "torch", gpus) as torch:
        process = start("--driver-only", "--seconds=2", "--python", torch.python, env=gpus.env)
        assert process.stderr.readline().startswith("Checking NVIDIA A100")
        (torch.directory / "broken").touch()
        stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stdout) == (1, "")
    assert stderr.endswith("the load failed: RuntimeError: CUDA error: an illegal memory access was encountered\n")


def test_the_load_ends_when_verify_is_interrupted(tmp_path):
    gpus = FakeGpus(tmp_path / "gpus", count=1)
    with FakeTorch(tmp_path / "torch", gpus) as torch:
        process = start("--driver-only", "--python", torch.python, env=gpus.env)
        assert process.stderr.readline().startswith("Checking")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
        until(lambda: not os.path.exists(f"/proc/{torch.pid}"), "the load to end")
    assert process.returncode == 130
