"""The Slurm adapter on captured and derived output of the versions that do not run here."""

import json
import secrets
import time
from pathlib import Path

import pytest

from jobwarden.model.job import Allocation, State
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.slurm.sacct import SacctRow
from tests.support.schedulers import adapter

DATA = Path(__file__).parents[1] / "data" / "slurm"


def capture(name):
    return json.loads((DATA / f"squeue-{name}.json").read_text())


def wrapped(number):
    return {"set": True, "infinite": False, "number": number}


def record(**changes):
    return capture("26.05")["jobs"][0] | changes


@pytest.fixture
def slurm(canned):
    return adapter("slurm", canned.env)


@pytest.fixture
def read(canned, slurm):
    def read(**changes):
        canned.answer("squeue", {"jobs": [record(**changes)]})
        return slurm.lookup("1")

    return read


@pytest.mark.parametrize("version", ["24.11", "26.05"])
def test_reads_a_capture_in_one_call(canned, slurm, version):
    canned.answer("squeue", capture(version))
    queue = slurm.queue()
    jobs = {job.jobid: job for job in queue.jobs}
    assert (len(jobs), queue.waiting, len(canned.calls("squeue"))) == (7, {"gpu"}, 1)
    assert jobs["1"].nodes == (Allocation("node1", 1, ("0",)),)
    assert (jobs["1"].user, jobs["1"].time_limit, jobs["1"].memory_bytes) == ("ana", 3600, 256 * 2**20)
    assert (jobs["2_1"].raw_id, jobs["2_0"].array, jobs["2_0"].nodes[0].gpus) == ("2", "2", ("1",))
    assert (jobs["5"].name, jobs["6"].state, jobs["7"].restarts) == ("a|b\nc", State.SUSPENDED, 1)
    assert not any(job.unlisted_gpus or job.protected for job in queue.jobs)


def test_reads_jobs_that_end_or_return_to_the_queue(canned, slurm):
    canned.answer("squeue", capture("26.05-ending"))
    states = {job.jobid: job.state for job in slurm.queue().jobs}
    assert states == {"1_3": State.RUNNING, "2_0": State.RUNNING, "1_4": State.CHANGING, "7": State.COMPLETED}


def test_reads_the_shapes_of_23_02_and_23_11(read):
    def node(name, cores):
        return {"nodename": name, "sockets": {"0": {"cores": dict.fromkeys(map(str, range(cores)), "allocated")}}}

    two_nodes = {"nodes": "n[9-10]", "node_count": wrapped(2), "cpus": wrapped(6), "batch_host": "n10"}
    two_nodes["job_resources"] = {"nodes": "n[9-10]", "allocated_nodes": [node("n9", 2), node("n10", 1)]}
    two_nodes["gres_detail"] = ["gpu:1(IDX:3)", "gpu:1(IDX:0)"]
    for shape in ({"job_state": "RUNNING", "start_time": 1700000000}, {"start_time": wrapped(1700000000)}):
        job = read(**two_nodes, **shape)
        assert (job.state, job.started) == (State.RUNNING, 1700000000)
        assert job.nodes == (Allocation("n10", 2, ("0",)), Allocation("n9", 4, ("3",)))


def test_pairs_gpus_with_nodes_in_the_order_of_the_allocation(read):
    allocation = [{"name": "z1", "cpus": {"count": 4}}, {"name": "a1", "cpus": {"count": 2}}]
    resources = {"nodes": {"allocation": allocation}}
    job = read(nodes="a1,z1", node_count=wrapped(2), job_resources=resources, gres_detail=["gpu:1(IDX:7)", ""])
    assert job.nodes == (Allocation("z1", 4, ("7",)), Allocation("a1", 2))


@pytest.mark.parametrize(
    ("detail", "gpus", "shared", "unlisted"),
    [
        (["gpu:3(IDX:0-1,3)"], "013", False, False),
        (["gpu:a100:1(IDX:0),nic:1(IDX:5),gpu:3g.20gb:2(IDX:4,6)"], "046", False, False),
        (["gpu:a100:0(IDX:N/A),gpu:h100:1(IDX:2)"], "2", False, False),
        (["shard:h100:3(0/4,2/4,0/0,1/4)"], "13", True, False),
        (["mps:50(IDX:1)"], "1", True, False),
        (["gpu:2(IDX:0)"], "0", False, True),
        (["gpu:1(IDX:0),gpu:k80(CNT:2)"], "0", False, True),
        (["gpu:2(IDX:1-0)"], "", False, True),
        (["gpumem:1(IDX:0)"], "", False, True),
        (["gpu:1(IDX:0)", "gpu:1(IDX:1)"], "", False, True),
        ([], "", False, True),
    ],
)
def test_reads_gpus(read, detail, gpus, shared, unlisted):
    job = read(gres_detail=detail)
    assert (job.nodes, job.unlisted_gpus) == ((Allocation("node1", 1, tuple(gpus), shared),), unlisted)


def test_compares_gpus_with_the_accounted_total(read):
    assert read(tres_alloc_str="cpu=1,gres/gpu=2").unlisted_gpus
    assert not read(tres_alloc_str="cpu=1,gres/gpu:h100=1,gres/gpu=1,gres/gpumem=9").unlisted_gpus
    assert not read(gres_detail=[], tres_per_node="gres/gpu:0").unlisted_gpus


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        (["RUNNING", "CONFIGURING"], State.CHANGING),
        (["RUNNING", "SIGNALING"], State.RUNNING),
        (["RUNNING", "STOPPED", "SIGNALING"], State.RUNNING),
        (["RUNNING", "RESIZING"], State.RUNNING),
        (["RUNNING", "UPDATE_DB"], State.RUNNING),
        (["RUNNING", "STOPPED", "CONFIGURING"], State.CHANGING),
        (["RUNNING", "NEW_IN_A_LATER_VERSION"], State.CHANGING),
        (["SUSPENDED", "STOPPED"], State.SUSPENDED),
        (["CANCELLED", "STOPPED"], State.CANCELLED),
        (["CANCELLED", "COMPLETING", "STOPPED"], State.CHANGING),
        ("STOPPED", State.RUNNING),
        ("SIGNALING", State.RUNNING),
        ("RESIZING", State.CHANGING),
        (["NEW_IN_A_LATER_VERSION"], State.CHANGING),
        ([], State.CHANGING),
        (["FAILED", "COMPLETING"], State.CHANGING),
        (["NODE_FAIL"], State.FAILED),
        (["OUT_OF_MEMORY"], State.OUT_OF_MEMORY),
        ("TIMEOUT", State.TIMEOUT),
        (["PENDING", "REQUEUED"], None),
        ("REQUEUE_HOLD", None),
    ],
)
def test_reads_the_state_and_its_flags(read, flags, state):
    assert getattr(read(job_state=flags), "state", None) is state


@pytest.mark.parametrize(
    ("rows", "state"),
    [
        ("11 0:05\n1 1-01:00:01\n", State.RUNNING),
        ("1 1-01:00:00\n", State.SUSPENDED),
        ("1 INVALID\n", State.CHANGING),
        ("", State.CHANGING),
    ],
)
def test_time_used_tells_whether_a_flag_hides_a_suspension(canned, slurm, rows, state):
    stopped = {"job_state": "STOPPED", "suspend_time": 1700000000, "pre_sus_time": 25 * 3600}
    canned.answer("squeue", {"jobs": [record(**stopped), record(job_id=2, **stopped)]})
    canned.answer("squeue", rows, when="%M")
    assert slurm.queue().jobs[0].state is state
    assert len(canned.calls("squeue")) == 2


WHOLE_NODES = {
    "23.02 to 25.11": {"shared": ["none"]},
    "26.05": {"shared": [], "job_resources": {"nodes": {"whole": True, "allocation": []}}},
}


@pytest.mark.parametrize("version", WHOLE_NODES)
@pytest.mark.parametrize(
    ("request_", "asked"),
    [
        ({}, 0),
        ({"tres_per_task": "cpu=4", "tres_per_node": "gres/nic:1,gres/gpu:0"}, 0),
        ({"tres_req_str": "cpu=2,gres/gpu=16"}, 0),
        ({"tres_per_node": "gres/gpu"}, 2),
        ({"tres_per_node": "gres/gpu:8"}, 16),
        ({"tres_per_node": "gres/gpu:h100:2,gres/gpu:3g.20gb"}, 6),
        ({"tres_per_job": "gres/gpu:5", "tres_per_node": "gres/gpu:1"}, 5),
        ({"tres_per_task": "cpu=4,gres/gpu:h100=2", "tasks": wrapped(3)}, 6),
        ({"tres_per_socket": "gres/gpu:2", "sockets_per_node": wrapped(2)}, 8),
        ({"tres_per_socket": "gres/gpu:2"}, 4),
        ({"tasks_per_tres": wrapped(2), "tasks": wrapped(6)}, 3),
        ({"tres_per_node": "gres/shard:4"}, 2),
        ({"tres_per_node": "gres/mps:100"}, 2),
    ],
)
def test_counts_the_gpus_that_only_whole_nodes_brought(read, version, request_, asked):
    held = {"nodes": "n[1-2]", "node_count": wrapped(2), "gres_detail": ["gpu:8(IDX:0-7)"] * 2, "job_resources": None}
    held |= {"tres_per_node": "", "tasks_per_tres": wrapped(0)} | request_
    assert read(**held | WHOLE_NODES[version]).unasked_gpus == 16 - asked
    assert read(**held).unasked_gpus == 0


def test_reads_whole_nodes_from_a_whole_record_of_26_05(canned, slurm):
    reply = capture("26.05-whole-record")
    reply["jobs"][0]["gres_detail"] = ["gpu:h100:4(IDX:0-3)"]
    for whole, unasked in ((False, 0), (True, 3)):
        reply["jobs"][0]["job_resources"]["nodes"]["whole"] = whole
        canned.answer("squeue", reply)
        assert slurm.lookup("1").unasked_gpus == unasked


def test_elapsed_time_leaves_out_suspensions(read):
    times = {"start_time": 1000, "pre_sus_time": 100, "suspend_time": 5000, "end_time": 5050}
    assert read(job_state="COMPLETED", **times).elapsed == 150
    assert read(job_state="SUSPENDED", **times).elapsed == 100
    assert read(time_limit={"set": False, "infinite": True, "number": 0}).time_limit is None


def test_tells_a_second_run_that_ends_from_a_requeue(read):
    now = int(time.time())
    assert read(job_state="COMPLETING", restart_cnt=1, start_time=now - 9, end_time=now).state is State.CHANGING
    assert read(job_state="COMPLETING", restart_cnt=1, start_time=now, end_time=now + 3600) is None


def test_an_unreadable_job_hides_no_other_and_is_not_taken_for_gone(canned, slurm):
    odd_name = json.dumps(record(job_id=3, name="@")).encode().replace(b"@", b"\xff\xed\xa0\x80")
    records = [json.dumps(record()).encode(), json.dumps(record(job_id=2, cpus="many")).encode(), odd_name]
    canned.answer("squeue", b'{"jobs": [%s]}' % b",".join(records))
    assert [job.jobid for job in slurm.queue().jobs] == ["1", "3"]
    with pytest.raises(SchedulerError, match="cannot tell"):
        slurm.lookup("2")


@pytest.mark.parametrize(
    ("stdout", "status"),
    [
        ("", 0),
        ("{}", 0),
        ("<html>", 0),
        ('{"jobs": [{"job_id": 1', 0),
        ('{"jobs": [{"id": 1}]}', 0),
        ('{"jobs": []}', 1),
        ('{"jobs": [], "errors": [{"description": "Failed while looking for jobs"}]}', 0),
    ],
)
def test_nonsense_is_an_error(canned, slurm, stdout, status):
    for command in ("squeue", "sinfo", "scontrol"):
        canned.answer(command, stdout, status=status)
    for question in (slurm.queue, slurm.nodes, slurm.cluster, lambda: slurm.lookup("1"), lambda: slurm.jobs_on("n")):
        with pytest.raises(SchedulerError):
            question()
    assert [check.status for check in slurm.checks(cancelling=True)] == ["fail"]


def test_23_02_without_slurmdbd_is_named_with_its_fix(canned, slurm):
    canned.answer("squeue", capture("23.02-no-slurmdbd"))
    for question in (slurm.queue, lambda: slurm.lookup("12"), lambda: slurm.jobs_on("node1")):
        with pytest.raises(SchedulerError, match=r"cannot reach slurmdbd.*23\.02.*Fix: start slurmdbd"):
            question()


@pytest.mark.parametrize(
    ("version", "jobs", "storage", "sacctmgr_status", "status"),
    [
        ("23.02.8", True, "slurmdbd", 0, "fail"),
        ("23.02.8", False, "none", 0, "fail"),
        ("23.02.8", False, "slurmdbd", 1, "fail"),
        ("23.02.8", False, "slurmdbd", 0, "ok"),
        ("23.11.6", False, "none", 1, "ok"),
    ],
)
def test_checks_name_slurmdbd_even_with_an_empty_queue(canned, slurm, version, jobs, storage, sacctmgr_status, status):
    canned.answer("squeue", capture("23.02-no-slurmdbd") if jobs else {"jobs": []})
    canned.answer("scontrol", f"slurm {version}")
    canned.answer("scontrol", f"ClusterName = lab\nAccountingStorageType = accounting_storage/{storage}", when="config")
    canned.answer("sacctmgr", status=sacctmgr_status)
    check = slurm.checks(cancelling=False)[0]
    assert check.status == status
    assert ("slurmdbd" in check.detail and "23.11" in check.fix) == (status == "fail")


def test_addresses_are_those_that_differ_from_the_name(canned, slurm):
    canned.answer("sinfo", "n1 n1\nn2 10.0.0.2\nn2 10.0.0.2\nn3 fd00::3\nn4 n4-ib.example.org\nn5 (null)\nn6 a/b@c\n")
    assert slurm.addresses() == {"n2": "10.0.0.2", "n3": "fd00::3", "n4": "n4-ib.example.org"}
    canned.answer("sinfo", "")
    with pytest.raises(SchedulerError):
        slurm.addresses()


def test_an_empty_queue_and_a_forgotten_job_are_not_errors(canned, slurm):
    canned.answer("squeue", {"jobs": [], "errors": []})
    canned.answer("squeue", stderr="slurm_load_jobs error: Invalid job id specified", status=1, when="--jobs=9")
    assert (slurm.queue().jobs, slurm.lookup("9_1")) == ([], None)


def test_a_hanging_squeue_is_an_error(canned):
    canned.answer("squeue")
    (canned.folder / "squeue").write_text("#!/bin/sh\nsleep 600\n")
    with pytest.raises(SchedulerError, match="no answer"):
        adapter("slurm", canned.env, timeout=0.2).queue()


@pytest.mark.parametrize(
    ("version", "jobid", "arguments"),
    [
        ("slurm 23.11.6", "1", ["--state=RUNNING", "1"]),
        ("slurm 23.11.6", "2_1", ["2_1"]),
        ("slurm-wlm 24.11.5", "2_1", ["--state=RUNNING", "2_1"]),
        ("slurm-wlm 26.05.5", "1", ["s43DMAPGE83V00"]),
    ],
)
def test_cancels_in_the_safest_form_for_the_version(canned, slurm, version, jobid, arguments):
    canned.answer("squeue", capture("26.05"))
    canned.answer("scontrol", version)
    canned.answer("scancel")
    slurm.cancel(slurm.lookup(jobid), "idle")
    assert canned.calls("scancel") == [arguments]


def test_a_scrontab_job_is_never_cancelled(canned, slurm, read):
    canned.answer("scancel")
    canned.answer("scontrol", "slurm 24.11.5")
    with pytest.raises(SchedulerError, match="scrontab"):
        slurm.cancel(read(cron="* * * * *"), "idle")

    canned.answer("scontrol", "slurm 22.05.8")
    canned.answer("scontrol", "ClusterName = lab\nScronParameters = enable\n", when="config")
    canned.answer("scontrol", 'JobId=1\n   CronJob=Yes CrontabSpec="* * * * *"\n', when="job")
    with pytest.raises(SchedulerError, match="scrontab"):
        slurm.cancel(read(cron=None), "idle")
    assert canned.calls("scancel") == []


def test_nodes_that_are_down_or_off_are_left_out(canned, slurm):
    up = ["idle", "mixed-", "draining", "allocated+", "drained", "mixed@"]
    gone = ["down", "down*", "idle*", "idle~", "mixed#", "future", "unknown*"]
    canned.answer("sinfo", "".join(f"n{n:02} {state}\n" * 2 for n, state in enumerate(up + gone)))
    assert slurm.nodes() == [f"n{n:02}" for n in range(len(up))]


@pytest.mark.parametrize("name", ["", "nobody"])
def test_an_owner_whose_name_cannot_be_looked_up_is_marked(read, name):
    assert ((job := read(user_name=name, user_id=49871)).user, job.owner_unknown) == ("49871", True)
    assert ((job := read(user_name=name, user_id=0)).user, job.owner_unknown) == ("root", False)


UNSET = {"set": False, "infinite": False, "number": 0}


@pytest.mark.parametrize(
    ("state", "given", "ending"),
    [
        ("FAILED", 200 << 8, (200, None)),  # 22.05
        ("FAILED", 0x80 | 11, (None, 11)),  # with a core dump
        ("FAILED", 4021, (None, None)),  # an error number of Slurm's
        ("NODE_FAIL", 1, (None, None)),
        ("CANCELLED", 0, (None, None)),
        ("FAILED", wrapped(3 << 8), (3, None)),  # 23.02
        ("CANCELLED", wrapped(15), (None, 15)),
        ("FAILED", UNSET, (None, None)),
        (["COMPLETED"], {"return_code": wrapped(0), "signal": {"id": UNSET}}, (0, None)),  # from 23.11
        (["FAILED"], {"return_code": wrapped(3), "signal": {"id": UNSET}}, (3, None)),
        (["FAILED"], {"return_code": UNSET, "signal": {"id": wrapped(9), "name": "KILL"}}, (None, 9)),
        (["OUT_OF_MEMORY"], {"return_code": UNSET, "signal": {"id": wrapped(125)}}, (None, None)),
        (["RUNNING"], {"return_code": wrapped(3)}, (None, None)),
        (["FAILED"], ["new in a later version"], (None, None)),
    ],
)
def test_reads_the_exit_status_in_each_versions_shape(read, state, given, ending):
    job = read(job_state=state, exit_code=given)
    assert (job.exit_code, job.exit_signal) == ending


def test_without_slurmdbd_sacct_is_run_once_an_hour(canned, slurm, monkeypatch):
    canned.answer("sacct", stderr="Slurm accounting storage is disabled\n", status=1)
    now = time.monotonic()
    for later, calls in ((0, 1), (3500, 1), (3700, 2)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert (slurm.ended_between(0, time.time()), len(canned.calls("sacct"))) == ([], calls)


@pytest.mark.parametrize(("stdout", "stderr"), [("7|ana|COMPLETED\n", ""), ("", "sacct: error: Too wide a range")])
def test_an_unusable_answer_from_sacct_is_not_an_empty_one(canned, slurm, stdout, stderr):
    canned.answer("sacct", stdout, stderr=stderr)
    with pytest.raises(SchedulerError, match="sacct gave no usable answer"):
        slurm.ended_between(0, time.time())


def test_leaves_out_a_run_whose_start_slurmdbd_lacks_and_one_that_makes_no_sense(canned, slurm, monkeypatch, caplog):
    monkeypatch.setattr(secrets, "token_hex", lambda _: "|")
    run = SacctRow(*[""] * len(SacctRow._fields))._replace(jobid="7", jobidraw="7", user="ana", partition="gpu")
    run = run._replace(state="FAILED", start="1700000000", end="1700000009", elapsedraw="9", nodelist="node1")
    rows = [run._replace(jobidraw="5", user="root", partition=""), run._replace(jobid="6", end="Unknown"), run]
    canned.answer("sacct", "".join("|".join(row) + "|\n" for row in rows))
    assert [job.raw_id for job in slurm.ended_between(0, time.time())] == ["7"]
    assert "cannot read 1 job from sacct: job 6" in caplog.text
