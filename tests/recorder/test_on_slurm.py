"""Jobs that no cycle sees running, on real Slurm. One evaluator asks the agent, and another has only Prometheus."""

import signal
import sys

import pytest

from tests.support.prometheus import prometheus
from tests.support.site import SlurmSite
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

LOAD = 70
CLOCK = "job_clock_seconds_total"
BURN = f"{sys.executable} -S -c 'import time\nwhile time.process_time() < 1: pass'"
HOG = f"{sys.executable} -S -c 'b\"x\" * 2**30'"
SCRIPTS = {
    "short": f"{BURN}; sleep 3",
    "oom": f"sleep 4; {HOG}; true",
    "oom in a step": f"sleep 4; srun {HOG}; true",
    "exit": "sleep 4; exit 3",
    "signal": "sleep 4; kill -USR1 $$",
}


def run_jobs(site):
    site.gpus["node1"].set(1, utilization=LOAD)  # the first free one, at work from the short job's start
    jobs = {name: site.submit("ana", script=script) for name, script in SCRIPTS.items()}
    until(lambda: not site.lab.run("squeue", "--noheader", "--user=ana").stdout, "the jobs to end", timeout=120)
    site.gpus["node1"].set(1, utilization=0)
    return jobs


def wait_for_cycle(site):
    site.until(lambda: site.evaluator.metric("evaluator_cycles_total"), "a cycle")


@pytest.fixture(scope="module")
def cluster():
    """The site as each evaluator sees it, and the jobs by when they ran. A cycle comes only once an hour."""
    with SlurmSite(accounting=True) as direct:
        direct.evaluator.configure(mode="observe", rules=[], interval="1h", diagnosis={"min_runtime": "1s"})
        stored = direct.with_another_evaluator()
        stored.serve_metrics(prometheus)
        stored.evaluator.config["telemetry"]["prometheus"]["ask_agents"] = False
        sites = {"direct": direct, "prometheus": stored}
        agent = direct.agents["node1"]
        running = direct.submit("ben", load=LOAD)
        agent.start()
        agent.until(lambda: stored.store.query("jobwarden_job_gpu_busy_seconds_total"), "a scrape")
        for site in sites.values():
            site.evaluator.start()
        for site in sites.values():
            wait_for_cycle(site)

        clock = agent.metric(CLOCK, jobid=running) + 3
        agent.until(lambda: stored.store.query(f'jobwarden_{CLOCK}{{jobid="{running}"}} >= {clock}'), "later scrapes")
        fresh = {source: site.cli_json("report", running)[0] for source, site in sites.items()}

        jobs = {"between cycles": run_jobs(direct)}
        for site in sites.values():
            assert site.evaluator.metric("evaluator_cycles_total") == 1
            site.evaluator.configure(interval="1s")
            site.evaluator.process.send_signal(signal.SIGHUP)
        for site in sites.values():
            for job in jobs["between cycles"].values():
                site.wait_for_report(job, lambda report: report["ended"])
            site.evaluator.kill()

        jobs["in an outage"] = run_jobs(direct)
        direct.lab.run("sh", "-c", "sed -i 's/^MinJobAge=.*/MinJobAge=2/' /etc/slurm/slurm.conf; scontrol reconfigure")
        until(lambda: not any(map(direct.lab.state, jobs["in an outage"].values())), "Slurm to forget", timeout=120)
        for site in sites.values():
            site.evaluator.start()
        yield sites, jobs, (clock, fresh)
        for daemon in (agent, direct.evaluator, stored.evaluator):
            assert "Traceback" not in daemon.log


@pytest.fixture(params=["direct", "prometheus"])
def source(request):
    return request.param


@pytest.fixture(params=["between cycles", "in an outage"])
def report_of(request, cluster, source):
    """Gives the JSON and the text of a job's report, once the recorder has finished with it."""
    sites, jobs, _ = cluster
    site = sites[source]

    def report_of(name, condition=lambda report: report["ended"]):
        job = jobs[request.param][name]
        site.wait_for_report(job, condition)
        site.until(lambda: not site.is_being_recorded(job), f"the record of job {job}")
        (report,) = site.evaluator.get("/api/v1/report", job=job).json()
        return report, site.cli("report", job).stdout

    return report_of


def test_a_job_of_four_seconds_has_its_cpu_time_and_gpu_use(report_of):
    report, _ = report_of("short")
    (node,), (gpu,) = report["nodes"], report["gpus"]
    assert (report["state"], report["exit_code"], report["user"]) == ("COMPLETED", 0, "ana")
    assert report["cpu_seconds"] == pytest.approx(1.1, abs=0.3)
    assert node["busy_cpus"] * node["observed_seconds"] == pytest.approx(1.1, abs=0.3)
    assert gpu["utilization"] == report["gpu_utilization"] == pytest.approx(LOAD / 100, abs=0.02)


@pytest.mark.parametrize("name", ["oom", "oom in a step"])
def test_a_child_that_is_oom_killed_just_before_the_end_is_found(report_of, name):
    report, text = report_of(name, lambda report: report["oom_killed"] or report["state"] == "OUT_OF_MEMORY")
    assert report["findings"][0]["id"] == "out-of-memory"
    assert "out of memory" in text.lower()


def test_the_exit_code_and_the_signal_are_recorded(report_of):
    report, text = report_of("exit")
    assert (report["state"], report["exit_code"], report["exit_signal"]) == ("FAILED", 3, None)
    assert "exit code 3" in text
    report, text = report_of("signal")
    assert (report["state"], report["exit_signal"]) == ("FAILED", signal.SIGUSR1)
    assert "SIGUSR1" in text


def test_a_running_jobs_report_is_no_older_than_a_scrape(cluster, source):
    _, _, (clock, reports) = cluster
    (node,) = reports[source]["nodes"]
    assert node["observed_seconds"] >= clock - 0.01
    assert reports[source]["gpu_utilization"] == pytest.approx(LOAD / 100, abs=0.02)
