"""Ended runs from sacct, and exit statuses from squeue, on a real Slurm."""

import signal
import time
from types import SimpleNamespace

import pytest

from jobwarden.model.job import Allocation, State
from jobwarden.model.units import MIB
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.slurm.adapter import ADAPTER
from tests.support.schedulers import adapter
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

SLEEP = "--wrap=sleep 600"
BURN = "python3 -c 'import time\nwhile time.process_time() < 1: pass'"
HOG = "python3 -c 'b\"x\" * 2**30'"
ODD = "a|b\n7|7|root|\ncafé"


@pytest.fixture(scope="module")
def past():
    """A cluster on which one job of each kind has ended."""
    with SlurmLab(accounting=True) as lab:
        slurm, since = adapter("slurm", {"PATH": lab.client_path()}), time.time()
        kinds = {
            "failed": ("--time=5", "--mem=100M", "-c2", "-w", "node2", "-A", "physics", "--wrap=exit 3"),
            "signalled": ("--wrap=kill -SEGV $$",),
            "unopened": ("--output=/no/such/folder/out", "--wrap=true"),
            "cancelled": ("--gres=gpu:1", "--wrap=touch cancelled; exec sleep 600"),
            "requeued": ("--requeue", SLEEP),
            "suspended": (SLEEP,),
            "held": ("--hold", "--array=0-3", SLEEP),
            "array": ("--array=0-1", "--wrap=srun true; sleep 2"),
            "mixed": ("--wrap=sleep 2", ":", "--ntasks=1"),
            "odd": ("-J", ODD, "--comment", ODD, "--wrap=srun true"),
            "busy": (f"--wrap=srun {BURN}; sleep 3; {BURN}",),
            "wide": ("-N2", "--wrap=true"),
            "step_oom": ("--mem=60M", f"--wrap=srun {HOG}; sleep 2"),
            "oom": ("--mem=60M", f"--wrap={HOG}"),
            "shrunk": ("-N2", "--wrap=sleep 2; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; srun -N1 -n1 true"),
        }
        ids = {kind: lab.sbatch("ben" if kind == "array" else "ana", *args) for kind, args in kinds.items()}
        for kind in ("cancelled", "requeued", "suspended"):
            lab.wait_for(ids[kind])
        first_run = slurm.lookup(ids["requeued"])
        lab.run("scontrol", "suspend", ids["suspended"])
        time.sleep(2)  # Slurm counts whole seconds
        lab.run("scontrol", "resume", ids["suspended"])
        lab.run("scontrol", "requeue", ids["requeued"])
        lab.start_again(ids["requeued"])
        lab.wait_for(ids["requeued"])
        until((lab.work / "cancelled").exists)
        lab.run("scancel", *(ids[kind] for kind in ("cancelled", "requeued", "suspended", "held")))
        until(lambda: not lab.run("squeue", "--noheader").stdout, "the queue to empty", timeout=180)
        until(lambda: not {"RUNNING", "PENDING"} & set(lab.run("sacct", "-aDnPo", "State").stdout.split()), "slurmdbd")
        queued = slurm.queue().jobs
        until(lambda: len(slurm.ended_between(since, time.time())) > len(queued), "slurmdbd to have every run")
        runs = slurm.ended_between(since, time.time())
        yield SimpleNamespace(
            lab=lab,
            slurm=slurm,
            ids=ids,
            runs=runs,
            queued=queued,
            first_run=first_run,
            last=lambda kind, jobs=runs: [job for job in jobs if job.jobid == ids[kind]][-1],
        )


def test_lists_each_run_as_the_queue_does_and_the_requeued_run_too(past):
    def facts(job):
        nodes = [share.node for share in job.nodes]
        return job.jobid, job.raw_id, job.array, job.user, job.started, nodes, job.cpus, job.memory_bytes, job.name

    assert sorted(map(facts, past.runs)) == sorted(map(facts, [*past.queued, past.first_run]))
    assert {f"{past.ids['array']}_0", f"{past.ids['mixed']}+1"} <= {job.jobid for job in past.runs}
    assert not any(job.array == past.ids["held"] for job in past.runs)
    assert [job.started for job in past.runs] == sorted(job.started for job in past.runs)
    assert [job.state for job in past.runs if job.jobid == past.ids["requeued"]] == [State.REQUEUED, State.CANCELLED]


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        ("busy", (State.COMPLETED, 0, None, False)),
        ("failed", (State.FAILED, 3, None, False)),
        ("signalled", (State.FAILED, None, signal.SIGSEGV, False)),
        ("cancelled", (State.CANCELLED, None, signal.SIGTERM, False)),
        ("oom", (State.OUT_OF_MEMORY, None, None, True)),
    ],
)
def test_sacct_and_squeue_tell_how_a_job_ended(past, kind, ending):
    for job in (past.last(kind), past.last(kind, past.queued)):
        assert (job.state, job.exit_code, job.exit_signal, job.oom_killed) == ending


def test_neither_a_live_job_nor_an_error_of_slurms_has_a_signal(past):
    assert (past.first_run.exit_code, past.first_run.exit_signal) == (None, None)
    for job in (past.last("unopened"), past.last("unopened", past.queued)):
        assert (job.state, job.exit_signal) == (State.FAILED, None)


def test_reads_what_a_job_held(past):
    job, queued = past.last("failed"), past.last("failed", past.queued)
    assert (job.nodes, job.memory_bytes, job.time_limit) == ((Allocation("node2", 2),), 100 * MIB, 300)
    assert (job.account, job.partition, job.submitted, job.ended) == ("physics", "gpu", queued.submitted, queued.ended)
    assert (job.unlisted_gpus, past.last("cancelled").unlisted_gpus) == (False, True)


def test_a_name_or_comment_cannot_forge_a_row(past):
    job = past.last("odd")
    assert job.name == job.comment == ODD


def test_a_step_that_ran_out_of_memory_shows_in_a_job_that_completed(past):
    job = past.last("step_oom")
    assert (job.state, job.exit_code, job.oom_killed) == (State.COMPLETED, 0, True)


def test_the_history_for_assess_has_every_run_with_its_gpus(past, monkeypatch):
    monkeypatch.setenv("PATH", past.lab.client_path())
    found = ADAPTER.runs_during(60, past.runs[0].started - 60, time.time(), False)
    listed = {(run.job.jobid, run.job.started, run.job.ended) for run in found}
    ended = {(job.jobid, job.started, job.ended) for job in past.runs}
    assert ended <= listed
    assert {jobid for jobid, _, _ in listed - ended} <= {past.ids["shrunk"]}  # its time before the resize
    assert {run.job.jobid: run.gpus for run in found if run.gpus} == {past.ids["cancelled"]: 1}


def test_a_span_of_one_second_gives_the_whole_run(past):
    busy, suspended = past.last("busy"), past.last("suspended")
    assert 1.9 < busy.cpu_seconds < 4  # a second in the script, and a second in a step that ended earlier
    assert busy.last_suspend is None
    assert suspended.last_suspend == suspended.ended
    assert suspended.elapsed <= suspended.ended - suspended.started - 2
    for end in {job.ended for job in past.runs}:
        assert set(past.slurm.ended_between(end, end)) == {job for job in past.runs if job.ended == end}
    assert past.slurm.ended_between(0, time.time()) == past.runs


def test_the_cpu_time_of_a_resized_job_is_unknown(past):
    assert past.last("shrunk").cpu_seconds is None


def test_a_slurmdbd_that_does_not_answer_is_a_failure(past):
    conf = past.lab.dir / "conf" / "slurm.conf"
    elsewhere = past.lab.work / "elsewhere.conf"
    elsewhere.write_text(conf.read_text() + "AccountingStoragePort=6999\n")  # nothing in the lab listens there
    slurm = adapter("slurm", {"PATH": past.lab.client_path(), "SLURM_CONF": str(elsewhere)})
    with pytest.raises(SchedulerError, match="Connection refused"):
        slurm.ended_between(0, time.time())


def test_a_site_that_gathers_no_usage_has_no_cpu_time():
    with SlurmLab(accounting=True, slurm_conf=["JobAcctGatherType=jobacct_gather/none"]) as lab:
        slurm = adapter("slurm", {"PATH": lab.client_path()})
        lab.wait_for(lab.sbatch("ana", f"--wrap={BURN}"), "COMPLETED")
        until(lambda: lab.run("sacct", "-anPo", "State").stdout.split() == ["COMPLETED"] * 3, "slurmdbd")
        (job,) = slurm.ended_between(0, time.time())
        assert job.cpu_seconds is None


def test_a_site_without_slurmdbd_has_no_accounts(slurm_lab):
    slurm_lab.wait_for(slurm_lab.sbatch("ana", "--wrap=true"), "COMPLETED")
    assert adapter("slurm", {"PATH": slurm_lab.client_path()}).ended_between(0, time.time()) == []
