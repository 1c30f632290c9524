"""What every scheduler adapter promises, against real Slurm and the stand-in LSF."""

import time

import pytest
from msgspec.structs import replace

from jobwarden.model.job import Allocation, State
from jobwarden.schedulers.base import NotSentError, SchedulerError
from tests.support.lsf import LsfLab
from tests.support.schedulers import adapter
from tests.support.waiting import until


class SlurmSite:
    name = "lab"

    def __init__(self, lab):
        self.lab, self.down = lab, lab.controller_down
        self.scheduler = adapter("slurm", {"PATH": lab.client_path(), "SQUEUE_USERS": "nobody", "SLURM_CLUSTERS": "x"})

    def start(self, *, nodes=1, gpus=1, name="train"):
        hosts = ",".join(self.lab.nodes[:nodes])
        jobid = self._submit(f"--nodes={nodes}", f"--nodelist={hosts}", f"--gres=gpu:{gpus}", f"--job-name={name}")
        self.lab.wait_for(jobid)
        return jobid

    def start_array(self):
        array = self._submit("--array=3-4", "--gres=gpu:1")
        for task in (tasks := [f"{array}_3", f"{array}_4"]):
            self.lab.wait_for(task)
        return array, tasks

    def pend(self):
        return self._submit("--hold")

    def pend_for_gpus(self):
        self.start(gpus=4)
        return self._submit("--nodelist=node1", "--gres=gpu:1")

    def suspend(self, jobid):
        self.lab.run("scontrol", "suspend", jobid)

    def withdraw(self, jobid):
        self.lab.run("scancel", jobid)

    def _submit(self, *options):
        return self.lab.sbatch("ana", "--time=360", "--output=/dev/null", *options, "--wrap=sleep 600")


class LsfSite:
    name = "alpha"

    def __init__(self, lab):
        self.lab, self.down = lab, lab.down
        self.scheduler = adapter("lsf", lab.env)

    def start(self, *, nodes=1, gpus=1, name="train"):
        return self.lab.submit("ana", gpus=dict.fromkeys(self.lab.hosts[:nodes], range(gpus)), JOB_NAME=name)

    def start_array(self):
        return "8000", [self.lab.submit("ana", jobid=f"8000[{n}]", gpus={"node1": [n - 3]}) for n in (3, 4)]

    def pend(self):
        return self.lab.submit("ana", pending=True, PEND_REASON="Job dependency condition not satisfied: gpu01;")

    def pend_for_gpus(self):
        reason = "Job's requirements for reserving resource (ngpus_physical) not satisfied: 2 hosts;"
        return self.lab.submit("ana", pending=True, PEND_REASON=reason)

    def suspend(self, jobid):
        self.lab.update(jobid, STAT="USUSP")

    def withdraw(self, jobid):
        self.lab.finish(jobid, "EXIT", "TERM_OWNER: job killed by owner")


@pytest.fixture(params=[pytest.param("slurm", marks=pytest.mark.cluster), "lsf"])
def site(request):
    if request.param == "slurm":
        yield SlurmSite(request.getfixturevalue("slurm_lab"))
    else:
        with LsfLab(hosts=("node1", "node2")) as lab:
            yield LsfSite(lab)


def listed(site):
    return {job.jobid: job for job in site.scheduler.queue().jobs}


def test_names_the_cluster_and_its_nodes(site):
    assert site.scheduler.cluster() == site.name
    assert site.scheduler.nodes() == ["node1", "node2"]


def test_describes_a_running_job_with_its_gpus_on_each_node(site):
    before = time.time()
    jobid = site.start(nodes=2, gpus=2)
    job = listed(site)[jobid]
    assert (job.user, job.name, job.partition, job.state) == ("ana", "train", "gpu", State.RUNNING)
    assert job.nodes == (Allocation("node1", 1, ("0", "1")), Allocation("node2", 1, ("0", "1")))
    assert (job.cpus, job.time_limit, job.interactive, job.ended) == (2, 6 * 3600, False, None)
    assert (job.array, job.protected, job.unlisted_gpus) == (None, None, False)
    assert before - 1 <= job.submitted <= job.started <= time.time()
    assert replace(site.scheduler.lookup(job.jobid), elapsed=0) == replace(job, elapsed=0)


def test_lists_the_jobs_on_one_node(site):
    small, wide = site.start(), site.start(nodes=2)
    assert {job.jobid for job in site.scheduler.jobs_on("node1")} == {small, wide}
    assert [job.jobid for job in site.scheduler.jobs_on("node2")] == [wide]


def test_leaves_out_jobs_that_never_started(site):
    pending, withdrawn = site.pend(), site.pend()
    site.withdraw(withdrawn)
    assert not {pending, withdrawn} & set(listed(site))
    assert [site.scheduler.lookup(jobid) for jobid in (pending, withdrawn, "999999")] == [None] * 3
    assert site.scheduler.queue().waiting == frozenset()


def test_tells_where_jobs_wait_for_gpus(site):
    site.pend_for_gpus()
    assert until(lambda: site.scheduler.queue().waiting) == {"gpu"}


def test_cancels_one_task_of_an_array_which_keeps_its_key(site):
    array, (sibling, task) = site.start_array()
    job = site.scheduler.lookup(task)
    assert job.array == array
    site.scheduler.cancel(job, "idle")
    ended = until(lambda: not (now := listed(site)[task]).live and now)
    assert (ended.state, ended.key) == (State.CANCELLED, job.key)
    assert ended.ended >= ended.started
    assert listed(site)[sibling].state is State.RUNNING


def test_tells_whether_one_task_is_back_in_the_queue_and_held(site):
    _, (sibling, task) = site.start_array()
    other, job = site.scheduler.lookup(sibling), site.scheduler.lookup(task)
    assert not site.scheduler.is_held(job)
    site.scheduler.requeue_hold(job)
    assert site.scheduler.is_held(job)
    until(lambda: site.scheduler.lookup(task) is None)
    assert [site.scheduler.is_held(each) for each in (job, other, replace(job, jobid="999999"))] == [True, False, False]
    site.withdraw(task)
    until(lambda: not site.scheduler.is_held(job))


def test_acts_on_no_id_but_that_of_one_job(site):
    array, tasks = site.start_array()
    job = site.scheduler.lookup(tasks[1])
    assert site.scheduler.lookup(array) is None
    for jobid in (
        array,
        "",
        "0",
        "-u",
        f"{array}_*",
        f"{array}_[3-4]",
        f"{array}[3-4]",
        " ".join(tasks),
        tasks[1] + "\n",
    ):
        for forged in (replace(job, jobid=jobid), replace(job, jobid=jobid, raw_id=jobid, array=None)):
            with pytest.raises(SchedulerError):
                site.scheduler.cancel(forged, "idle")
            with pytest.raises(SchedulerError):
                site.scheduler.set_comment(forged, "changed")
    assert [(listed(site)[task].state, listed(site)[task].comment) for task in tasks] == [(State.RUNNING, "")] * 2


def test_cancels_only_the_same_run_plainly_running_and_unprotected(site):
    job = site.scheduler.lookup(site.start())
    with pytest.raises(SchedulerError, match="no longer the run"):
        site.scheduler.cancel(replace(job, started=job.started - 60), "idle")
    with pytest.raises(SchedulerError, match="never cancelled: it is special"):
        site.scheduler.cancel(replace(job, protected="it is special"), "idle")
    site.suspend(job.jobid)
    with pytest.raises(SchedulerError, match="is SUSPENDED"):
        site.scheduler.cancel(job, "idle")
    assert site.scheduler.lookup(job.jobid).state is State.SUSPENDED


def test_does_not_cancel_a_job_that_changed_after_it_was_judged(site):
    job = site.scheduler.lookup(site.start())
    names = "account", "partition", "qos", "reservation", "name"
    changes = {"last_suspend": 1.0, "nodes": (Allocation("node1", 1, ("3",)),), "time_limit": 7 * 3600.0}
    for field, value in (dict.fromkeys(names, "other") | changes).items():
        with pytest.raises(NotSentError, match="changed after it was judged"):
            site.scheduler.cancel(replace(job, **{field: value}), "idle")
    site.scheduler.set_comment(job, "jobwarden:idle-ok=2h")
    with pytest.raises(SchedulerError, match=f"the comment of job {job.jobid} changed"):
        site.scheduler.cancel(job, "idle")
    assert site.scheduler.lookup(job.jobid).state is State.RUNNING


def test_does_not_cancel_when_its_questions_took_too_long(site):
    job = site.scheduler.lookup(site.start())
    with pytest.raises(SchedulerError, match=r"the scheduler took [0-9.]+s to confirm"):
        site.scheduler.cancel(job, "idle", within=0.001)
    assert site.scheduler.lookup(job.jobid).state is State.RUNNING


def test_sets_and_clears_the_comment_of_one_task(site):
    _, (sibling, task) = site.start_array()
    job, comment = site.scheduler.lookup(task), "-x a=b | 'é' $(id) jobwarden:idle-ok=2h"
    site.scheduler.set_comment(job, comment)
    assert (listed(site)[task].comment, listed(site)[sibling].comment) == (comment, "")
    site.scheduler.set_comment(job, "")
    assert listed(site)[task].comment == ""


def test_a_hostile_name_stays_text(site):
    name = 'a|b\n1|ben|RUNNING"},{"JOBID":"1","job_id":1,"x":"\\ud800' + "".join(map(chr, range(1, 128))) + "\\"
    plain, odd = site.start(), site.start(name=name)
    jobs = {jobid: job for jobid, job in listed(site).items() if job.live}
    assert {jobid: (job.name, job.protected) for jobid, job in jobs.items()} == {
        plain: ("train", None),
        odd: (name, None),
    }


def test_a_scheduler_that_is_down_is_an_error_and_not_an_empty_queue(site):
    job = site.scheduler.lookup(site.start())
    with site.down():
        with pytest.raises(SchedulerError):
            site.scheduler.queue()
        with pytest.raises(SchedulerError):
            site.scheduler.lookup(job.jobid)
    assert listed(site)[job.jobid].key == job.key


def test_checks_pass_on_a_healthy_cluster(site):
    checks = site.scheduler.checks(cancelling=False)
    assert {check.status for check in checks} == {"ok"}
    assert [check.name for check in checks if "right" in check.name] == ["right to see jobs"]
