"""OOM kills inside steps, and what a job's probe gives after the job's end."""

import os
import shutil

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.cgroup import CgroupV1
from tests.support.paper_node import SCOPE

JOB = f"cgroup/{SCOPE}/job_1"


def kills_on_v1(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "memory.oom_control").write_text(f"oom_kill_disable 0\nunder_oom 0\noom_kill {count}\n")


def count(node, cpu, kills, peak):
    node.write(f"{JOB}/cpu.stat", f"usage_usec {cpu}000000\nuser_usec {cpu}000000\n")
    node.write(f"{JOB}/memory.events", f"oom_kill {kills}\n")
    node.write(f"{JOB}/memory.peak", f"{peak}\n")


def totals(probe):
    return probe.cpu_seconds(), probe.read()[Signal.OOM_KILLS], probe.read()[Signal.MEMORY_PEAK]


@pytest.fixture
def find(node):
    """One round of the search for jobs, with no scrape. The job is old, so that no walk is due."""
    node.submit(1, age=1000)
    count(node, 5, 1, 100)
    node.start()

    def find():
        node.clock.advance(1)
        return node._jobs.find(node.clock.monotonic()).get("1")

    return find


def test_v1_sums_the_steps_and_keeps_those_that_were_removed(tmp_path):
    job, cgroup = tmp_path / "memory/job", CgroupV1(str(tmp_path), "/job")
    assert cgroup.oom_kills() is None
    kills_on_v1(job, 0)
    assert cgroup.oom_kills() == 0
    for name, kills in (("step_batch", 1), ("step_0", 0), ("step_0/task_0", 2)):
        kills_on_v1(job / name, kills)
    assert cgroup.oom_kills() == 3
    (job / "step_0").rename(tmp_path / "removed")
    kills_on_v1(job / "step_0", 4)
    assert cgroup.oom_kills() == 7
    shutil.rmtree(job)
    assert cgroup.oom_kills() == 7


@pytest.mark.parametrize(("on_node", "of_job", "seen"), [(8, 2, 2), (8, 1, 1), (7, 2, 1)])
def test_a_jobs_kills_are_read_in_the_round_in_which_the_nodes_count_changes(node, find, on_node, of_job, seen):
    node.write("proc/vmstat", "pgfault 9\noom_kill 7\n")
    probe = find()
    count(node, 5, of_job, 100)
    node.write("proc/vmstat", f"pgfault 10\noom_kill {on_node}\n")
    find()
    probe.close()
    assert probe.read()[Signal.OOM_KILLS] == seen


def test_without_vmstat_a_walk_finds_the_kill(node, find):
    probe = find()
    count(node, 5, 2, 100)
    node.clock.advance(30)
    find()
    probe.close()
    assert probe.read()[Signal.OOM_KILLS] == 2


def test_an_empty_cgroup_is_read_a_last_time_and_then_never_again(node, find):
    probe = find()
    count(node, 6, 2, 200)
    node.finish(1, keep_cgroup=True)
    assert find() is None
    count(node, 9, 9, 900)
    descriptors = len(os.listdir("/proc/self/fd"))
    assert totals(probe) == (6, 2, 200)
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert (probe.read()[Signal.CPU_USER], probe.read()[Signal.MEMORY_LIMIT]) == (6, 256 << 20)
    assert not probe.read().keys() & {Signal.MEMORY, Signal.MEMORY_CACHE, Signal.PROCESSES}


@pytest.mark.parametrize("content", ["", "0\n", "usage_usec 0\noom_kill 0\n"])
def test_the_totals_do_not_fall_when_the_cgroup_is_gone(node, find, content):
    probe = find()
    for file in ("cpu.stat", "memory.events", "memory.peak"):
        node.write(f"{JOB}/{file}", content)
    node.finish(1)
    assert find() is None
    assert totals(probe) == (5, 1, 100)


@pytest.mark.parametrize("keep_cgroup", [False, True])
def test_a_later_runs_counts_are_not_taken(node, find, keep_cgroup):
    probe = find()
    probe._cgroup.files.close()  # as when descriptors are short
    node.finish(1, keep_cgroup=keep_cgroup)
    node.submit(1, restarts=1)
    count(node, 9, 9, 900)
    assert find() is not probe
    assert totals(probe) == (5, 1, 100)


def test_kills_in_steps_that_have_ended_outlast_a_restart(node):
    node.submit(1)
    count(node, 5, 2, 100)
    node.start()
    epoch = node.wait(60).run(1)["epoch"]
    node.wait(60)  # the state is saved
    count(node, 5, 0, 100)
    assert node.start().value(Signal.OOM_KILLS, jobid=1) == 2
    count(node, 5, 1, 100)
    page = node.wait()
    assert (page.value(Signal.OOM_KILLS, jobid=1), page.run(1)["epoch"]) == (3, epoch)
