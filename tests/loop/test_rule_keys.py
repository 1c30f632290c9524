"""Selectors, reminders, idle CPUs and the other keys of a rule, on real Slurm and on LSF's stand-in."""

import shlex
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from jobwarden.config.loader import read_mapping
from jobwarden.model.units import GIB
from tests.support.site import OVER, RULE, LsfSite, SlurmSite
from tests.support.site.base import WARNING

pytestmark = pytest.mark.cluster

NOTEBOOK = "sys/dashboard/sys/jupyter"
SLEEPS = ["sleep", "3600"]
WORKS = "while True: pass"  # on a busy machine it is starved, which spares it too
# The parent of a child that hangs before its exec is in state D, like a reader of a dead file system.
WAITS = """
import os
os.mkfifo("never")
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "never", os.O_RDONLY, 0)])
"""
# 200 kB a second, over a connection of its own.
COPIES = """
import os, pwd, socket, time
if os.getuid() == 0:  # LSF's stand-in does not run a job as its owner
    os.setuid(pwd.getpwnam("daemon").pw_uid)
server = socket.create_server(("127.0.0.1", 0))
sender, receiver = socket.create_connection(server.getsockname()), server.accept()[0]
while True:
    sender.sendall(bytes(20000))
    receiver.recv(65536)
    time.sleep(0.1)
"""


@pytest.fixture(params=["slurm", "lsf"])
def site(request):
    with SlurmSite() if request.param == "slurm" else LsfSite(1) as site:
        site.free_gpus = list(range(8))
        yield site


def submit(site, *loads, name="train", hours=4, runs=SLEEPS, comment="none"):
    """A job on the first node with one GPU for each load."""
    node = next(iter(site.gpus))
    if isinstance(site, SlurmSite):
        options = [f"--job-name={name}", f"--time={60 * hours}", "--account=physics", f"--comment={comment}"]
        options += [f"--gres=gpu:{len(loads)}"] * bool(loads)
        job = site.submit("ana", f"--nodelist={node}", *options, script=shlex.join(runs))
        site.lab.wait_for(job)
        site.owners[job], gpus = "ana", [number for _, number in site.held(job)] if loads else []
    else:  # the agent must be able to look up the owner, and every Linux has this account
        gpus = [site.free_gpus.pop() for _ in loads]
        fields = {
            "JOB_NAME": name,
            "RUNTIMELIMIT": f"{60 * hours}.0",
            "PROJ_NAME": "physics",
            "JOB_DESCRIPTION": comment,
        }
        job = site.lab.submit("daemon", gpus={node: gpus} if gpus else None, run={node: runs}, **fields)
        site.owners[job] = "daemon"
    for number, load in zip(gpus, loads, strict=True):
        site.gpus[node].set(number, **load if isinstance(load, dict) else {"utilization": load})
    return job


def submit_interactive(site):
    """With one idle GPU, for 4 hours."""
    if isinstance(site, LsfSite):
        return site.submit("noor", {"gpu02": [0]}, load=0, INTERACTIVE="Y", RUNTIMELIMIT="240.0")
    site.lab.popen(
        "srun", "--quiet", "--input=none", "--nodelist=node1", "--gres=gpu:1", "--time=240", *SLEEPS, user="ben"
    )
    job = site.until(lambda: site.lab.run("squeue", "--noheader", "--user=ben", "--format=%i").stdout.strip(), "srun")
    return site.follow(job, "ben", 0)


def words(mail):
    return " ".join(mail.text.split())


def test_princetons_rule_reminds_and_cancels_for_one_unused_gpu_and_spares_short_sessions(site):
    (rule,) = read_mapping(Path(__file__).parents[2] / "configs/princeton.yaml")["rules"]
    # `never_used` tolerates `below` of one window unobserved, and a job's first seconds are.
    rule |= {"below": "40%", "over": "20s", "cancel_after": "8s", "remind_before": "4s"}
    site.start(rules=[rule], email=site.mail.config(timeout="1m", copy_cancellations=True))
    site.until(lambda: all(agent.get("/metrics") for agent in site.agents.values()), "the agents")
    spared = [submit(site, 0, name=NOTEBOOK), submit_interactive(site), submit(site, 90)]
    half_used, long_session = submit(site, 90, 0), submit(site, 0, name=NOTEBOOK, hours=9)

    site.audit(cancelled=[half_used, long_session], untouched=spared, below=1)
    assert [site.verdict(job)["status"] for job in spared] == ["exempt", "exempt", "clear"]
    _, reminded, cancelled = site.explain(half_used)["actions"]
    assert cancelled["at"] - reminded["at"] >= 4
    assert len(cancelled["verdict"]["accused"]) == 1
    warning, reminder = site.mails(half_used, WARNING)
    assert ["This is a reminder" in words(mail) for mail in (warning, reminder)] == [False, True]
    assert "Account: physics Partition: gpu" in words(warning)
    site.until(
        lambda: any(
            f"Job {half_used} (train) was cancelled" in words(mail) for mail in site.mail.mails_to("ops@example.org")
        ),
        "the admins' copy",
    )


def test_each_selector_picks_its_jobs(site):
    small, wide, cpus = submit(site, 90, name="Sweep 7", hours=1), submit(site, 90, 90), submit(site, hours=2)
    picks = [
        ({"names": ["Sweep ?"]}, {small}),
        ({"names": ["sweep*"]}, set()),
        ({"gpu_models": ["a100"]}, {small, wide}),
        ({"gpu_models": ["A10"]}, set()),
        ({"min_gpus": 2}, {wide}),
        ({"min_gpus": 1, "max_gpus": 1}, {small}),
        ({"max_gpus": 0}, {cpus}),
        ({"max_time_limit": "2h"}, {small, cpus}),
        ({"accounts": ["phys*"], "partitions": ["g?u"], "nodes": ["*1"]}, {small, wide, cpus}),
    ]
    rule = {"metric": "cpu_utilization", "below": "10%", "over": f"{OVER}s"}
    site.start(mode="observe", rules=[rule | {"name": str(n), "match": match} for n, (match, _) in enumerate(picks)])

    def statuses(job):
        found = [verdict["status"] for verdict in site.explain(job).get("verdicts", ())]
        return "unknown" not in found and found

    judged = {job: site.until(lambda job=job: statuses(job), f"the verdicts of {job}") for job in (small, wide, cpus)}
    for number, (match, picked) in enumerate(picks):
        assert {job for job in judged if judged[job][number] == "breach"} == picked, match


def test_idle_cpus_cancel_only_a_job_that_holds_no_gpu_and_waits_for_nothing(site):
    rule = RULE | {"metric": "cpu_utilization", "below": "3%"}
    waiting, working = (submit(site, runs=[sys.executable, "-Sc", program]) for program in (WAITS, WORKS))
    with_gpu, idle = submit(site, 0), submit(site)
    site.start(rules=[rule])
    site.wait_for(with_gpu, "warn")
    site.wait_for(idle, "cancel")
    site.outwait_deadline()

    site.audit(cancelled=[idle], untouched=[working, waiting])
    assert "waited for I/O" in site.verdict(waiting)["reason"]
    assert (site.verdict(with_gpu)["obstacle"], site.verdict(with_gpu)["deadline"]) == ("protected", None)
    assert site.mails(idle)[-1].subject.endswith("cancelled: idle CPUs")


def test_a_slow_copy_over_a_socket_is_not_cancelled_for_idle_cpus(site):
    copying = submit(site, runs=[sys.executable, "-Sc", COPIES])
    site.start(rules=[RULE | {"metric": "cpu_utilization", "below": "3%"}])
    site.until(lambda: "moved data" in str(site.explain(copying).get("verdicts")), "the transfer to be seen")
    site.outwait_deadline()

    site.audit(untouched=[copying])


def test_a_full_gpu_the_day_of_the_week_and_a_short_time_to_save(site):
    later = datetime.now() + timedelta(days=2)
    rule = RULE | {"unless_gpu_memory_above": "50%", "max_signal_wait": "2s"}
    rules = [
        rule | {"name": "later", "match": {"names": ["later"]}, "cancel_hours": f"{later:%a} 09:30-10:00"},
        rule | {"name": "now", "match": {"names": ["train"]}, "cancel_hours": "Mon-Sun"},
    ]
    server, put_off = submit(site, {"memory": 60 * GIB}), submit(site, 0, name="later")
    greedy = submit(site, {"memory": 20 * GIB}, comment="jobwarden:signal=B:URG@9999")
    site.start(rules=rules, notify_jobs=False)
    site.wait_for(greedy, "cancel")
    site.wait_for_verdict(put_off, obstacle="hours")

    assert site.actions(greedy) == ["warn", "signal", "cancel"]
    assert "2s to save" in site.explain(greedy)["actions"][1]["detail"]
    assert f"{later:%a %d %b %Y} 09:30:00" in words(site.mails(put_off)[0])
    assert (site.actions(put_off), site.actions(server)) == (["warn"], [])
    assert "of its memory in use" in site.explain(server)["verdicts"][1]["reason"]
    if isinstance(site, LsfSite):
        assert site.lab.calls("bpost") == []
    else:
        assert (site.lab.work / f"slurm-{put_off}.out").read_text() == ""


def test_a_memory_rule_leaves_out_the_default_amount_on_slurm_and_is_refused_on_lsf(site):
    rule = {"name": "memory", "metric": "memory", "below": "50%", "over": f"{OVER}s", "unless_default_memory": True}
    site.evaluator.configure(rules=[rule])
    if isinstance(site, LsfSite):
        refused = site.cli("check", "--config", str(site.evaluator.file), check=False)
        assert (refused.returncode, "would spare no job" in refused.stderr) == (2, True)
        return
    requests = ["--cpus-per-task=1"], ["--mem=256M"], ["--mem-per-cpu=256M"], ["--gres=gpu:1", "--mem-per-gpu=256M"]
    default, *asked = (site.lab.sbatch("ana", "--nodelist=node1", *each, "--wrap=sleep 3600") for each in requests)
    site.start()
    for job in asked:
        site.wait_for(job, "warn")
    assert (site.verdict(default)["status"], site.actions(default)) == ("unmatched", [])
