"""What the agent asks the scheduler, and when. A question of None is a search, which costs Slurm its whole table."""

import shutil

import pytest

from jobwarden.model.job import State
from jobwarden.model.metrics import Signal
from tests.support.paper_node import SCOPE


def cluster(node, nodes=2, settings="PrologFlags=Contain"):
    node.write("slurm.conf", f"ClusterName=lab\n{settings}\nNodeName=node[1-{nodes}] Gres=gpu:h100:4\n")


@pytest.mark.parametrize("flags", ["Contain", "alloc,contain", "X11", "RunInJob"])
def test_with_contain_and_the_prolog_nothing_is_asked_even_at_the_start(node, flags):
    cluster(node, settings=f"PrologFlags={flags}")
    node.prolog(1, "0", age=100)
    node.submit(1, [0], age=100)
    node.start()
    node.prolog(2, "1")
    node.submit(2, [1])
    node.wait(5)
    node.finish(1)
    node.wait(130)
    page = node.start()
    assert (page.gpus(2), page.run(2)["cluster"], node.scheduler.questions) == ({"1": "GPU-1"}, "lab", [])
    assert page.value(Signal.SOURCE_UP, source="scheduler") == 1


@pytest.mark.parametrize("settings", ["PrologFlags=Alloc", "PrologFlags=Contain\nProctrackType=proctrack/linuxproc"])
def test_where_a_job_may_lack_a_cgroup_it_is_searched_for(node, settings):
    cluster(node, settings=settings)
    node.start()
    node.allocate(1, [0])
    assert node.wait(61).gpus(1) == {"0": "GPU-0"}


def test_without_the_prolog_each_job_is_asked_for_once_and_not_again_after_a_restart(node):
    cluster(node)
    node.start()
    node.submit(1, [0]), node.submit(2, [1])
    node.wait(130)
    assert node.start().gpus(2) == {"1": "GPU-1"}
    assert node.scheduler.questions == ["1", "2"]


def test_a_crowd_of_new_jobs_is_one_search(node):
    cluster(node)
    node.start()
    for jobid in range(1, 31):
        node.submit(jobid)
    assert node.wait(3).value(Signal.CPUS, jobid=30) == 2
    assert node.scheduler.questions == [None]


def test_an_answer_about_one_job_does_not_end_the_others(node):
    node.allocate(1, [0])
    first = node.start().run(1)
    node.submit(2, [1])
    assert node.wait(5).run(1) == first
    assert node.scheduler.questions == [None, "2"]


def test_with_contain_a_job_whose_cgroup_is_empty_is_asked_for_and_a_leftover_only_once(node):
    cluster(node)
    node.start()
    node.allocate(1, [0], state=State.CHANGING)
    node.write(f"cgroup/{SCOPE}/job_1/cgroup.procs", ""), node.write(f"cgroup/{SCOPE}/job_2/cgroup.procs", "")
    assert not node.wait(65).jobs
    node.allocate(1, [0])
    page = node.wait(130)
    assert (page.jobs, page.gpus(1)) == ({"1"}, {"0": "GPU-0"})
    assert (node.scheduler.questions.count("2"), set(node.scheduler.questions)) == (1, {"1", "2"})
    assert node.start().run(1) == page.run(1)


@pytest.mark.parametrize("fault", ["a SLUID that tells no job", "no cgroups"])
def test_with_contain_jobs_that_the_cgroups_cannot_show_are_searched_for(node, fault):
    cluster(node)
    node.allocate(1, [0])
    node.spawn(f"{SCOPE}/s43DMAPGE9T200")
    if fault == "no cgroups":
        shutil.rmtree(node.dir / "cgroup")
    node.start()
    assert node.wait(65).gpus(1) == {"0": "GPU-0"}


def test_a_large_cluster_searches_seldom_but_follows_the_jobs_that_it_knows(node):
    cluster(node, 2000, "")
    node.submit(1, [0], age=10), node.allocate(2, [1])
    node.start()
    node.finish(1)
    node.allocate(1, [0], elapsed=100)  # between two steps
    page = node.wait(200)
    assert (page.value(Signal.PROCESSES, jobid=1), page.value(Signal.CPU, jobid=1)) == (0, None)
    assert page.value(Signal.CPU, jobid=2) == 0
    node.scheduler.jobs.clear()
    assert not node.wait(61).jobs
    assert node.scheduler.questions.count(None) == 1
    node.wait(400)
    assert node.scheduler.questions.count(None) == 2


def test_a_chosen_interval_holds_in_a_large_cluster(node):
    cluster(node, 2000, "")
    node.start(poll_interval=10)
    node.wait(30)
    assert node.scheduler.questions == [None] * 4


def test_agents_that_start_together_ask_at_their_own_times(node):
    cluster(node, 200, "")
    node.phase = 0.5
    node.submit(1, [0], age=100)
    node.start()
    for seconds, questions in ((27, []), (4, ["1"]), (66, ["1"]), (4, ["1", None])):
        node.wait(seconds)
        assert node.scheduler.questions == questions
    node.submit(2, [1])
    assert (node.wait(5).gpus(2), node.wait(2).gpus(2)) == ({}, {"1": "GPU-1"})


def test_nodes_that_come_free_together_do_not_search_at_that_moment(node):
    node.prolog(1, "0,1,2,3")
    node.submit(1, range(4))
    node.start()
    node.wait(90)
    node.finish(1)
    node.wait(20)
    assert node.scheduler.calls == 1


def test_a_failed_question_is_put_again_even_when_its_job_has_gone(node):
    cluster(node)
    node.start()
    node.scheduler.down = True
    node.submit(1, [0])
    assert node.wait(2).value(Signal.SOURCE_UP, source="scheduler") == 0
    node.finish(1)
    node.scheduler.down = False
    assert node.wait(2).value(Signal.SOURCE_UP, source="scheduler") == 1
