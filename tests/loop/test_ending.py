"""Protections, signals and `requeue_hold`, on real Slurm and on LSF's stand-in."""

import pytest

from tests.support.needs import need_program
from tests.support.site import RULE, LsfSite, SlurmSite
from tests.support.site.base import ALL_CLEAR

pytestmark = pytest.mark.cluster

ONE_GPU = "--nodelist=node1", "--gres=gpu:1"
HOLDING = RULE | {"action": "requeue_hold"}
WAITS = "while :; do sleep 0.2; done"


def admin(site, *arguments):
    return site.cli(*arguments, "--config", str(site.evaluator.file)).stdout


def squeue(site, job, columns):
    return site.lab.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--format={columns}").stdout.strip()


def test_jobs_that_trap_their_signal_have_saved_before_they_are_cancelled():
    with SlurmSite() as site:
        work = site.lab.work

        def submit(name, token, launcher=""):
            (work / f"{name}.sh").write_text(f"trap 'sleep 2; touch {work}/{name}' USR1\n{WAITS}\n")
            options = f"--comment={token}", f"--output={work}/{name}.out"
            return site.submit("ana", *ONE_GPU, *options, load=0, script=f"{launcher} {work}/{name}.sh")

        script = submit("script", "jobwarden:signal=B:USR1@8", ".")
        step = submit("step", "jobwarden:signal=SIGUSR1@8", "srun sh")
        silent, misspelt = submit("silent", "none", "."), submit("misspelt", "jobwarden:signal=USR9", ".")
        site.start()
        for job in (script, step, silent, misspelt):
            site.wait_for(job, "cancel")

        assert [site.actions(job) for job in (script, step)] == 2 * [["warn", "signal", "cancel"]]
        saved = [name for name in ("script", "step", "silent", "misspelt") if (work / name).exists()]
        assert saved == ["script", "step"]
        _, signalled, cancelled = site.explain(script)["actions"]
        assert cancelled["at"] - signalled["at"] >= 8
        assert "signal USR1, and 8s to save" in " ".join(site.mails(script)[0].text.split())
        assert "jobwarden:signal=USR9" in site.mails(misspelt)[0].text
        output = (work / "silent.out").read_text()
        assert f"job {silent} may be cancelled from" in output
        assert f"job {silent} is due to be cancelled now. The site's rule applies when" in output


def test_requeue_hold_keeps_the_job_for_its_owner_and_cancels_what_cannot_be_requeued():
    with SlurmSite() as site:
        array = site.submit("ana", *ONE_GPU, "--array=1-2")
        busy, idle = site.follow(f"{array}_1", "ana", 90), site.follow(f"{array}_2", "ana", 0)
        fixed = site.submit("ben", *ONE_GPU, "--no-requeue", load=0)
        site.start(rules=[HOLDING])
        site.wait_for(idle, "requeue_hold")
        site.wait_for(fixed, "cancel")

        (mail,) = site.until(lambda: site.mails(idle, "held"), "the notice")
        assert f"scontrol release {idle}" in mail.text
        assert "requeued and held it" in site.cli("explain", idle).stdout
        site.until(lambda: squeue(site, idle, "%T %Q") == "PENDING 0", "the hold")
        assert (squeue(site, busy, "%T"), squeue(site, fixed, "%T")) == ("RUNNING", "CANCELLED")
        site.lab.run("scontrol", "release", idle, user="ana")
        assert squeue(site, idle, "%Q") != "0"


def test_a_task_that_cannot_be_requeued_is_cancelled_alone():
    with SlurmSite() as site:
        array = site.submit("ana", *ONE_GPU, "--array=1-2", "--no-requeue")
        busy, idle = site.follow(f"{array}_1", "ana", 90), site.follow(f"{array}_2", "ana", 0)
        site.start(rules=[HOLDING])
        site.wait_for(idle, "cancel")
        assert squeue(site, busy, "%T") == "RUNNING"


def test_the_owner_hears_of_a_hold_although_scontrol_reported_a_failure():
    with SlurmSite() as site:
        job = site.submit("ana", load=0)
        site.before_scontrol("requeuehold", f'{{ {need_program("scontrol")} "$@"; exit 1; }}')
        site.start(rules=[HOLDING])
        site.until(lambda: site.mails(job, "held"), "the notice")
        site.until(lambda: squeue(site, job, "%T %Q") == "PENDING 0", "the hold")


def test_requeue_hold_does_not_revive_a_job_that_its_owner_has_just_cancelled():
    with SlurmSite() as site:
        job = site.submit("ana", load=0)
        site.before_scontrol("requeuehold", f"scancel {job}")
        site.start(rules=[HOLDING])
        site.until(lambda: site.actions(job, "failed") == ["requeue_hold"], "the outcome")
        assert squeue(site, job, "%T") == "CANCELLED"


@pytest.mark.parametrize(("signal", "comment"), [("USR1", "jobwarden:signal=B:USR1@20"), ("TERM", "none")])
def test_a_job_that_requeues_itself_does_not_go_round_for_ever(signal, comment):
    with SlurmSite(slurm_conf=["AuthInfo=cred_expire=10"]) as site:
        script = f"trap 'scontrol requeue $SLURM_JOB_ID' {signal}; {WAITS}"
        job = site.submit("ana", *ONE_GPU, f"--comment={comment}", load=0, script=script)
        site.start()
        site.until(lambda: site.explain(job).get("run") == 1, "the second run")
        site.wait_for(job, "requeue_hold")
        site.until(lambda: squeue(site, job, "%T %Q") == "PENDING 0", "the hold")
        assert "gets no signal" in " ".join(site.mails(job, "may be cancelled")[-1].text.split())


@pytest.mark.parametrize("scheduler", ["slurm", "lsf"])
def test_an_admin_protects_a_warned_job_and_lifts_that(scheduler):
    with SlurmSite() if scheduler == "slurm" else LsfSite(1) as site:
        job = site.submit("ana", load=0) if scheduler == "slurm" else site.submit("mira", {"gpu01": [0]}, load=0)
        with site.start_until_warning(job):
            assert f"1 running job: {job}" in admin(site, "protect", job, "--for=1h", "--reason=a demo at noon")
        (mail,) = site.until(lambda: site.mails(job, ALL_CLEAR), "the news")
        assert "a demo at noon" in " ".join(mail.text.split())
        site.outwait_deadline()
        assert not site.was_cancelled(job)
        admin(site, "protect", job, "--lift")
        site.wait_for(job, "cancel")
        kinds = [action.kind for action in site.ledger_actions()]
        assert kinds == ["warn", "protect", "all_clear", "lift", "warn", "cancel"]


def test_lsf_signals_posts_and_requeues_one_element():
    with LsfSite(1) as site:
        asking = site.submit("mira", {"gpu01": [0]}, load=0, jobid="7302[4]", JOB_DESCRIPTION="jobwarden:signal=URG@2")
        busy = site.submit("mira", {"gpu01": [1]}, load=90, jobid="7302[5]")
        session = site.submit("noor", {"gpu02": [0]}, load=0, INTERACTIVE="Y")
        site.start(rules=[HOLDING])
        site.wait_for(asking, "requeue_hold")
        site.wait_for(session, "cancel")
        assert [call for call in site.lab.calls("bkill") if call[0] == "-s"] == [["-s", "URG", asking]]
        assert site.lab.calls("brequeue") == [["-H", asking]]
        assert (site.lab.state(asking), site.lab.state(busy)) == ("PSUSP", "RUN")
        assert {call[-1] for call in site.lab.calls("bpost")} == {asking, session}
        assert f"bresume '{asking}'" in site.until(lambda: site.mails(asking, "held"), "the notice")[0].text


def test_two_evaluators_that_act_learn_of_each_other_but_not_of_one_that_observes():
    with SlurmSite() as site:
        job = site.submit("ana", load=90)
        other = site.with_another_evaluator()
        other.evaluator.configure(mode="observe")
        site.start()
        other.evaluator.start()
        other.wait_for_verdict(job, status="clear")
        assert site.evaluator.metric("evaluator_source_up", source="sole_evaluator") == 1
        other.evaluator.kill()
        other.evaluator.configure(mode="enforce")
        other.evaluator.start()
        for each in (site, other):
            each.wait_for_failure("sole_evaluator")
        site.until(lambda: "Another evaluator also acts" in site.cli("status").stdout, "the status to say so")
        assert "also acts on this cluster" in site.evaluator.log
