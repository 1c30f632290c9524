"""What is particular to Slurm, on a real one."""

import pytest
from msgspec.structs import replace

from jobwarden.model.job import Allocation, State
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.slurm import checks, scheduler
from tests.support.schedulers import adapter
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

SLEEP = "--wrap=sleep 600"


def slurm_as(lab, user=None):
    return adapter("slurm", {"PATH": lab.client_path(user)})


def running(lab, jobid):
    lab.wait_for(jobid)
    return slurm_as(lab).lookup(jobid)


def test_the_task_whose_raw_id_is_the_arrays_is_cancelled_alone(slurm_lab):
    array = slurm_lab.sbatch("ana", "--array=0-1", "--gres=gpu:1", SLEEP)
    first, last = running(slurm_lab, f"{array}_0"), running(slurm_lab, f"{array}_1")
    assert last.raw_id == array != first.raw_id
    slurm_as(slurm_lab).cancel(last, "idle")
    slurm_lab.wait_for(last.jobid, "CANCELLED")
    assert slurm_lab.state(first.jobid) == "RUNNING"


def test_only_the_owner_or_an_operator_changes_a_job(slurm_lab):
    job = running(slurm_lab, slurm_lab.sbatch("ana", SLEEP))
    with pytest.raises(SchedulerError, match="permission denied"):
        slurm_as(slurm_lab, "ben").cancel(job, "idle")
    with pytest.raises(SchedulerError, match="scontrol exited"):
        slurm_as(slurm_lab, "ben").set_comment(job, "ben's")
    slurm_as(slurm_lab, "ana").set_comment(job, "ana's")
    job = running(slurm_lab, job.jobid)
    assert job.comment == "ana's"
    slurm_as(slurm_lab).cancel(job, "idle")
    slurm_lab.wait_for(job.jobid, "CANCELLED")


def test_a_heterogeneous_job_is_protected(slurm_lab):
    leader = slurm_lab.sbatch("ana", SLEEP, "--gres=gpu:1", ":", "--ntasks=1")
    for part in (running(slurm_lab, f"{leader}+{offset}") for offset in (0, 1)):
        assert "heterogeneous" in part.protected
        with pytest.raises(SchedulerError, match="heterogeneous"):
            slurm_as(slurm_lab).cancel(replace(part, protected=None), "idle")
    assert slurm_lab.state(f"{leader}+0") == slurm_lab.state(f"{leader}+1") == "RUNNING"


def test_uneven_nodes_shards_and_bytes_that_are_not_text(slurm_lab):
    wide = running(slurm_lab, slurm_lab.sbatch("ana", "-N2", "-n3", "--gpus=3", "-J", "caf\udce9", SLEEP))
    assert wide.nodes == (Allocation("node1", 2, ("0", "1")), Allocation("node2", 1, ("0",)))
    assert (wide.name, wide.memory_bytes) == ("caf\ufffd", 768 * 2**20)
    shard = running(slurm_lab, slurm_lab.sbatch("ben", "--nodelist=node1", "--gres=shard:1", SLEEP))
    assert (shard.nodes, shard.unlisted_gpus) == ((Allocation("node1", 1, ("2",), shared=True),), False)


def test_an_srun_job_is_interactive(slurm_lab):
    slurm_lab.popen("srun", "--quiet", "--input=none", "sleep", "600", user="ana")
    (job,) = until(lambda: [job for job in slurm_as(slurm_lab).queue().jobs if job.state is State.RUNNING])
    assert job.interactive is True


def test_a_suspension_between_two_queries_shows(slurm_lab):
    before = running(slurm_lab, slurm_lab.sbatch("ana", SLEEP))
    slurm_lab.run("scontrol", "suspend", before.jobid)
    slurm_lab.run("scontrol", "resume", before.jobid)
    after = running(slurm_lab, before.jobid)
    assert after.key == before.key
    assert before.last_suspend is None
    assert after.last_suspend >= before.started


def test_a_stopped_job_is_running_also_after_a_past_suspension_and_cancel_ends_it(slurm_lab):
    slurm = slurm_as(slurm_lab)
    plain = slurm_lab.sbatch("ana", "--gres=gpu:1", SLEEP)
    resumed = slurm_lab.sbatch("ana", "--array=1", "--gres=gpu:1", SLEEP) + "_1"
    for jobid in (plain, resumed):
        slurm_lab.wait_for(jobid)
    slurm_lab.run("scontrol", "suspend", resumed)
    slurm_lab.run("scontrol", "resume", resumed)
    for jobid in (plain, resumed):
        slurm_lab.run("scancel", "--full", "--signal=STOP", jobid, user="ana")
        slurm_lab.wait_for(jobid, "STOPPED")
        until(lambda jobid=jobid: slurm.lookup(jobid).state is State.RUNNING)
        slurm.cancel(slurm.lookup(jobid), "idle")
        slurm_lab.wait_for(jobid, "CANCELLED")


def test_a_job_that_is_both_stopped_and_suspended_is_suspended(slurm_lab):
    slurm = slurm_as(slurm_lab)
    job = running(slurm_lab, slurm_lab.sbatch("ana", "--nodelist=node1", "--wrap=touch began; sleep 600"))
    until((slurm_lab.work / "began").exists)
    with slurm_lab.node_stalled("node1"):  # a suspension clears the flag, unless the node confirms the signal later
        slurm_lab.run("scancel", "--full", "--signal=STOP", job.jobid, user="ana")
        assert (slurm_lab.state(job.jobid), slurm.lookup(job.jobid).state) == ("SIGNALING", State.RUNNING)
        slurm_lab.run("scontrol", "suspend", job.jobid)
    slurm_lab.wait_for(job.jobid, "STOPPED")
    assert slurm.lookup(job.jobid).state is State.SUSPENDED
    with pytest.raises(SchedulerError, match="is SUSPENDED"):
        slurm.cancel(job, "idle")


def test_a_requeued_job_is_absent_until_it_runs_again_under_a_new_key(slurm_lab):
    slurm = slurm_as(slurm_lab)
    first = running(slurm_lab, slurm_lab.sbatch("ana", "--requeue", "--wrap=trap '' TERM; sleep 600"))
    slurm_lab.run("scontrol", "requeue", first.jobid)
    assert slurm.lookup(first.jobid) is None
    slurm_lab.wait_for(first.jobid, "PENDING")
    assert slurm.lookup(first.jobid) is None
    slurm_lab.start_again(first.jobid)
    second = running(slurm_lab, first.jobid)
    assert (second.raw_id, second.restarts) == (first.raw_id, 1)
    with pytest.raises(SchedulerError, match="no longer the run"):
        slurm.cancel(first, "idle")
    slurm.cancel(second, "idle")
    assert slurm.lookup(first.jobid).key == second.key


def test_holds_only_the_pending_tasks_and_the_owner_can_release_them(slurm_lab):
    def held():
        rows = slurm_lab.run("squeue", "--array", "--noheader", f"--jobs={array}", "--format=%K %r").stdout
        return {int(row.split()[0]): row.split()[1] for row in rows.splitlines() if "Held" in row}

    array = slurm_lab.sbatch("ana", "--array=0-5%1", SLEEP)
    other = slurm_lab.sbatch("ana", "--begin=now+1hour", SLEEP)
    job = running(slurm_lab, f"{array}_0")
    slurm_lab.run("scontrol", "hold", f"{array}_3")
    slurm_as(slurm_lab).hold_pending(job)
    assert held() == dict.fromkeys((1, 2, 4, 5), "JobHeldUser") | {3: "JobHeldAdmin"}
    assert "Held" not in slurm_lab.run("squeue", f"--jobs={other}", "--format=%r").stdout
    slurm_as(slurm_lab).hold_pending(job)
    slurm_lab.run("scontrol", "release", f"{array}_[1-2,4-5]", user="ana")
    assert held() == {3: "JobHeldAdmin"}


@pytest.fixture(scope="module")
def accounted():
    settings = ["PrivateData=jobs", "JobAcctGatherType=jobacct_gather/linux"]
    with SlurmLab(accounting=True, slurm_conf=settings) as lab:
        yield lab


def test_stores_a_summary_on_one_task_and_never_over_other_text(accounted, monkeypatch):
    def stored():
        rows = accounted.run("sacct", "-XnP", f"--jobs={array}", "--format=JobID,State,AdminComment").stdout
        return sorted(rows.splitlines())

    slurm = slurm_as(accounted)
    array = accounted.sbatch("ana", "--array=1-2", "--wrap=true")
    until(lambda: stored() == [f"{array}_1|COMPLETED|", f"{array}_2|COMPLETED|"], "accounting")
    job = slurm.lookup(f"{array}_2")
    assert job.raw_id == array
    monkeypatch.setattr(scheduler, "read_version", lambda _: (22, 5))
    with pytest.raises(SchedulerError, match="lower-cases"):
        slurm.store_summary(job, "JS1:H4s=")

    # A summary in lower case comes through any version unharmed.
    monkeypatch.setattr(scheduler, "read_version", lambda _: (23, 2))
    with pytest.raises(SchedulerError, match="this run"):
        slurm.store_summary(replace(job, started=job.started - 60), "js1:h4s+/==")
    slurm.store_summary(job, "js1:h4s+/==")
    slurm.store_summary(job, "js1:h4s+/==")
    with pytest.raises(SchedulerError, match="other text"):
        slurm.store_summary(job, "js1:other")
    assert stored() == [f"{array}_1|COMPLETED|", f"{array}_2|COMPLETED|js1:h4s+/=="]


def test_checks_name_missing_rights_and_settings_with_their_fix(accounted, monkeypatch):
    def faults():
        return {c.name: c.fix for c in slurm_as(accounted, "ben").checks(cancelling=True) if c.status != "ok"}

    monkeypatch.setattr(checks, "own_name", lambda: "ben")
    found = faults()
    assert set(found) == {"JobAcctGatherType", "right to see jobs", "right to cancel jobs"}
    assert "jobacct_gather/cgroup" in found["JobAcctGatherType"]

    accounted.run("sacctmgr", "-i", "add", "account", "ops")
    accounted.run(*found["right to cancel jobs"].partition(": ")[2].replace("ACCOUNT", "ops").split(), "-i")
    assert set(faults()) == {"JobAcctGatherType"}
    job = running(accounted, accounted.sbatch("ana", SLEEP))
    slurm_as(accounted, "ben").cancel(until(lambda: slurm_as(accounted, "ben").lookup(job.jobid)), "idle")
    accounted.wait_for(job.jobid, "CANCELLED")
