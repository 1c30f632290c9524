"""Slices, shared GPUs, GPUs that only look busy and heterogeneous jobs, on real Slurm."""

import re

import pytest

from tests.support.site import RULE, SlurmSite
from tests.support.site.slurm import GRES, GRES_CONF
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

SHARD = "--nodelist=node1", "--gres=shard:1"


def test_each_slice_gets_its_own_verdict_and_one_of_an_a100_gets_none():
    with SlurmSite() as site:
        gpus = site.gpus["node1"]
        gpus.set(0, model="NVIDIA H100 80GB HBM3", gpm=True)
        slices = [*gpus.partition(0, ["3g.40gb", "3g.40gb"]), *gpus.partition(1, ["3g.40gb"])]
        site.agents["node1"].configure(gpu_numbering=[*slices, *gpus.uuids[2:7]])
        busy, idle, blind, whole = jobs = [site.submit("ana", load=0) for _ in range(4)]
        assert [site.held(job) for job in jobs] == [[("node1", number)] for number in range(4)]
        gpus.set(slices[0], utilization=90)
        site.start()

        site.audit(cancelled=[idle, whole], untouched=[busy, blind])
        assert site.explain(idle)["actions"][-1]["verdict"]["accused"] == [slices[1]]
        assert site.wait_for_verdict(busy, status="clear")["use"] == pytest.approx(0.9, abs=0.03)
        assert site.verdict(blind)["status"] == "unknown"
        (gpu,) = site.cli_json("report", blind)[0]["gpus"]
        assert (gpu["gpu"], gpu["utilization"]) == (slices[2], None)


@pytest.mark.parametrize("trusted", [[], ["mig"]])
def test_a_slice_with_a_process_that_reads_zero_is_cancelled_only_on_trusted_hardware(trusted):
    with SlurmSite() as site:
        gpus = site.gpus["node1"]
        gpus.set(0, model="NVIDIA H100 80GB HBM3", gpm=True)
        slices = gpus.partition(0, ["3g.40gb", "3g.40gb"])
        site.agents["node1"].configure(gpu_numbering=[*slices, *gpus.uuids[1:7]])
        occupied, vacant = site.submit("ana", load=0, script="echo $$ >pid; sleep 3600"), site.submit("ben", load=0)
        pid = until(lambda: site.lab.run("cat", "pid", check=False).stdout, "the job's process")
        gpus.set(slices[0], pids={int(pid): 8 << 30})
        site.start(trusted_hardware=trusted)
        if trusted:
            site.audit(cancelled=[occupied, vacant])
            return
        site.audit(cancelled=[vacant], untouched=[occupied])
        (status,) = site.cli_json("status")
        assert [(each["reason"], each["examples"]) for each in status["excluded"]] == [("untrusted_mig", [occupied])]


def test_a_shared_gpu_convicts_only_when_all_of_it_is_idle_and_counts_once():
    with SlurmSite(gres=f"{GRES},shard:16", gres_conf=f"{GRES_CONF}\nName=shard Count=16") as site:
        site.submit("cy", "--nodelist=node1", "--gres=gpu:7")  # leaves one GPU for the shards
        jobs = [site.lab.sbatch(user, *SHARD, "--wrap=sleep 3600") for user in ("ana", "ben")]
        for job, user in zip(jobs, ("ana", "ben"), strict=True):
            site.lab.wait_for(job)
            site.owners[job] = user
        site.gpus["node1"].set(7, utilization=90)
        site.start()
        for job in jobs:
            site.wait_for_verdict(job, status="clear")
        site.outwait_deadline()
        site.audit(untouched=jobs)

        site.gpus["node1"].set(7, utilization=0)
        site.audit(cancelled=jobs)
        for report in site.cli_json("report", *jobs):
            assert [gpu["shared"] for gpu in report["gpus"]] == [True]
            assert report["gpu_hours"] == pytest.approx(report["elapsed"] / 3600 / 2)
        rows = [row for row in site.cli_json("jobs", "--all") if row["jobid"] in jobs]
        assert sum(row["gpu_hours"] for row in rows) == pytest.approx(sum(row["elapsed"] for row in rows) / 3600 / 2)


def test_a_job_at_full_use_and_low_power_is_warned_and_its_working_neighbour_is_not():
    rule = {"name": "low-power", "metric": "gpu_power", "below": "250W", "over": "15s"}
    sm_rule = rule | {"name": "few-sms", "metric": "gpu_sm_activity", "below": "10%", "mode": "observe"}
    with SlurmSite() as site:
        hung, working = site.submit("ana", load=100), site.submit("ben", load=100)
        site.load(hung, 100, power=110, power_limit=700, gpm=True, profile={"sm": 1.5}, memory_activity=0)
        site.load(working, 100, power=570, power_limit=700, gpm=True, profile={"sm": 0})  # a false zero
        site.start(rules=[rule, sm_rule, RULE])
        (mail,) = site.until(lambda: site.mails(hung), "the warning")
        assert re.search(r"GPU power: +1[01]\d W of 700 W", mail.text)
        assert "draws under 250 W" in " ".join(mail.text.split())

        def statuses(job):
            return [verdict["status"] for verdict in site.explain(job)["verdicts"]]

        site.until(lambda: statuses(hung) == ["breach", "breach", "clear"], "the hung job's verdicts")
        site.until(lambda: statuses(working) == ["clear", "unknown", "clear"], "the working job's verdicts")
        site.until(lambda: "few-sms cannot be enforced on 1 job" in site.cli("status").stdout, "a note in status")
        site.audit(untouched=[working])


def test_a_heterogeneous_job_is_warned_and_never_cancelled():
    with SlurmSite() as site:
        part = "--nodelist=node1", "--gres=gpu:1", "--mem=100M"
        leader = site.submit("ana", *part, ":", "--nodelist=node2", "--mem=100M")
        idle_part, plain = site.follow(f"{leader}+0", "ana", 0), site.submit("ben", load=0)
        site.start()
        site.wait_for(idle_part, "warn")
        site.outwait_deadline()
        site.wait_for_verdict(idle_part, status="breach", obstacle="protected")
        site.audit(cancelled=[plain])
        (mail,) = site.mails(idle_part)
        assert "may be cancelled" not in mail.subject
        assert site.lab.state(f"{leader}+1") == "RUNNING"


def test_a_job_at_work_on_a_gpu_that_it_was_not_given_is_not_judged_by_its_own():
    with SlurmSite() as site:
        stray, idle = site.submit("ana", load=0, script="echo $$ >pid; sleep 3600"), site.submit("ben", load=0)
        pid = until(lambda: site.lab.run("cat", "pid", check=False).stdout, "the job's process")
        site.gpus["node1"].set(7, utilization=90, pids=[int(pid)])
        site.start()
        site.audit(cancelled=[idle], untouched=[stray])
        assert "outside its allocation" in site.verdict(stray)["reason"]


def test_a_job_that_only_decodes_jpeg_or_computes_optical_flow_is_at_work():
    with SlurmSite() as site:
        jpeg, flow, idle = (site.submit("ana", load=2) for _ in range(3))
        site.load(jpeg, 2, jpeg=95)
        site.load(flow, 2, optical_flow=95)
        site.start()
        site.audit(cancelled=[idle], untouched=[jpeg, flow])
        for job in (jpeg, flow):
            assert site.wait_for_verdict(job, status="clear")["use"] == pytest.approx(0.95, abs=0.03)


def test_work_in_no_job_spares_the_idle_jobs_of_its_node_also_after_it_has_ended():
    with SlurmSite(nodes=("node1", "node2")) as site:
        docker, elsewhere = site.submit("ana", load=0), site.submit("ben", "--nodelist=node2", "--gres=gpu:1", load=0)
        pid = int(site.lab.run("sh", "-c", "sleep 3600 >/dev/null 2>&1 & echo $!").stdout)  # root's, and in no job
        outside = {pid: 8 << 30}
        site.gpus["node1"].set(7, utilization=90, pids=outside)
        site.gpus["node2"].set(7, utilization=0, pids=outside)
        site.start()
        site.audit(cancelled=[elsewhere], untouched=[docker])
        agent = site.agents["node1"]
        logged = f"{site.gpus['node1'].uuids[7]} works outside every job, for process {pid} (uid 0)"
        assert agent.log.count(logged) == 1
        assert "unowned_work: 1 GPU of 1 job" in site.cli("status").stdout

        site.gpus["node1"].set(7, utilization=0, pids={})
        agent.kill()
        agent.start()
        for _ in range(2):
            site.outwait_deadline()
        site.audit(cancelled=[elsewhere], untouched=[docker])
        assert site.verdict(docker)["status"] == "unknown"
        assert agent.metric("node_unowned_busy_gpus") == 1
