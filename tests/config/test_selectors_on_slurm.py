"""Selectors pasted from real Slurm's output, and `doctor`'s view of its accounts."""

import sys
from datetime import date

import pytest
import yaml

from jobwarden.config.loader import convert
from jobwarden.model.rule import Rule
from jobwarden.policy.selection import exemption_for
from tests.support.schedulers import adapter
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

RULE = {"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "1h"}


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(accounting=True) as lab:
        yield lab


def test_every_id_that_squeue_and_sacct_print_exempts_its_jobs(lab):
    def exempted(*ids):
        rule = convert(RULE | {"exempt": [{"jobs": ids}]}, Rule, "test")
        return {job.jobid for job in jobs if exemption_for(rule, job, date.today())}

    def steps():
        ids = lab.run("sacct", "--allusers", "--noheader", "--parsable2", "--format=JobID").stdout.split()
        return f"{array}_5.batch" in ids and ids

    array = lab.sbatch("ana", "--hold", "--array=1-5:2%3", "--wrap=sleep 900")
    pending = lab.run("squeue", "--noheader", "--format=%i").stdout.strip()
    lab.run("scontrol", "release", array)
    leader = lab.sbatch("ben", "--wrap=sleep 900", "--ntasks=1", ":", "--ntasks=1")
    tasks, parts = {f"{array}_{task}" for task in (1, 3, 5)}, {f"{leader}+0", f"{leader}+1"}
    for jobid in tasks | parts:
        lab.wait_for(jobid)
    jobs = adapter("slurm", {"PATH": lab.client_path()}).queue().jobs
    assert ("[" in pending, exempted(pending), exempted(leader)) == (True, tasks, parts)
    printed = until(steps, "sacct to list the steps", timeout=120)
    assert [jobid for jobid in printed if not exempted(jobid)] == []
    assert exempted(f"{array}_5.batch") == {f"{array}_5"}


def test_doctor_names_unknown_accounts_and_those_left_out(lab):
    lab.run("sacctmgr", "-i", "add", "account", "physics")
    lab.run("sacctmgr", "-i", "add", "account", "optics", "parent=physics")
    rule = RULE | {"exempt": [{"accounts": ["Physics", "fysics"], "qos": ["normal"]}]}
    (lab.work / "site.yaml").write_text(yaml.safe_dump({"state_dir": str(lab.dir / "state.d"), "rules": [rule]}))
    said = lab.run(sys.executable, "-m", "jobwarden", "doctor", "--config", "site.yaml", check=False).stdout
    assert [line.partition(". Fix")[0] for line in said.splitlines() if "selectors" in line] == [
        "WARN  selectors: fysics in `exempt` of rule idle fits no known accounts",
        "WARN  selectors: `exempt` of rule idle does not cover the sub-accounts optics",
        "ok    selectors: the qos that the rules name are known",
    ]
