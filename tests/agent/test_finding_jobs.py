import gc
import os
import shutil
from types import FunctionType, ModuleType

import pytest

from jobwarden.agent import job_tracker
from jobwarden.model.job import State
from jobwarden.model.metrics import Signal
from tests.support.paper_node import SCOPE


def test_the_clock_starts_with_the_oldest_process_and_earlier_gpu_time_is_unobserved(node):
    node.submit(1, [0], age=500)
    node.start()
    page = node.wait(9)
    assert page.value(Signal.CLOCK, jobid=1) == 509.5
    assert page.value(Signal.GPU_OBSERVED, jobid=1) == 10


def test_a_sluid_is_resolved_by_the_title_of_roots_slurmstepd(node):
    node.launch(7, name="s43DMAPGE83V00")
    node.spawn(f"{SCOPE}/s43DMAPGE9T200/step_batch/slurm", title="slurmstepd: [8.batch]")  # not root's
    node.spawn(f"{SCOPE}/system", uid=0, title="/usr/sbin/slurmstepd")
    node.spawn("system.slice/node2_slurmstepd.scope/job_9")
    node.write(f"cgroup/{SCOPE}/s43DMAPGE9T200/cgroup.procs", "")
    page = node.start()
    assert page.jobs == {"7"}
    assert page.value(Signal.PROCESSES, jobid=7) == 1


@pytest.mark.parametrize("scope", ["system.slice/slurmstepd.scope", "hpc.slice/node1.example.org_slurmstepd.scope"])
def test_the_scope_is_discovered(node, scope):
    node.spawn(f"{scope}/job_3")
    assert node.start().jobs == {"3"}


@pytest.mark.parametrize("keep_cgroup", [False, True])
def test_a_requeue_starts_a_new_epoch_with_the_new_gpus(node, keep_cgroup):
    node.submit(1, [0])
    node.start()
    first = node.wait(5).run(1)
    node.finish(1, keep_cgroup=keep_cgroup)
    node.submit(1, [2], restarts=1)
    page = node.wait(3)
    assert page.run(1)["epoch"] != first["epoch"]
    assert (page.run(1)["restarts"], page.gpus(1)) == ("1", {"2": "GPU-2"})
    assert page.value(Signal.CLOCK, jobid=1) == 2.5


def test_an_empty_cgroup_is_no_job(node):
    node.submit(1, [0])
    assert node.start().jobs == {"1"}
    node.finish(1, keep_cgroup=True)
    assert node.wait().jobs == set()
    assert node.start().jobs == set()


def test_a_job_with_no_cgroup_is_found_by_the_poll_and_has_nothing_here(node):
    node.start()
    node.allocate(1, [1, 2], elapsed=40)
    assert node.wait(30).jobs == set()
    page = node.wait(35)
    assert page.gpus(1) == {"1": "GPU-1", "2": "GPU-2"}
    assert page.run(1)["mapping"] == "proven"
    assert [page.value(signal, jobid=1) for signal in (Signal.PROCESSES, Signal.CPU, Signal.CPUS)] == [0, 0, 2]
    assert page.value(Signal.CLOCK, jobid=1) > 40
    node.scheduler.jobs.clear()
    assert node.wait(61).jobs == set()


def test_a_process_of_the_owner_outside_any_job_makes_a_job_with_no_cgroup_unknown(node):
    node.allocate(1, [1])
    pid = node.spawn("user.slice/session-1.scope")
    page = node.start()
    assert page.jobs == {"1"}
    assert page.value(Signal.CPU, jobid=1) is page.value(Signal.PROCESSES, jobid=1) is None
    assert page.run(1)["mapping"] == "proven"

    node.gpus.load["GPU-3"], node.gpus.pids["GPU-3"] = 0.9, {pid: 1}
    assert node.wait().run(1)["mapping"] == "unproven"

    node.gpus.pids.clear()
    shutil.rmtree(node.dir / "proc" / str(pid))
    page = node.wait(61)
    assert (page.value(Signal.PROCESSES, jobid=1), page.value(Signal.CPU, jobid=1)) == (0, None)


def test_the_owners_other_job_does_not_hide_that_a_job_has_nothing_here(node):
    node.allocate(1, [1])
    node.submit(2, [2])
    assert node.start().value(Signal.CPU, jobid=1) == 0


def test_cpu_time_is_unknown_once_a_live_jobs_cgroup_is_gone(node):
    node.submit(1, [0], age=10)
    node.start()
    node.finish(1)
    node.allocate(1, [0], elapsed=100)
    page = node.wait(62)
    assert (page.value(Signal.PROCESSES, jobid=1), page.value(Signal.CPU, jobid=1)) == (0, None)


def test_jobs_that_start_together_share_one_question_and_a_full_node_asks_no_more(node):
    node.scheduler.answers_for_one_job = False
    node.start()
    for number in range(4):
        node.submit(number + 1, [number])
    page = node.wait(300)
    assert page.gpus(4) == {"3": "GPU-3"}
    assert node.scheduler.calls == 2


def test_questions_about_a_job_that_the_scheduler_does_not_list_back_off(node):
    node.gpus.devices = []
    node.launch(1)
    node.start()
    page = node.wait(600)
    assert node.scheduler.calls <= 12
    assert page.run(1) | {"mapping": "unproven", "restarts": ""} == page.run(1)


def test_what_the_scheduler_says_of_a_job_that_is_being_requeued_is_not_taken_for_this_run(node):
    node.submit(1, [0])
    first = node.start().run(1)
    node.allocate(1, [], restarts=1, state=State.CHANGING)
    assert node.wait(62).run(1) == first


def test_cpu_figures_flow_while_the_scheduler_is_down_and_gpus_follow_when_it_is_back(node):
    node.scheduler.down = True
    node.submit(1, [0])
    page = node.start()
    assert page.value(Signal.SOURCE_UP, source="scheduler") == 0
    assert page.value(Signal.CPU, jobid=1, cluster="lab") == 3.873
    assert (page.run(1)["mapping"], page.gpus(1)) == ("unproven", {})
    node.scheduler.down = False
    page = node.wait(5)
    assert (page.gpus(1), page.value(Signal.SOURCE_UP, source="scheduler")) == ({"0": "GPU-0"}, 1)


def test_missing_cgroups_are_a_health_series(node):
    shutil.rmtree(node.dir / "cgroup")
    assert node.start().value(Signal.SOURCE_UP, source="cgroup") == 0


def test_jobs_that_come_and_go_leave_no_descriptor_open(node):
    node.start()
    before = len(os.listdir("/proc/self/fd"))
    node.submit(1)
    node.wait()
    assert len(os.listdir("/proc/self/fd")) > before
    node.finish(1)
    node.wait()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_job_that_has_ended_leaves_nothing_behind(node, monkeypatch):
    monkeypatch.setattr(job_tracker, "_ENDS_REMEMBERED", 10)
    node.start()
    held = []
    for first in (1000, 2000, 3000):
        jobids = range(first, first + 40)
        for jobid in jobids:
            node.prolog(jobid, "0")
            node.submit(jobid, [0])
        assert len(node.wait(2).jobs) == 40
        for jobid in jobids:
            node.finish(jobid)
        assert not node.wait(62).jobs
        node.scheduler.questions.clear()
        held.append(objects_held_by(node.agent))
    assert held[2] == held[1]


def objects_held_by(root):
    seen, unread = {}, [root]
    while unread:
        if id(one := unread.pop()) not in seen and not isinstance(one, type | ModuleType | FunctionType):
            seen[id(one)] = one
            unread += gc.get_referents(one)
    return sum(len(one) for one in seen.values() if isinstance(one, dict | set | list))
