"""The agent on real Slurm that is set up in other ways: its GPUs, its node's name, and its load on the controller."""

import re
import shutil
import subprocess
import time

import pytest

from jobwarden.model.metrics import Signal
from tests.agent.test_on_slurm import PROLOG, Node
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

USERS = ("ana", "monitor")
OPENS = "for n in 0 1 2 3; do head -c0 /dev/nvidia$n 2>&1 | grep -q permitted || echo $n; done; echo .; sleep 600"


def detecting(lab, cards):
    """Has slurmd detect `cards`: each a model, the place of -1 in its Links or None, and its device files."""
    lines = []
    for model, place, files in cards:
        links = "(null)" if place is None else ",".join("-1" if n == place else "0" for n in range(4))
        lines.append(f"{model}|8|0-7|{links}|{files}")
    lab._files["fake_gpus.conf"] = "\n".join(lines)
    return lab


def by_nvml(model="nvidia_a100-sxm4-80gb"):
    return [(model, index, f"/dev/nvidia{3 - index}") for index in range(4)]


def opened(lab, job):
    output = lab.work / f"slurm-{job}.out"
    until(lambda: output.exists() and "." in output.read_text(), timeout=120)
    return output.read_text().split()[:-1]


def assert_each_job_is_measured_on_the_gpu_that_it_can_open(lab, node, count, name="node1"):
    for job in [lab.sbatch("ana", "-w", name, "--gres=gpu:1", f"--wrap={OPENS}") for _ in range(count)]:
        minors = opened(lab, job)
        page = node.page(lambda page, job=job: page.run(job).get("restarts") == "0")
        assert (list(page.gpus(job).values()), page.run(job)["node"]) == (list(map(node.uuid, minors)), name)


def typed(kind, minors):
    return f"Name=gpu Type={kind} File=/dev/nvidia[{minors}]\n"


@pytest.mark.parametrize(
    ("gres", "gres_conf", "cards"),
    [
        ("gpu:a100:4", "AutoDetect=nvml\n" + typed("a100", "0-3"), by_nvml()),
        ("gpu:a100:4", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", by_nvml()),
        ("gpu:big:4", "AutoDetect=nvml\n" + typed("big", "0-3"), by_nvml()),
        ("gpu:big:2,gpu:a100:2", "AutoDetect=nvml\n" + typed("big", "2-3") + typed("a100", "0-1"), by_nvml()),
        ("gpu:4", "AutoDetect=nvidia", [(model, None, files) for model, _, files in by_nvml()]),
        ("gpu:4", "Name=gpu File=/dev/nvidia[3,1] Links=0,0,0,-1\nName=gpu File=/dev/nvidia[0,2] Links=-1,0,0,0", None),
    ],
    ids=[
        "files",
        "files with no type",
        "a type that is no model",
        "one of two types is no model",
        "nvidia",
        "unsorted, not detected",
    ],
)
def test_the_order_is_slurms(gres, gres_conf, cards):
    lab = SlurmLab(users=USERS, gres=gres, gres_conf=gres_conf)
    with detecting(lab, cards) if cards else lab:
        assert_each_job_is_measured_on_the_gpu_that_it_can_open(lab, Node(lab, "node1"), 4)


def test_a_slurm_without_the_nvml_plugin_ignores_autodetect_and_nothing_is_proven():
    with SlurmLab(users=USERS, gres="gpu:a100:4", gres_conf="AutoDetect=nvml\n" + typed("a100", "0-3")) as lab:
        node = Node(lab, "node1")
        job = lab.sbatch("ana", "-w", "node1", "--gres=gpu:1", f"--wrap={OPENS}")
        assert opened(lab, job) == ["0"]  # NVML's first card is /dev/nvidia3
        assert node.page(lambda page: page.run(job).get("restarts") == "0").run(job)["mapping"] == "unproven"


def test_a_dynamic_node_finds_its_full_name_and_its_gpus():
    lab = SlurmLab(
        users=USERS, gres="gpu:4", gres_conf="AutoDetect=nvml", slurm_conf=["MaxNodeCount=9", "TreeWidth=65533"]
    )
    with detecting(lab, by_nvml()):
        holder = lab.popen("sh", "-c", "echo; exec sleep 600", node="node2", stdout=subprocess.PIPE)
        holder.stdout.readline(), holder.stdout.close()
        lab._pids["node2"] = holder.pid  # the new slurmd ends the old one, through which the lab enters the node
        lab.run("hostname", "dynamic.example.org", node="node2")
        lab.popen("slurmd", "-D", "-Z", "--conf", "CPUs=8 RealMemory=2000 Gres=gpu:a100:4", node="node2")
        until(lambda: "idle" in lab.run("sinfo", "-h", "-n", "dynamic.example.org", "-o%T").stdout, timeout=120)
        assert_each_job_is_measured_on_the_gpu_that_it_can_open(lab, Node(lab, "node2"), 2, "dynamic.example.org")


def test_a_node_whose_host_has_another_name():
    with SlurmLab(users=USERS) as lab:
        lab.run("sed", "-i", "s/^NodeName=node1 /&NodeHostname=rack7 NodeAddr=127.0.0.11 /", "/etc/slurm/slurm.conf")
        lab.run("hostname", "rack7.example.org", node="node1")
        assert_each_job_is_measured_on_the_gpu_that_it_can_open(lab, Node(lab, "node1"), 1)


def job_requests(lab):
    """Of the agents' user: all requests. Of everyone: those for the whole job table."""
    report = lab.run("sdiag").stdout
    patterns = r"^\s*monitor +\( *[0-9]+\) count:([0-9]+)", r"REQUEST_JOB_INFO +\( *[0-9]+\) count:([0-9]+)"
    return tuple(sum(map(int, re.findall(pattern, report, re.MULTILINE))) for pattern in patterns)


def test_with_contain_and_the_prolog_the_controller_hears_nothing_from_an_agent(tmp_path_factory):
    prolog = shutil.copy(PROLOG, tmp_path_factory.mktemp("prolog"))
    with SlurmLab(users=USERS, slurm_conf=[f"Prolog={prolog}", f"Epilog={prolog}"]) as lab:
        node = Node(lab, "node2", "poll_interval: 1s")
        job = lab.sbatch("ana", "-N2", "--gres=gpu:1", "--wrap=sleep 600")
        node.page(lambda page: (page.value(Signal.GPU_OBSERVED, jobid=job) or 0) > 5)
        assert job_requests(lab) == (0, 0)


def test_with_contain_alone_a_job_costs_one_question():
    with SlurmLab(users=USERS) as lab:
        node = Node(lab, "node2", "poll_interval: 1s")
        job = lab.sbatch("ana", "-N2", "--gres=gpu:1", "--wrap=sleep 600")
        node.page(lambda page: (page.value(Signal.GPU_OBSERVED, jobid=job) or 0) > 5)
        requests, tables = job_requests(lab)
        assert requests >= tables == 1  # on 22.05, squeue --json cannot ask for one job


def test_without_contain_a_job_with_no_cgroup_is_found_at_one_search_an_interval():
    with SlurmLab(users=USERS, slurm_conf=["PrologFlags=Alloc"]) as lab:
        began, node = time.monotonic(), Node(lab, "node2", "poll_interval: 4s")
        job = lab.sbatch("ana", "-N2", "--gres=gpu:1", "--wrap=sleep 600")
        page = node.page(lambda page: (page.value(Signal.GPU_OBSERVED, jobid=job) or 0) > 5)
        assert page.gpus(job) == {"0": node.uuid(0)}
        assert 1 <= job_requests(lab)[1] <= (time.monotonic() - began) / 4 + 1
