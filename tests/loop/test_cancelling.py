"""Measure, warn, cancel: on real Slurm, through every way of reading the agents."""

import pytest

from tests.support.prometheus import prometheus, scrape_job, victoria_metrics
from tests.support.site import CANCEL_AFTER, OVER, SlurmSite
from tests.support.site.base import WARNING

pytestmark = pytest.mark.cluster

ONE_GPU = "--nodelist=node2", "--gres=gpu:1"


def read_through(site, path):
    if path == "two replicas":
        targets = [agent.config["listen"] for agent in site.agents.values()]
        site.serve_metrics(prometheus, jobs=[scrape_job(name, targets, replica=name) for name in "ab"])
    elif path != "direct":
        site.serve_metrics({"prometheus": prometheus, "victoria-metrics": victoria_metrics}[path])


@pytest.mark.parametrize(
    ("path", "prolog"),
    [
        ("direct", False),
        ("direct", True),
        ("prometheus", False),
        ("prometheus", True),
        ("victoria-metrics", False),
        ("two replicas", True),
    ],
)
def test_idle_jobs_are_warned_and_cancelled_and_their_neighbours_are_not(path, prolog):
    with SlurmSite(nodes=("node1", "node2"), prolog=prolog) as site:
        read_through(site, path)
        wide_and_idle = site.submit("cy", "--nodes=2", "--gres=gpu:1", load=0)
        half_busy = site.submit("ben", "--nodes=2", "--gres=gpu:1", load=0)
        node, number = site.held(half_busy)[1]  # where the job has started nothing
        site.gpus[node].set(number, utilization=90)
        busy, modest = site.submit("ben", load=90), site.submit("ana", load=15)
        idle, steady = site.submit("ana", load=0), site.submit("ben", load=5)
        forger = site.submit("cy", *ONE_GPU, f"--job-name=x|RUNNING|ben\n{busy}|$(id)", load=0)
        array = site.submit("ana", *ONE_GPU, "--array=1-2")
        busy_task, idle_task = site.follow(f"{array}_1", "ana", 90), site.follow(f"{array}_2", "ana", 0)
        assert site.lab.run("squeue", "--noheader", "--format=%A", f"--jobs={idle_task}").stdout.strip() == array
        site.start()

        doomed = [idle, steady, idle_task, forger, wide_and_idle]
        site.audit(cancelled=doomed, untouched=[busy, modest, busy_task, half_busy], most_mails=2)
        for job in doomed:
            warning, cancel = site.explain(job)["actions"]
            assert cancel["at"] - warning["at"] >= CANCEL_AFTER
            assert warning["at"] - site.explain(job)["started"] >= OVER
            assert all(uuid[:12] in site.mails(job, WARNING)[0].text for uuid in cancel["verdict"]["accused"])
        assert site.explain(steady)["actions"][-1]["verdict"]["use"] == pytest.approx(0.05, abs=0.01)
        assert {gpu["node"] for gpu in site.explain(wide_and_idle)["actions"][-1]["verdict"]["evidence"]} == {
            *site.gpus
        }
        assert bool(site.lab.run("ls", "/run/jobwarden-prolog", node="node1", check=False).stdout) == prolog
