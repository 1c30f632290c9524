"""Reports of real Slurm jobs, through real agents and the evaluator. Only the GPUs are stand-ins."""

import json
import sys

import pytest

from jobwarden.model.units import GIB
from tests.support.nvml import FakeGpus
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

JOBWARDEN = (sys.executable, "-m", "jobwarden")
INTERVAL = 2
SPIN = "while :; do :; done"
TWO_THREADS = """
import threading
def spin():
    while True: pass
threading.Thread(target=spin).start()
spin()
"""


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(accounting=True) as lab:
        lab.gpus = {node: FakeGpus(lab.dir / f"gpus-{node}") for node in lab.nodes}
        for node, gpus in lab.gpus.items():
            config = lab.dir / f"{node}.yaml"
            config.write_text(f"poll_interval: 2s\nstate_dir: {lab.dir}/agent-{node}\n")
            address = f"127.0.0.1{node[-1]}:9821"
            lab.popen(*JOBWARDEN, "agent", "--config", config, "--listen", address, node=node, env=gpus.env)
        config = lab.dir / "evaluator.yaml"
        config.write_text(f"interval: {INTERVAL}s\nstate_dir: {lab.dir}/evaluator\ndiagnosis: {{min_runtime: 10s}}\n")
        lab.popen(*JOBWARDEN, "evaluator", "--config", config)
        until(lambda: lab.run(*JOBWARDEN, "jobs", check=False).returncode == 0, "the evaluator")
        yield lab


def report_when(lab, job, condition):
    def ready():
        printed = lab.run(*JOBWARDEN, "report", job, "--json", check=False).stdout
        return printed and condition(report := json.loads(printed)) and report

    try:
        return until(ready, f"the report of job {job}", timeout=120)
    finally:
        print(lab.run(*JOBWARDEN, "report", job, check=False).stdout)


def test_findings(lab):
    def start(*options, script="sleep 600"):
        job = lab.sbatch("ana", "--partition=gpu", "--mem=100M", *options, "--wrap", script)
        lab.wait_for(job)
        return job

    # Slurm hands out a node's GPUs from the lowest number up.
    lab.gpus["node1"].set(0, utilization=90, memory=60 * GIB)
    lab.gpus["node1"].set(1, utilization=90, memory=60 * GIB)
    lab.gpus["node1"].set(3, utilization=25, memory=4 * GIB)
    jobs = {
        "idle-nodes": start("--nodes=2", "--gres=gpu:1"),
        "some-gpus-idle": start("--nodelist=node1", "--gres=gpu:2"),
        "input-bottleneck": start("--nodelist=node1", "--gres=gpu:1"),
        "running-on-cpu": start("--nodelist=node2", "--gres=gpu:1", script=SPIN),
        "gil-bound": start("--nodelist=node2", "--cpus-per-task=2", script=f"{sys.executable} -c '{TWO_THREADS}'"),
    }
    for name, job in jobs.items():
        report_when(lab, job, lambda report, name=name: [each["id"] for each in report["findings"][:1]] == [name])
    lab.clear()


def test_cpu_time_agrees_with_sacct(lab):
    job = lab.sbatch("ana", "--mem=100M", "--wrap", f"timeout 15 sh -c '{SPIN}'; sleep {3 * INTERVAL}")
    report = report_when(lab, job, lambda report: report["state"] == "COMPLETED")

    def accounted():
        rows = lab.run("sacct", "--noheader", "--parsable2", "--format=State,TotalCPU", "--jobs", job).stdout.split()
        return len(rows) > 1 and all(row.startswith("COMPLETED") for row in rows) and rows[0].partition("|")[2]

    minutes, seconds = until(accounted, "sacct").split(":")
    expected = pytest.approx(60 * int(minutes) + float(seconds), rel=0.05, abs=INTERVAL)
    (node,) = report["nodes"]
    assert node["busy_cpus"] * node["observed_seconds"] == expected
    assert report["cpu_seconds"] == expected
