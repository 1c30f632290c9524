"""The agent as an ordinary user on real Slurm nodes, where NVML's indexes run against the device minors."""

import shutil
import sys
from pathlib import Path

import pytest

from jobwarden.model.metrics import Signal
from tests.support.metrics_page import fetch
from tests.support.nvml import FakeGpus
from tests.support.prometheus import prometheus
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

PROLOG = Path(__file__).parents[2] / "deploy/slurm/jobwarden-prolog"
WORK = "memory = b'x' * (100 << 20)\nimport time\nwhile time.process_time() < 2: pass\ntime.sleep(600)"


class Node:
    def __init__(self, lab, name, settings=""):
        self.lab, self.name = lab, name
        self.gpus = FakeGpus(lab.dir / f"gpus-{name}", minors=[3, 2, 1, 0])
        self.port = 9820 + int(name[-1])
        self.config = lab.dir / f"{name}.yaml"
        self.config.write_text(f"listen: 127.0.0.1:{self.port}\nstate_dir: {lab.work}/{name}\n{settings}")
        self.start()

    def start(self):
        argv = sys.executable, "-m", "jobwarden", "agent", "--config", self.config
        self.agent = self.lab.popen(*argv, node=self.name, user="monitor", env=self.gpus.env)
        self.page(lambda page: True)

    def page(self, condition):
        with self.lab.network():
            return until(lambda: (page := fetch(self.port)) and condition(page) and page, timeout=120)

    def uuid(self, minor):
        return self.gpus.uuids[3 - int(minor)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    prolog = tmp_path_factory.mktemp("prolog") / "prolog"
    shutil.copy(PROLOG, prolog)
    with SlurmLab(users=("ana", "ben", "monitor"), slurm_conf=[f"Prolog={prolog}", f"Epilog={prolog}"]) as lab:
        yield lab, Node(lab, "node1", "compat: [jobstats]"), Node(lab, "node2", "prolog_dir: /nonexistent")


@pytest.fixture
def lab(cluster):
    yield cluster[0]
    cluster[0].clear()


def test_a_job_is_measured_on_both_its_nodes_and_outlasts_kill_9(cluster, lab):
    _, first, second = cluster
    (lab.work / "work.py").write_text(WORK)
    job = lab.sbatch("ana", "-N2", "-c2", "--gres=gpu:1", "--mem=300M", f"--wrap={sys.executable} work.py")
    first.gpus.set(first.uuid(0), utilization=60)
    page = first.page(lambda page: (page.value(Signal.CPU, jobid=job) or 0) > 2 and page.value(Signal.CPUS, jobid=job))
    assert page.value(Signal.INFO, jobid=job, cluster="lab", node="node1", user="ana", partition="gpu") == 1
    assert page.gpus(job) == {"0": first.uuid(0)}
    assert (page.value(Signal.CPUS, jobid=job), page.value(Signal.MEMORY_LIMIT, jobid=job)) == (2, 300 << 20)
    assert 100 << 20 < page.value(Signal.MEMORY, jobid=job) < 150 << 20

    idle = second.page(lambda page: page.value(Signal.GPU_OBSERVED, jobid=job) and page.value(Signal.PROCESSES) == 0)
    assert (idle.gpus(job), idle.value(Signal.GPU_BUSY, jobid=job)) == ({"0": second.uuid(0)}, 0)

    before = first.page(lambda page: (page.value(Signal.GPU_OBSERVED, jobid=job) or 0) > 3)
    first.agent.kill()
    first.agent.wait()
    first.start()
    observed = before.value(Signal.GPU_OBSERVED, jobid=job)
    after = first.page(lambda page: page.value(Signal.GPU_OBSERVED, jobid=job) > observed + 2)
    assert after.run(job) == before.run(job)
    busy = after.value(Signal.GPU_BUSY, jobid=job) - before.value(Signal.GPU_BUSY, jobid=job)
    assert busy / (after.value(Signal.GPU_OBSERVED, jobid=job) - observed) == pytest.approx(0.6, abs=0.1)


def test_the_gpu_that_is_measured_is_the_one_that_the_kernel_lets_the_job_open(cluster, lab):
    script = "for n in 0 1 2 3; do head -c0 /dev/nvidia$n 2>&1 | grep -q permitted || echo $n; done; echo .; sleep 600"
    for node in cluster[1:]:
        jobs = [lab.sbatch("ben", "-w", node.name, f"--gres=gpu:{count}", f"--wrap={script}") for count in (1, 2)]
        for job in jobs:
            output = lab.work / f"slurm-{job}.out"
            until(lambda output=output: output.exists() and "." in output.read_text(), timeout=120)
            page = node.page(lambda page, job=job: page.gpus(job))
            assert set(page.gpus(job).values()) == set(map(node.uuid, output.read_text().split()[:-1]))


def test_a_stray_process_is_seen_and_a_requeue_starts_afresh(cluster, lab):
    node = cluster[1]
    job = lab.sbatch("ana", "-w", "node1", "--gres=gpu:1", "--requeue", "--wrap=echo $$; exec sleep 600")
    first = node.page(lambda page: page.run(job).get("restarts") == "0" and page.gpus(job)).run(job)
    output = lab.work / f"slurm-{job}.out"
    node.gpus.set(node.uuid(3), pids=[int(until(lambda: output.exists() and output.read_text()))])
    node.page(lambda page: page.run(job)["mapping"] == "stray")
    node.gpus.set(node.uuid(3), pids=[])
    lab.run("scontrol", "requeue", job)
    lab.start_again(job)
    second = node.page(lambda page: page.run(job).get("restarts") == "1" and page.gpus(job)).run(job)
    assert (second["mapping"], second["epoch"] != first["epoch"]) == ("proven", True)


def test_jobstats_queries_give_the_loads(cluster, lab, tmp_path):
    node = cluster[1]
    node.gpus.set(node.uuid(0), utilization=40, memory=6 << 30)
    (lab.work / "work.py").write_text(WORK)
    job = lab.sbatch("ana", "-w", "node1", "-c2", "--gres=gpu:1", "--mem=300M", f"--wrap={sys.executable} work.py")
    node.page(lambda page: (page.value(Signal.CPU, jobid=job) or 0) > 2 and page.value(Signal.CPUS, jobid=job))
    x, y = f"{{cluster='lab',jobid='{job}',step='',task=''}}", f"{{cluster='lab',jobid='{job}'}}"
    rss = f"cgroup_memory_rss_bytes{x}"
    legacy = f"(nvidia_gpu_duty_cycle{{cluster='lab'}} and nvidia_gpu_jobId == {job})"
    expected = {
        f"max_over_time(cgroup_memory_total_bytes{x}[600s])": 300 << 20,
        f"max_over_time((({rss} + cgroup_memory_shmem_bytes{x}) or 1*{rss})[600s:1s])": pytest.approx(110e6, rel=0.2),
        f"max_over_time(cgroup_cpu_total_seconds{x}[600s])": pytest.approx(2.5, abs=0.5),
        f"max_over_time(cgroup_cpus{x}[600s])": 2,
        f"max_over_time(nvidia_gpu_memory_total_bytes{y}[600s:1s])": 80 << 30,
        f"max_over_time(nvidia_gpu_memory_used_bytes{y}[600s:1s])": 6 << 30,
        f"avg_over_time((nvidia_gpu_duty_cycle{y} or (nvidia_gpu_graphics_util_percent{y} * 100))[600s:1s])": (
            pytest.approx(40, abs=3)
        ),
        f"avg_over_time({legacy}[600s:1s])": pytest.approx(40, abs=3),
    }
    with lab.network(), prometheus(tmp_path, [f"127.0.0.1:{node.port}"]) as server:
        until(lambda: server.query(f"count_over_time(nvidia_gpu_duty_cycle{y}[600s]) > 4"), timeout=120)
        results = {query: server.query(query) for query in expected}
    for query, ((labels, value),) in results.items():
        assert value == expected[query], query
        assert labels.get("minor_number") == ("0" if "nvidia" in query else None)


def test_with_the_prolog_gpus_are_mapped_while_the_controller_is_down(cluster, lab):
    """Last on this cluster: a controller that has just restarted may grant a job no GPU at all."""
    node = cluster[1]
    node.agent.terminate()
    node.agent.wait()
    job = lab.sbatch("ana", "-w", "node1", "--gres=gpu:2", "--wrap=echo started; sleep 600")
    until(lambda: (lab.work / f"slurm-{job}.out").exists(), timeout=120)
    with lab.controller_down():
        node.start()
        page = node.page(lambda page: page.gpus(job))
    assert page.gpus(job) == {"0": node.uuid(0), "1": node.uuid(1)}
    assert page.run(job)["cluster"] == "lab"


@pytest.mark.parametrize(("gres", "index"), [("gpu:a:2,gpu:b:2", "0"), ("gpu:b:2,gpu:a:2", "2")])
def test_slurm_counts_types_in_the_order_of_slurm_conf(gres, index):
    gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]"
    with SlurmLab(users=("ana", "monitor"), gres=gres, gres_conf=gres_conf) as lab:
        node = Node(lab, "node1")
        job = lab.sbatch("ana", "-w", "node1", "--gres=gpu:a:1", "--wrap=sleep 600")
        page = node.page(lambda page: page.run(job).get("restarts") == "0")
        assert f"IDX:{index}" in lab.run("scontrol", "--details", "show", "job", job).stdout
        assert page.gpus(job) == {index: node.uuid(0)}


def test_children_killed_for_lack_of_memory_in_a_step_and_in_the_script_are_counted(cluster, lab):
    _, first, _ = cluster
    hog = f"{sys.executable} -c 'b\"x\" * 2**30'"
    (lab.work / "step.sh").write_text(f"{hog}\nuntil [ -e counted ]; do sleep 0.2; done\n")
    job = lab.sbatch("ana", "-w", "node1", "--mem=60M", f"--wrap=srun sh step.sh; {hog}; sleep 600")
    first.page(lambda page: page.value(Signal.OOM_KILLS, jobid=job) == 1)
    (lab.work / "counted").touch()
    first.page(lambda page: page.value(Signal.OOM_KILLS, jobid=job) == 2)
    assert not lab.run("find", "/sys/fs/cgroup/memory/", "-path", f"*/job_{job}/step_0", node="node1").stdout
