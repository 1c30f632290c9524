"""The agent over real cgroups that bear LSF's names, with a stand-in bjobs."""

import contextlib
import subprocess
import sys

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device
from jobwarden.schedulers.lsf.node import LsfNode
from tests.support.lsf import LsfLab
from tests.support.metrics_page import fetch
from tests.support.nvml import FakeGpus
from tests.support.waiting import free_port, until

SPIN = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass\ntime.sleep(600)"]


@contextlib.contextmanager
def agent(lab, host, gpus):
    port, config = free_port(), lab.dir / f"{host}.yaml"
    settings = f"listen: 127.0.0.1:{port}\nstate_dir: {lab.dir}/{host}.state\ncgroup_root: {lab.cgroup_root(host)}\n"
    config.write_text(f"{settings}node: {host}\nscheduler: {{kind: lsf}}\npoll_interval: 2s\n")
    argv = [sys.executable, "-m", "jobwarden", "agent", "--config", config]
    with subprocess.Popen(argv, env=lab.env | gpus.env) as process:
        try:
            yield lambda condition: until(lambda: (page := fetch(port)) and condition(page) and page, timeout=120)
        finally:
            process.kill()


@pytest.mark.cluster
@pytest.mark.parametrize("version", [1, 2])
def test_array_elements_leftovers_and_a_job_with_no_cgroup(tmp_path, version):
    gpus = FakeGpus(tmp_path)
    with LsfLab(cgroups=version) as lab, agent(lab, "gpu01", gpus) as page_when:
        lab.leave_empty_cgroup("gpu01", "7000")
        lab.leave_empty_cgroup("gpu01", "7400")  # of an earlier job with the same id
        element = lab.submit("mira", jobid="7302[4]", gpus={"gpu01": [1]}, run={"gpu01": SPIN}, J_EXCLUSIVE="N")
        absent = lab.submit("mira", jobid="7400", gpus={"gpu02": [0], "gpu01": [2, 3]}, run={"gpu02": SPIN}, age=71)
        gpus.set(1, utilization=80, memory=9 << 30, pids={lab.pids(element)[0]: 2 << 30, 1: 7 << 30})
        page = page_when(
            lambda page: (
                page.value(Signal.GPU_OBSERVED, jobid=absent, gpu=gpus.uuids[3])
                and page.value(Signal.GPU_BUSY, jobid=element)
                and page.value(Signal.CPU, jobid=element) > 0.4
            )
        )
        assert page.jobs == {element, absent}
        assert page.value(Signal.GPU_INFO, jobid=element, cluster="alpha", gpu=gpus.uuids[1], shared="true") == 1
        assert page.value(Signal.GPU_MEMORY, jobid=element) == 2 << 30
        assert page.value(Signal.CPU, jobid=absent) == page.value(Signal.PROCESSES, jobid=absent) == 0
        assert page.value(Signal.CLOCK, jobid=absent) > 70
        lab.finish(element), lab.finish(absent)
        page_when(lambda page: not page.jobs)


def test_numbers_are_proven_only_where_index_and_minor_agree_or_by_the_setting():
    swapped = [Device("GPU-a", 0, 1), Device("GPU-b", 1, 0), Device("GPU-c", 2, 2)]
    assert LsfNode("auto").gpu_numbers(swapped, shared=False) == {}
    assert LsfNode("minor").gpu_numbers(swapped, shared=False) == {"0": "GPU-b", "1": "GPU-a", "2": "GPU-c"}
    beside_a_slice = [Device("GPU-a", 0, 0), Device("MIG-b", 1, 1, card="GPU-b")]
    assert LsfNode("auto").gpu_numbers(beside_a_slice, shared=False) == {"0": "GPU-a"}
