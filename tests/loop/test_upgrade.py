"""A live cluster moves from the first release to this code, one kind of daemon at a time."""

import subprocess
from pathlib import Path

import pytest

from tests.support.needs import need, need_program
from tests.support.prometheus import prometheus
from tests.support.site import RULE, SlurmSite
from tests.support.site.base import WARNING
from tests.support.site.daemon import JOBWARDEN

pytestmark = pytest.mark.cluster

FIRST_RELEASE = "ae8d2a9"
# A restart must be a small part of the window, as it is at a site. The warning stands until the test queues a job.
PATIENT_RULE = RULE | {"below": "50%", "over": "30s", "cancel_only_if_waiting": True}
WORK = "timeout 2 sh -c 'while :; do :; done'; until [ -e end-$SLURM_JOB_ID ]; do sleep 0.2; done"
SLACK = 0.05  # the first release measures part of these jobs, and has read a short one 2.4 points high
COUNTERS = ("job_cpu_seconds_total", "job_gpu_busy_seconds_total")


@pytest.fixture
def first_release():
    """Its source, as a tar file."""
    archive = [need_program("git"), "-C", Path(__file__).parents[2], "archive", FIRST_RELEASE, "src"]
    done = subprocess.run(archive, capture_output=True, timeout=60)
    need(done.returncode == 0, f"a clone that has commit {FIRST_RELEASE} ({done.stderr.decode().strip()})")
    return done.stdout


def upgrade(site, daemon):
    daemon.stop()
    daemon.program = JOBWARDEN
    daemon.start()
    daemon.until(lambda: daemon.get("/metrics"), "the restart")
    if daemon is site.evaluator:
        site.until(lambda: daemon.metric("evaluator_cycles_total"), "a cycle")


def run_a_job(site):
    """Returns its report, once it has ended."""
    site.gpus["node1"].set(2, utilization=60)  # the first free one, at work from the job's start
    job = site.submit("cy", load=60, script=WORK)
    site.wait_for_report(job, lambda report: (report["cpu_seconds"] or 0) > 0 and watched(report) > 4)
    (site.lab.work / f"end-{job}").touch()
    report = site.wait_for_report(job, lambda report: report["state"] == "COMPLETED")
    site.gpus["node1"].set(2, utilization=0)
    assert report["gpu_utilization"] == pytest.approx(0.6, abs=SLACK)
    assert report["cpu_utilization"] > 0
    return report


def watched(report):
    return sum(gpu["observed_seconds"] for gpu in report["gpus"])


def epoch_of(agent, job):
    return agent.sample("job_clock_seconds_total", jobid=job).labels["epoch"]


def kept(old, new):
    """`new` without the fields that `old` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: kept(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(kept, old, new))
    return new


@pytest.mark.parametrize(
    ("first", "source"),
    [("evaluator", "direct"), ("evaluator", "prometheus"), ("agent", "prometheus")],
)
def test_a_warning_the_counters_and_the_reports_survive_an_upgrade(first_release, first, source):
    with SlurmSite() as site:
        subprocess.run(["tar", "--extract", "--directory", site.dir], input=first_release, check=True, timeout=60)
        agent, evaluator = site.agents["node1"], site.evaluator
        agent.program = evaluator.program = ("env", f"PYTHONPATH={site.dir / 'src'}", *JOBWARDEN)
        if source == "prometheus":
            site.serve_metrics(prometheus)
        idle, busy = site.submit("ana", load=0), site.submit("ben", load=90, script=WORK)
        site.start(rules=[PATIENT_RULE])
        finished = [run_a_job(site)]
        site.wait_for(idle, "warn")
        (warning,) = site.explain(idle)["actions"]
        assert "exit_code" not in finished[0] and not (site.dir / "node1/usage").exists(), "not the first release"

        for daemon in (evaluator, agent) if first == "evaluator" else (agent, evaluator):
            epoch, counted = epoch_of(agent, busy), [agent.metric(name, jobid=busy) for name in COUNTERS]
            before = site.wait_for_report(busy, watched)
            upgrade(site, daemon)
            assert epoch_of(agent, busy) == epoch
            assert all(0 < was <= agent.metric(name, jobid=busy) for name, was in zip(COUNTERS, counted, strict=True))
            for report in finished:
                (now,) = site.cli_json("report", report["jobid"])
                assert kept(report, now) == report
            finished.append(run_a_job(site))
            (after,) = site.cli_json("report", busy)
            assert watched(after) > watched(before) + 3
            assert after["cpu_seconds"] >= before["cpu_seconds"] > 0
            assert after["gpu_utilization"] == pytest.approx(0.9, abs=SLACK)
            site.wait_for_verdict(idle, status="breach", obstacle="no_demand")

        site.submit("cy", "--nodelist=node1", "--gres=gpu:8")
        site.wait_for(idle, "cancel")
        site.audit(cancelled=[idle], untouched=[busy], below=0.5)
        assert [action["id"] for action in site.explain(idle)["actions"] if action["kind"] == "warn"] == [warning["id"]]
        assert len(site.mails(idle, WARNING)) == 1
        assert sorted(job["jobid"] for job in site.cli_json("jobs", "--all", "--since=1h")) == sorted(site.owners)
