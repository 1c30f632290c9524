"""`jobwarden why` on real Slurm, and on LSF's stand-in commands."""

import json
import os
import socket
import subprocess
import sys

import pytest

from jobwarden.model.hosts import short_host
from jobwarden.system.users import own_name
from tests.support.lsf import LsfLab
from tests.support.needs import need_py_spy
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

WHY = (sys.executable, "-m", "jobwarden", "why")
TRAIN = """import os, signal, socket
if os.environ["SLURM_PROCID"] == "2":
    signal.pause()
socket.create_server(("127.0.0.1", 0)).accept()
"""
# The first process refuses ptrace, and the second all but fills the job's memory.
CLOSED = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); time.sleep(600)"
FULL = "import time; held = b'x' * (80 << 20); open('full', 'w'); time.sleep(600)"


@pytest.mark.cluster
def test_on_slurm():
    need_py_spy()
    with SlurmLab(accounting=True, slurm_conf=["PrologFlags=Alloc"]) as lab:

        def why(job, *flags, user="ana"):
            return lab.run(*WHY, job, *flags, user=user, check=False)

        def ranks():
            look = json.loads(why(job, "--json").stdout or '{"groups": []}')
            mains = [group for group in look["groups"] if group["role"] == "main"]
            return [(group["odd"], [place["rank"] for place in group["members"]]) for group in mains]

        (lab.work / "train.py").write_text(TRAIN)
        job = lab.sbatch("ana", "-N2", "-n4", "--gres=gpu:1", "--mem=300M", "--wrap", "srun python3 train.py")
        closed = lab.sbatch("ana", "--array=1", "-N2", "--wrap", f'python3 -c "{CLOSED}"')
        full = lab.sbatch("ana", "--mem=100M", "--wrap", f'python3 -c "{FULL}"')

        until(lambda: ranks() == [(True, [2]), (False, [0, 1, 3])], "the odd rank")
        assert "train.py:3\n       > signal.pause()" in why(job).stdout
        assert "only its owner" in why(job, user="ben").stderr
        until(lambda: "barred" in why(f"{closed}_1").stdout, "the process to refuse ptrace")
        assert "No process of the job was found on node2" in " ".join(why(f"{closed}_1").stdout.split())
        until((lab.work / "full").exists)
        refused = why(full)
        assert (refused.returncode, "close to its memory limit" in refused.stdout) == (1, True)

        assert {lab.state(each) for each in (job, f"{closed}_1", full)} == {"RUNNING"}

        def own_steps():
            rows = lab.run("sacct", "--noheader", "--parsable2", "--format=JobName,State,AllocTRES").stdout
            steps = [row.split("|") for row in rows.splitlines() if row.startswith("jobwarden-why|")]
            return len(steps) >= 4 and all(state == "COMPLETED" for _, state, _ in steps) and steps

        assert not any("gpu" in held for _, _, held in until(own_steps, "the steps' accounts"))
        visited = lab.run("sacct", "--noheader", "--format=NodeList", f"--jobs={closed}").stdout.split()
        assert set(visited[1:]) == {"node1"}


def test_on_lsf_this_host_is_looked_at_and_the_way_to_the_others_is_given():
    here = short_host(socket.gethostname())
    with LsfLab(hosts=(here, "gpu02")) as lab:
        env = lab.env | {"PATH": f"{lab.dir}/bin"}  # Slurm's commands would be found first

        def why(job):
            return subprocess.run([*WHY, job], env=env, capture_output=True, text=True, timeout=120)

        elsewhere = why(lab.submit(own_name(), slots={"gpu02": 1}, jobid="7302[4]"))
        assert (elsewhere.returncode, "`battach '7302[4]'`" in elsewhere.stderr) == (1, True)

        job = lab.submit(own_name(), slots={here: 1, "gpu02": 1}, jobid=str(10**9 + os.getpid()))
        with subprocess.Popen(["sleep", "600"], env={"LSB_BATCH_JID": job}) as process:
            text = " ".join(why(job).stdout.split())
            process.kill()
        assert f"1. sleep 600 Process {process.pid} on {here} It sleeps on a timer." in text
        assert "Could not look at gpu02" in text
        assert f"`battach -m HOST {job}`" in text

        lab.finish(job)
        assert "has ended" in why(job).stderr
        assert "does not name one running job" in why(lab.submit(own_name(), pending=True)).stderr
