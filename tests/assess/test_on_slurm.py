"""Real Slurm with slurmdbd, and a real Prometheus that keeps only the series of `compat: [jobstats]`."""

import json

import pytest

from tests.assess.history import summary
from tests.support.prometheus import prometheus, scrape_job
from tests.support.site import SlurmSite
from tests.support.site.slurm import ADDRESSES
from tests.support.waiting import until

pytestmark = pytest.mark.cluster


def test_it_names_the_owner_of_the_idle_job():
    only_jobstats = [{"source_labels": ["__name__"], "regex": "jobwarden_.*", "action": "drop"}]
    jobs = [scrape_job("jobstats", [ADDRESSES["node1"]]) | {"metric_relabel_configs": only_jobstats}]
    with SlurmSite(accounting=True, prolog=True) as site:
        site.agents["node1"].configure(compat=["jobstats"], user_labels=False)
        site.agents["node1"].start()
        site.serve_metrics(prometheus, jobs=jobs)
        idle, busy = site.submit("ana", load=0), site.submit("ben", load=90)
        scraped = f'count_over_time(nvidia_gpu_duty_cycle{{jobid="{idle}"}}[10m]) > 12'
        until(lambda: site.store.query(scraped), "a dozen scrapes", timeout=120)
        site.lab.run("scontrol", "update", f"JobId={busy}", f"AdminComment={summary(90)}")
        site.lab.run("scancel", busy)
        ended = ("sacct", "--allusers", "--allocations", "--noheader", "--format=state")
        until(lambda: "CANCELLED" in site.lab.run(*ended).stdout, "slurmdbd to know of the end", timeout=120)
        config = site.dir / "rules.yaml"
        rule = "{name: idle, metric: gpu_utilization, below: 10%, over: 5s, cancel_after: 2s}"
        config.write_text(f"interval: 1s\nrules: [{rule}]")
        done = site.cli("assess", "--prometheus", site.store.url, "--config", config, "--since=1h", "--json", user="cy")
        summarised = json.loads(site.cli("assess", "--since=1h", "--json", user="cy").stdout)
    assert [(job["name"], job["user"]) for job in summarised["worst_jobs"]] == [(busy, "ben")]
    assert summarised["unknown_jobs"] == {"no_samples": 1}
    found = json.loads(done.stdout)
    assert (found["source"], found["cluster"], found["sacct"]) == ("jobstats", "lab", True)
    assert [(job["name"], job["user"]) for job in found["worst_jobs"]] == [(idle, "ana"), (busy, "ben")]
    assert [(fate["jobid"], fate["user"]) for fate in found["policies"][0]["jobs"]] == [(idle, "ana")]
    assert found["policies"][0]["cancelled"]["low"] == 1
