"""The LSF adapter on every spelling that bjobs is known to use."""

import json
import time
from datetime import datetime

import pytest

from jobwarden.model.job import Allocation, State
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.lsf import checks, values
from tests.support.lsf import LsfLab
from tests.support.schedulers import adapter

RECORD = {
    "JOBID": "7301",
    "JOBINDEX": "0",
    "SUBMIT_TIME": "Mar  3 09:15 2026",
    "USER": "mira",
    "QUEUE": "gq",
    "STAT": "RUN",
    "ALLOC_SLOT": "gpu01",
    "START_TIME": "Mar  3 09:15:42 2026",
    "FINISH_TIME": "Mar  3 15:15:42 2026 L",
    "RUN_TIME": "71 second(s)",
}


def reply(*records):
    return json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2)


def at(*moment):
    return datetime(*moment).timestamp()


@pytest.fixture
def lsf(canned):
    return adapter("lsf", canned.env)


@pytest.fixture
def read(canned, lsf):
    def read(**changes):
        canned.answer("bjobs", reply(RECORD | changes))
        return lsf.lookup("7301")

    return read


def test_reads_a_job_on_two_hosts_with_shared_gpus(read):
    job = read(
        ALLOC_SLOT="",
        EXEC_HOST="48*gpu02:48*gpu01",
        FIRST_HOST="gpu01.example.org",
        GPU_NUM="4",
        GPU_ALLOC="gpu01.example.org:1,0,3,2,1,0,3,2;gpu02:0,1,2,3",
        J_EXCLUSIVE="N",
        CPU_USED="18.0 second(s)",
        MEMLIMIT="4 G",
    )
    assert job.nodes == tuple(Allocation(host, 48, tuple("0123"), shared=True) for host in ("gpu01", "gpu02"))
    assert (job.cpus, job.gpu_count, job.unlisted_gpus, job.memory_bytes) == (96, 8, False, 8 * 2**30)
    assert round(job.cpu_seconds / job.elapsed / job.cpus, 4) == 0.0026
    assert (job.started, job.ended) == (at(2026, 3, 3, 9, 15, 42), None)


@pytest.mark.parametrize(("value", "shared"), [("Y", False), ("yes", False), ("no", True), ("-", True), ("?", True)])
def test_gpus_are_shared_unless_shown_to_be_exclusive(read, value, shared):
    assert read(GPU_ALLOC="gpu01:0", GPU_MODE="exclusive_process", J_EXCLUSIVE=value).nodes[0].shared is shared


@pytest.mark.parametrize(("number", "allocation"), [("2", "gpu01:2:1/0,3:1/0"), ("1", ""), ("2", "gpu01:0"), ("", "?")])
def test_gpus_that_cannot_be_named_are_unlisted(read, number, allocation):
    assert read(GPU_NUM=number, GPU_ALLOC=allocation).unlisted_gpus


def test_compares_host_names_whole(canned, lsf):
    canned.answer("bjobs", reply(RECORD | {"ALLOC_SLOT": "gpu10.example.org:gpu10", "GPU_ALLOC": "gpu11:0"}))
    assert lsf.jobs_on("gpu1") == []
    (job,) = lsf.jobs_on("gpu11.example.org")
    assert job.nodes == (Allocation("gpu10", 2), Allocation("gpu11", None, ("0",), shared=True))


@pytest.mark.parametrize(
    ("stat", "reason", "state"),
    [
        ("SSUSP", "", State.SUSPENDED),
        ("UNKWN", "", State.CHANGING),
        ("ZOMBI", "", State.CHANGING),
        ("DONE", "", State.COMPLETED),
        ("EXIT", "", State.FAILED),
        ("EXIT", "TERM_RUNLIMIT: job killed after reaching LSF run time limit", State.TIMEOUT),
        ("EXIT", "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit", State.OUT_OF_MEMORY),
        ("PSUSP", "", None),
    ],
)
def test_reads_states(read, stat, reason, state):
    assert getattr(read(STAT=stat, EXIT_REASON=reason), "state", None) is state


@pytest.mark.parametrize(
    ("text", "now", "moment"),
    [
        ("Mar  3 09:15", (2026, 3, 3), (2026, 3, 3, 9, 15)),
        ("Mar  3 09:15 2019", (2026, 3, 3), (2019, 3, 3, 9, 15)),
        ("Mar 13 09:15:42 2026 L", (2026, 3, 3), (2026, 3, 13, 9, 15, 42)),
        ("Mar  3 09:15 E", (2026, 6, 1), (2026, 3, 3, 9, 15)),
        ("Dec 31 23:50", (2026, 12, 31, 23, 55), (2026, 12, 31, 23, 50)),
        ("Dec 31 23:50", (2027, 1, 1, 0, 5), (2026, 12, 31, 23, 50)),
        ("Jan  1 00:01", (2026, 12, 31, 23, 59), (2027, 1, 1, 0, 1)),
        ("Feb 29 12:00 X", (2029, 1, 10), (2028, 2, 29, 12, 0)),
    ],
)
def test_reads_times(text, now, moment):
    assert values.timestamp(text, not_after=at(*now)) == at(*moment)


def test_a_job_older_than_a_year_keeps_its_start(read):
    started = (time.time() - 400 * 86400) // 60 * 60
    job = read(START_TIME=time.strftime("%b %e %H:%M", time.localtime(started)), RUN_TIME=f"{400 * 86400} second(s)")
    assert job.started == pytest.approx(started, abs=3600)  # an hour repeats when summer time ends


def test_reads_durations_and_sizes():
    assert [values.seconds(text) for text in ("5400 second(s)", "01:30:00", "5400", "-")] == [5400] * 3 + [None]
    assert [values.run_limit(text) for text in ("360.0", "360.0/gpu01", "06:00:00", "")] == [21600] * 3 + [None]
    assert [values.size(text) for text in ("1.5 Gbytes", "1536 Mbytes", "1.5 G", "1536")] == [3 * 2**29] * 3 + [None]


def test_a_bare_memory_limit_is_in_the_clusters_unit(canned, read):
    (canned.folder / "lsf.conf").write_text("#LSF_UNIT_FOR_LIMITS=KB\nLSF_UNIT_FOR_LIMITS=MB # as installed\n")
    assert read(MEMLIMIT="512").memory_bytes == 2**29


def test_a_reused_id_names_the_live_job(canned, lsf):
    old = RECORD | {"STAT": "DONE", "SUBMIT_TIME": "Mar  1 08:00 2026", "START_TIME": "Mar  1 08:00 2026"}
    canned.answer("bjobs", reply(old | {"JOB_NAME": "old"}, RECORD | {"JOB_NAME": "new"}))
    assert lsf.lookup("7301").name == "new"
    assert len({job.key for job in lsf.queue().jobs}) == 2


@pytest.mark.parametrize(
    ("stdout", "stderr", "status"),
    [
        (reply(), "", 0),
        (reply(), "No unfinished job found\n", 255),
        ("", "No job found\n", 255),
        ("No unfinished job found\n", "", 0),
        ("", "Job <7999> is not found on host/group <gpu01>\n", 0),
        (reply({"JOBID": "7999", "ERROR": "Job <7999> is not found"}), "", 255),
    ],
)
def test_knows_the_ways_to_say_no_jobs(canned, lsf, stdout, stderr, status):
    canned.answer("bjobs", stdout, stderr=stderr, status=status)
    assert (lsf.queue().jobs, lsf.lookup("7999")) == ([], None)


@pytest.mark.parametrize(
    ("stdout", "status"),
    [
        ("", 0),
        ("LSF is down. Please wait...\n", 0),
        ("{}", 0),
        (reply(), 255),
        (reply(RECORD), 255),
        (reply(RECORD)[:-20], 0),
        (reply(RECORD).replace('"JOBS": 1', '"JOBS": 2'), 0),
        (reply({"JOBID": "7301", "ERROR": "Permission denied"}), 0),
        (reply(RECORD | {"START_TIME": "soon"}), 0),
        (reply(RECORD | {"JOBID": "0"}), 0),
    ],
)
def test_nonsense_is_an_error(canned, lsf, stdout, status):
    for command in ("bjobs", "bhosts", "lsid"):
        canned.answer(command, stdout, status=status)
    for question in (lsf.queue, lsf.nodes, lsf.cluster, lambda: lsf.lookup("7301")):
        with pytest.raises(SchedulerError):
            question()


def test_reads_past_waiting_messages_and_an_odd_job_in_two_calls(canned, lsf):
    odd = RECORD | {"JOBID": "7302", "START_TIME": "soon"}
    canned.answer("bjobs", "LSF is down. Please wait...\n" * 2 + reply(odd, RECORD, {"JOBID": 3}))
    assert [job.jobid for job in lsf.queue().jobs] == ["7301"]
    assert len(canned.calls("bjobs")) == 2


def test_a_name_that_bjobs_fails_to_escape_convicts_nobody(canned, lsf):
    def words(jobid, **fields):
        return {"JOBID": jobid, "JOBINDEX": "0", "SUBMIT_TIME": RECORD["SUBMIT_TIME"]} | fields

    canned.answer("bjobs", reply(*(RECORD | {"JOBID": jobid} for jobid in "12345")))
    text = reply(
        words("1", JOB_DESCRIPTION="jobwarden:idle-ok=2h"),
        words("2", JOB_NAME="FORGERY"),
        words("3", JOB_NAME="QUOTE"),
        words("4", JOB_NAME="BYTES"),
        words("5", JOB_NAME="BRACE", JOB_DESCRIPTION="jobwarden:idle-ok=2h"),
    )
    text = text.replace("FORGERY", '"},' + json.dumps(words("1", JOB_DESCRIPTION=""))[:-2]).replace("QUOTE", 'a "b"')
    canned.answer("bjobs", text.encode().replace(b"BYTES", b"a\n\xff").replace(b"BRACE", b'"}'), when="job_name")
    jobs = lsf.queue().jobs
    assert [bool(job.protected) for job in jobs] == [True, False, True, False, True]
    assert jobs[3].name == "a\n\ufffd"


def test_the_reason_for_bkill_is_one_plain_argument():
    with LsfLab() as lab:
        lsf = adapter("lsf", lab.env)
        lsf.cancel(lsf.lookup(jobid := lab.submit("mira")), "-r idle\n0")
        assert lab.calls("bkill") == [["-C", "r idle 0", jobid]]


def test_checks_name_missing_rights_and_settings(monkeypatch):
    def faults(user):
        monkeypatch.setattr(checks, "own_name", lambda: user)
        return {check.name for check in lsf.checks(cancelling=True) if check.status != "ok" and check.fix}

    with LsfLab() as lab:
        lsf = adapter("lsf", lab.env)
        assert faults("lsfadmin") == faults("root") == set()
        assert faults("mira") == {"right to cancel jobs"}
        (lab.dir / "lsf.conf").write_text('LSF_PROCESS_TRACKING=y\nLSB_RESOURCE_ENFORCE="cpu gpu"\n')
        with lab.edit() as state:
            state["job_info_level"] = 2
            state["hosts"] |= {"gpu02": "unavail", "gpu03.example.org": "closed_Full"}
        assert faults("lsfadmin") == {"LSF_LINUX_CGROUP_ACCT"}
        assert faults("root") == {"LSF_LINUX_CGROUP_ACCT", "right to see jobs", "right to cancel jobs"}
        assert lsf.nodes() == ["gpu01", "gpu03"]


def test_a_hosts_full_name_is_its_address(canned):
    canned.answer("bhosts", "HOST_NAME STATUS\ngpu01.example.org ok\ngpu02 ok\n")
    assert adapter("lsf", canned.env).addresses() == {"gpu01": "gpu01.example.org"}


@pytest.mark.parametrize(
    ("stat", "reason", "code", "ending"),
    [
        ("RUN", "", "3", (None, None, False)),
        ("DONE", "", "", (0, None, False)),
        ("EXIT", "", "3", (3, None, False)),
        ("EXIT", "", "139", (139, None, False)),
        ("EXIT", "", "-", (None, None, False)),
        ("EXIT", "TERM_OWNER: job killed by owner", "130", (None, 2, False)),
        ("EXIT", "TERM_OWNER: job killed by owner", "255", (255, None, False)),
        ("EXIT", "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit", "137", (None, 9, True)),
    ],
)
def test_reads_how_a_job_ended(read, stat, reason, code, ending):
    job = read(STAT=stat, EXIT_REASON=reason, EXIT_CODE=code)
    assert (job.exit_code, job.exit_signal, job.oom_killed) == ending
