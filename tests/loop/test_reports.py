"""Finished jobs, from the agent's counters to `jobwarden report`."""

import re
import shlex
import subprocess

import pytest

from tests.support.site import SlurmSite
from tests.support.site.daemon import JOBWARDEN

pytestmark = pytest.mark.cluster


def test_a_job_too_short_to_be_sampled_says_so():
    with SlurmSite() as site:
        job = site.submit("ana", script="true")
        site.lab.wait_for(job, "COMPLETED")
        site.start()
        site.wait_for_report(job, lambda report: report["state"] == "COMPLETED")
        (report,) = site.cli_json("report", job)
        assert (report["cpu_utilization"], report["gpu_utilization"], report["findings"]) == (None, None, [])
        assert "too short" in site.cli("report", job).stdout


def test_a_cancelled_job_keeps_its_gpus_and_its_waste():
    with SlurmSite(slurm_conf=["KillWait=5"]) as site:  # the evaluator sees it linger as COMPLETING
        job = site.submit("ana", load=0, script="trap '' TERM; sleep 3600")
        site.start(diagnosis={"min_runtime": "5s"})
        site.audit(cancelled=[job])
        site.wait_for_report(job, lambda report: report["state"] == "CANCELLED")
        (report,) = site.cli_json("report", job)
        (gpu,) = report["gpus"]
        assert (gpu["node"], gpu["gpu"], gpu["utilization"]) == ("node1", site.gpus["node1"].uuids[0], 0)
        assert report["findings"][0]["id"] == "gpu-unused"
        assert 0 < report["wasted_gpu_hours"] <= report["gpu_hours"]


def test_a_summary_is_not_stored_where_slurm_would_lower_case_it():
    with SlurmSite(accounting=True) as site:
        if site.lab.run("scontrol", "--version").stdout.split()[1] >= "23.02":
            pytest.skip("this Slurm keeps the case of AdminComment")
        first, second = site.submit("ana", load=0), site.submit("ben", load=90)
        site.start(jobstats={"admin_comment": True})
        site.until(lambda: "lower-cases AdminComment" in site.evaluator.log, "the refusal")
        site.load(second, 0)
        site.audit(cancelled=[first, second])
        assert not site.lab.run("sacct", "--allusers", "--noheader", "--format=AdminComment").stdout.strip()
        assert site.cli("report", first, "--js1").stdout.startswith("JS1:")


def test_a_site_that_does_not_schedule_memory_blames_no_job_for_it():
    with SlurmSite(accounting=True, slurm_conf=["SelectTypeParameters=CR_Core", "DefMemPerCPU=0"]) as site:
        shapes = (["-w", "node1", "--gres=gpu:1"], ["-w", "node1", "--mem=0"], ["-w", "node1", "--mem=1G"])
        jobs = [site.lab.sbatch("ana", *shape, "--wrap=sleep 3600") for shape in shapes]
        rule = {"name": "low-memory", "metric": "memory", "below": "10%", "over": "3s"}
        site.start(rules=[rule], diagnosis={"min_runtime": "5s"})
        for job in jobs:
            report = site.wait_for_report(job, lambda report: report["elapsed"] > 10 and report["memory_bytes"])
            assert (report["memory_limit_bytes"], report["nodes"][0]["memory_limit_bytes"]) == (None, None)
            assert not [finding for finding in report["findings"] if "memory" in finding["id"]]
            assert "does not schedule memory" in site.verdict(job)["reason"]
        assert not site.mail.mails

        site.evaluator.kill()
        site.lab.run("scancel", *jobs)
        whole_node = site.lab.sbatch("ana", "-w", "node1", "--exclusive", "--wrap=sleep 3")
        site.lab.wait_for(whole_node, "COMPLETED")
        site.evaluator.start()
        report = site.wait_for_report(whole_node, lambda report: report["memory_bytes"] is not None)
        assert report["memory_limit_bytes"] is None


def test_a_script_reports_on_itself_and_slurm_takes_the_block_suggested_for_it():
    with SlurmSite() as site:
        lab, jobwarden = site.lab, shlex.join(map(str, JOBWARDEN))
        site.start(mode="observe", interval="3s", diagnosis={"min_runtime": "5s"})

        def submit(*options, script):
            return lab.sbatch("ana", "-w", "node1", *options, f"--wrap=trap '{jobwarden} report' EXIT; {script}")

        site.until(lambda: site.evaluator.metric("evaluator_cycles_total"), "a cycle")
        env = f"--export=ALL,JOBWARDEN_SERVER={site.evaluator.config['listen']}"
        job = submit(
            env, "-J", "fit", "-c4", "--gres=gpu:2", "--mem=6G", "-t", "600", "--begin=now+2", script="sleep 25"
        )
        watcher = lab.popen(*JOBWARDEN, "report", job, "--watch", user="ana", stdout=subprocess.PIPE, text=True)
        (_, first), _ = site.held(job)
        site.gpus["node1"].set(first, utilization=90)
        array = submit(env, "--array=3-4", "-o", "%A_%a.out", script="exit 3")
        for task in (f"{array}_3", f"{array}_4"):
            lab.wait_for(task, "FAILED")
            assert re.findall(r"^Job (\S+) ", (lab.work / f"{task}.out").read_text(), re.MULTILINE) == [task]
        states = re.findall(rf"^Job {job} .* (\w+)$", watcher.communicate(timeout=180)[0], re.MULTILINE)
        assert (states[0], states[-1], watcher.returncode) == ("RUNNING", "COMPLETED", 0)

        block = site.cli("suggest", job, user="ana").stdout
        again = lab.run("sbatch", "--parsable", user="ana", input=f"#!/bin/sh\n{block}sleep 600\n").stdout.strip()
        lab.wait_for(again)
        given = lab.run("squeue", "-h", "-j", again, "-o", "%C %m %l %b").stdout.split()
        assert (given[:3], given[3].endswith("gpu:1")) == (["4", "1G", "15:00"], True)


def test_an_ended_job_still_knows_which_gpus_only_exclusive_took():
    with SlurmSite() as site:
        job = site.submit("ana", "-w", "node1", "--exclusive", "--gres=gpu:1")
        site.start(mode="observe")
        site.wait_for_report(job, lambda report: report["unasked_gpus"] == 7)
        site.lab.run("scancel", job)
        assert site.wait_for_report(job, lambda report: report["state"] == "CANCELLED")["unasked_gpus"] == 7
        assert "#SBATCH --gres=gpu:1" in site.cli("suggest", job).stdout.splitlines()
