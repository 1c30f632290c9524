"""`report --watch`, and `report` inside a job."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from jobwarden.cli import report, watch
from jobwarden.model.job import State
from jobwarden.model.units import DAY
from jobwarden.web.server import WebServer
from tests.support.lsf import LsfLab
from tests.support.waiting import free_port

pytestmark = pytest.mark.timeout(180)

NO_SCHEDULER = {"PATH": ""}


@contextmanager
def running(served, *arguments, env=NO_SCHEDULER, stdout=subprocess.PIPE):
    argv = [sys.executable, "-m", "jobwarden", "report", *arguments, "--server", served.url]
    with subprocess.Popen(argv, env=os.environ | env, stdout=stdout, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def end(served, record):
    with served.ledger.transaction():
        served.ledger.save_job(record.id, replace(record.job, state=State.COMPLETED, ended=served.now), served.now)


def titles(text):
    return [(line.split()[1], line.split()[-1]) for line in text.splitlines() if line.startswith("Job ")]


def test_a_pipe_gets_the_first_and_the_last_report_across_an_outage(served):
    record = served.add("1")
    config = served.config(listen=f"127.0.0.1:{free_port()}")
    with ExitStack() as stack:
        with WebServer(config, bytes) as served.server:
            child = stack.enter_context(running(served, "1", "--watch"))
            first = child.stdout.readline()
        assert "cannot reach the evaluator" in child.stderr.readline()
        end(served, record)
        with WebServer(config, bytes):
            text = first + child.stdout.read()
        assert child.wait(60) == 0
    assert titles(text) == [("1", "RUNNING"), ("1", "COMPLETED")]
    assert "\x1b" not in text


def test_ctrl_c_gives_the_terminal_back_with_the_last_report(served):
    served.add("1")
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal:
        with running(served, "1", "--watch", env=NO_SCHEDULER | {"TERM": "xterm"}, stdout=theirs) as child:
            shown = b""
            while shown.count(b"RUNNING") < 2:
                shown += terminal.read(65536)
            child.send_signal(signal.SIGINT)
            while b"RUNNING" not in shown.partition(b"\x1b[?1049l")[2]:  # after leaving the other screen
                shown += terminal.read(65536)
            assert (child.wait(60), child.stderr.read().strip()) == (130, "")
        os.close(theirs)
    assert b"\x1b[H" in shown.split(b"RUNNING")[1]  # each frame starts at the top
    assert b"\x1b[?25h" in shown  # the cursor


def test_it_ends_at_once_for_a_job_that_has_ended_or_does_not_exist(served):
    served.add("1", ago=1)
    assert titles(served.cli("report", "1", "--watch", env=NO_SCHEDULER).stdout) == [("1", "COMPLETED")]
    assert "no job 2" in served.cli("report", "2", "--watch", env=NO_SCHEDULER, status=1).stderr
    assert "one job" in served.cli("report", "1", "2", "--watch", status=2).stderr


def lsf_only(lab):
    return {"PATH": f"{lab.dir}/bin"}


def test_it_waits_for_a_pending_job(served):
    with (
        LsfLab() as lab,
        running(served, job := lab.submit("ana", pending=True), "--watch", env=lsf_only(lab)) as child,
    ):
        assert "Waiting for job" in child.stderr.readline()
        served.add(job, ago=0)
        assert titles(child.stdout.read()) == [(job, "COMPLETED")]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SLURM_JOB_ID": "10", "SLURM_ARRAY_JOB_ID": "10", "SLURM_ARRAY_TASK_ID": "1"}, ["10_1"]),
        ({"SLURM_JOB_ID": "11", "SLURM_ARRAY_JOB_ID": "10", "SLURM_ARRAY_TASK_ID": "0"}, ["10_0"]),
        ({"SLURM_JOB_ID": "12", "SLURM_ARRAY_JOB_ID": "10", "SLURM_ARRAY_TASK_ID": "0"}, ["12"]),  # submitted by 10_0
        ({"SLURM_JOB_ID": "20"}, ["20+0", "20+1"]),
        ({"LSB_JOBID": "30", "LSB_BATCH_JID": "30[2]"}, ["30[2]"]),
    ],
)
def test_with_no_id_it_takes_the_job_that_it_runs_in(served, env, expected):
    for jobid, raw_id in {"10_0": "11", "10_1": "10", "12": "12", "20+0": "20", "20+1": "21"}.items():
        served.add(jobid, raw_id=raw_id, array="10" if "_" in jobid else None)
    for jobid in ("30[1]", "30[2]"):
        served.add(jobid, array="30")
    shown = served.cli("report", "--json", env=NO_SCHEDULER | env).stdout
    assert [json.loads(line)["jobid"] for line in shown.splitlines()] == expected


def test_outside_a_job_it_asks_for_an_id(served):
    assert "give a job's id" in served.cli("report", env={"SLURM_JOB_ID": "", "LSB_BATCH_JID": ""}, status=2).stderr


def test_a_young_job_waits_for_its_own_run_and_not_an_old_one_with_its_id(served):
    with LsfLab() as lab:
        served.add(job := lab.submit("ana"), ago=90 * DAY)
        with running(served, env=lsf_only(lab) | {"LSB_BATCH_JID": job}) as child:
            assert "Waiting" in child.stderr.readline()
            served.add(job)
            assert titles(child.stdout.read()) == [(job, "RUNNING")]


def test_a_job_that_no_cycle_sees_does_not_fail_for_it(served, monkeypatch):
    monkeypatch.setattr(watch, "FIRST_CYCLE_WITHIN", 0)
    result = CliRunner().invoke(report.command, ["--server", served.url], env={"SLURM_JOB_ID": "7"})
    assert (result.exit_code, "`jobwarden report 7` will show it" in result.output) == (0, True)
