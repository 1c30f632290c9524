"""Every panel's query, on a real Prometheus that scrapes real agents and the evaluator of a real Slurm cluster."""

import sys
import time
from contextlib import ExitStack

import pytest
import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink
from pytest import approx

from jobwarden import __version__
from jobwarden.model.units import GIB, MIB
from tests.dashboards.grafana import DEPLOY, queries
from tests.support.nvml import FakeGpus
from tests.support.prometheus import prometheus, scrape_job
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

# Holds 200 MiB and uses a tenth of a CPU, also on a busy machine.
WORK = """
import time
held, began = b"x" * (200 << 20), (time.monotonic(), time.process_time())
while True:
    if time.process_time() - began[1] > (time.monotonic() - began[0]) / 10:
        time.sleep(0.02)
"""
EVALUATOR = {
    "mode": "warn",
    "interval": "1s",
    "telemetry": {"prometheus": {"url": "http://127.0.0.1:9090", "lookback": "10s"}},
    "email": {"host": "127.0.0.1", "port": 2525, "sender": "hpc@example.org", "domain": "example.org"},
    "rules": [{"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "10s"}],
}
NVML_UNKNOWN_ERROR = 999
SOURCES = ("scheduler", "telemetry", "ledger", "mail", "config", "recorder", "accounting", "protections")


class Between:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"{self.low} to {self.high}"


class IfMeasured(dict):
    """On cgroup v1, a job has the cpu and blkio controllers only where the host mounts them with another."""

    def __ne__(self, shown):
        return shown not in ({}, dict(self))


def near(value):
    return approx(value, abs=0.04)


def usage(board, *, jobs, gpus, idle, busy, cpus, limit):
    return {
        f"{board}/Jobs": {"": jobs},
        f"{board}/GPUs allocated": {"": gpus},
        f"{board}/GPUs idle": {"": idle},
        f"{board}/GPUs unobserved": {"": 0},
        f"{board}/GPU use": {"": near(busy / gpus)},
        f"{board}/CPU use": {"": approx(0.1 / cpus, rel=0.3)},
        f"{board}/GPUs/Allocated": {"": gpus},
        f"{board}/GPUs/Busy": {"": near(busy)},
        f"{board}/GPUs/Unobserved": {"": 0},
        f"{board}/CPUs/Allocated": {"": cpus},
        f"{board}/CPUs/Busy": {"": near(0.1)},
        f"{board}/Memory/Used": {"": Between(200 * MIB, 260 * MIB)},
        f"{board}/Memory/Limit": {"": limit * MIB},
    }


def expected(ana, ben, observed):
    """Ana's job works at 80% and 40% on node1, ben's idles on node2, each for `observed` seconds so far.

    A series is named by its label values, in the order of their names, less the GPU's UUID.
    """
    hours = {"ana": approx(0.8 * observed / 3600, rel=0.3), "ben": approx(observed / 3600, rel=0.3)}
    node, first, second = f"{ana} node1", f"0 {ana} node1", f"1 {ana} node1"
    model = "NVIDIA A100-SXM4-80GB"
    return {
        **usage("cluster", jobs=2, gpus=3, idle=1, busy=1.2, cpus=3, limit=756),
        "cluster/GPU use by partition": {"gpu": near(0.6), "debug": near(0)},
        "cluster/Idle GPUs by job": {f"bio {ana} gpu ana": near(0.8), f"chem {ben} debug ben": near(1)},
        "cluster/Idle GPUs by user": {"ana": near(0.8), "ben": near(1)},
        "cluster/Idle GPU-hours by user": hours,
        "cluster/Idle GPU-hours by account": {"bio": hours["ana"], "chem": hours["ben"]},
        **usage("user", jobs=1, gpus=2, idle=0, busy=1.2, cpus=2, limit=500),
        "user/Idle CPUs by job": {f"bio {ana} gpu ana": near(1.9)},
        "user/Idle GPUs by job": {f"bio {ana} gpu ana": near(0.8)},
        "user/Idle GPU-hours by job": {f"bio {ana} gpu ana": hours["ana"]},
        "job/Nodes": {"": 1},
        "job/CPUs": {"": 2},
        "job/GPUs": {"": 2},
        "job/GPU use": {"": near(0.6)},
        "job/CPU time": {"": Between(0.07 * observed, 0.1 * observed + 5)},
        "job/Most memory on a node": {"": Between(200 * MIB, 260 * MIB)},
        "job/Owner": {"bio gpu ana": 1},
        "job/GPUs held": {f"{index} {ana} {model} node1 false": 1 for index in (0, 1)},
        "job/GPU use over time": {first: near(0.8), second: near(0.4)},
        "job/GPU memory": {first: 30 * GIB, second: 10 * GIB},
        "job/CPUs over time/{{node}} busy": {node: near(0.1)},
        "job/CPUs over time/{{node}} allocated": {node: 2},
        "job/Memory/{{node}} used": {node: Between(200 * MIB, 260 * MIB)},
        "job/Memory/{{node}} cache": {node: Between(0, 100 * MIB)},
        "job/Memory/{{node}} limit": {node: 500 * MIB},
        "job/GPU power": {first: 300, second: 180},
        "job/GPU temperature": {first: 40, second: 40},
        "job/Tensor activity": {first: near(0.24), second: near(0.12)},
        "job/Time observed": {first: approx(1, abs=0.2), second: approx(1, abs=0.2)},
        "job/Threads waiting/{{node}} for a CPU": {node: Between(0, 1.1)},
        "job/Threads waiting/{{node}} for I/O": {node: near(0)},
        "job/Threads waiting/{{node}} throttled": IfMeasured({node: 0}),
        "job/Disk/{{node}} read": IfMeasured({node: 0}),
        "job/Disk/{{node}} written": IfMeasured({node: 0}),
        "enforcement/Jobs": {"": 2},
        "enforcement/Jobs under warning": {"": 1},
        "enforcement/Paused": {"": 0},
        "enforcement/On hold": {"": 0},
        "enforcement/Since the last cycle": {"": Between(0, 20)},
        "enforcement/Agents": {"": 2},
        "enforcement/Verdicts": {"idle breach": 1, "idle clear": 1, "idle unknown": 0, "idle exempt": 0},
        "enforcement/Actions": {"warn done": 1},
        "enforcement/GPUs that the scheduler allocated/Allocated": {"": 3},
        "enforcement/GPUs that the scheduler allocated/Unobserved": {"": 0},
        "enforcement/Cycle time/Cycle": {"": Between(0.0001, 20)},
        "enforcement/Cycle time/Interval": {"": 1},
        "enforcement/The evaluator's sources": dict.fromkeys([*SOURCES, "sole_evaluator"], 1),
        "enforcement/Errors": dict.fromkeys([*SOURCES, "webhook"], 0),
        "enforcement/Agents gone": {},
        "enforcement/Failing sources": {},
        "enforcement/Evaluator": {f"warn {__version__}": 1},
        "enforcement/Agent versions": {__version__: 2},
    }


def shown(server, expression):
    return {
        " ".join(text for name, text in sorted(labels.items()) if name != "gpu"): value
        for labels, value in server.query(expression)
    }


def settle(server, panels, wanted):
    """Waits until each panel has shown its values."""
    wrong, deadline = dict.fromkeys(wanted()), time.monotonic() + 90
    while wrong and time.monotonic() < deadline:
        time.sleep(1)
        values = wanted()
        wrong = {name: (got, values[name]) for name in wrong if values[name] != (got := shown(server, panels[name]))}
    assert not wrong, "\n".join(f"{name}: {got}, not {values}" for name, (got, values) in wrong.items())


def start(lab, daemon, config, **options):
    path = lab.dir / f"{daemon}-{options.get('node')}.yaml"
    path.write_text(yaml.safe_dump(config | {"state_dir": str(path.with_suffix(".state"))}))
    return lab.popen(sys.executable, "-m", "jobwarden", daemon, "--config", path, **options)


def test_every_panel_shows_what_the_jobs_did(tmp_path):
    with ExitStack() as stack:
        lab = stack.enter_context(SlurmLab())
        stack.enter_context(lab.network())
        mail = Controller(Sink(), hostname="127.0.0.1", port=2525, ready_timeout=60)
        mail.start()
        stack.callback(mail.stop)
        gpus = {node: FakeGpus(lab.dir / f"gpus-{node}", gpm=True) for node in lab.nodes}
        gpus["node1"].set(0, utilization=80, memory=30 * GIB)
        gpus["node1"].set(1, utilization=40, memory=10 * GIB)
        targets = ["127.0.0.11:9821", "127.0.0.12:9821"]
        # The site's own `cluster` label must not displace ours.
        jobs = [
            scrape_job("jobwarden-agent", targets, cluster="site"),
            scrape_job("jobwarden-evaluator", ["127.0.0.1:9822"]),
        ]
        server = stack.enter_context(
            prometheus(tmp_path, jobs=jobs, rules=[DEPLOY / "prometheus/rules.yml"], port=9090)
        )
        agents = {
            node: start(lab, "agent", {"listen": target}, node=node, env=gpus[node].env)
            for node, target in zip(lab.nodes, targets, strict=True)
        }
        evaluator = start(lab, "evaluator", EVALUATOR)
        until(lambda: len(server.query("up == 1")) == 3 or evaluator.poll(), "the daemons", 120)
        assert evaluator.poll() is None

        (lab.work / "work.py").write_text(WORK)
        work = "--wrap=exec /usr/bin/python3 work.py"
        ana = lab.sbatch("ana", "-w", "node1", "-A", "bio", "-c2", "--mem=500", "--gres=gpu:2", work)
        ben = lab.sbatch("ben", "-w", "node2", "-A", "chem", "-p", "debug", "--gres=gpu:1", "--wrap=sleep 900")
        lab.wait_for(ana)
        lab.wait_for(ben)
        began = time.monotonic()
        until(lambda: server.query("min(jobwarden_job_gpu_observed_seconds_total) > 15"), "some history", 120)

        panels = queries(cluster="lab", user="ana", account=".*", jobid=ana, __rate_interval="15s", __range="1h")
        assert set(panels) == set(expected(ana, ben, 0))
        settle(server, panels, lambda: expected(ana, ben, time.monotonic() - began))
        assert shown(server, "cluster:jobwarden_allocated_gpus:count + 0") == {"lab": 3}

        gpus["node2"].fail(NVML_UNKNOWN_ERROR)
        blind = {
            "cluster/GPUs idle": {"": 0},
            "cluster/GPUs unobserved": {"": 1},
            "cluster/GPU use": {"": near(0.6)},
            "enforcement/Failing sources": {"node2 nvml": 0},
        }
        settle(server, panels, lambda: blind)
        agents["node2"].terminate()
        settle(server, panels, lambda: {"enforcement/Agents gone": {"node2": 1}, "enforcement/Agents": {"": 1}})
