"""One fault at a time, begun at the worst moment."""

import time
from contextlib import ExitStack

import pytest

from tests.faults import troubles
from tests.support.prometheus import prometheus
from tests.support.site import CANCEL_AFTER, OVER, SlurmSite
from tests.support.site.base import NOTICE

pytestmark = pytest.mark.cluster

ADMINS = "ops@example.org"


def each(*cases):
    return pytest.mark.parametrize(("trouble", "source"), cases, ids=[trouble.__name__ for trouble, _ in cases])


@each(
    (troubles.prometheus_down, "telemetry"),
    (troubles.prometheus_slow, "telemetry"),
    (troubles.prometheus_nonsense, "telemetry"),
    (troubles.prometheus_stuck, None),
    (troubles.slurmctld_down, "scheduler"),
    (troubles.slurmctld_slow, "scheduler"),
    (troubles.slurmctld_nonsense, "scheduler"),
    (troubles.agent_state_lost, None),
    (troubles.agent_state_damaged, None),
    (troubles.driver_hung, None),
    (troubles.clock_ahead, None),
    (troubles.clock_behind, None),
)
def test_a_warned_job_that_wakes_up_unseen_is_spared(trouble, source):
    with SlurmSite() as site, ExitStack() as fault:
        if trouble.__name__.startswith("prometheus"):
            site.serve_metrics(prometheus)
        busy, idle, waking = site.submit("ben", load=90), site.submit("ana", load=0), site.submit("cy", load=0)
        ((node, gpu),) = site.held(waking)
        with site.start_until_warning(waking, scheduler={"timeout": "5s"}):
            fault.enter_context(trouble(site))
            site.gpus[node].set(gpu, utilization=90)
        if source:
            site.wait_for_failure(source)
        time.sleep(CANCEL_AFTER + 3)
        fault.close()

        site.wait_for(waking, "all_clear")
        site.audit(cancelled=[idle], untouched=[busy])
        assert site.actions(waking) == ["warn", "all_clear"]
        assert [(row["jobid"], row["state"]) for row in site.cli_json("jobs", "--user", "ben")] == [(busy, "RUNNING")]


@each(
    (troubles.mail_down, "mail"),
    (troubles.mail_slow, "mail"),
    (troubles.mail_nonsense, "mail"),
    (troubles.recipient_refused, "mail"),
)
def test_nothing_is_cancelled_until_a_warning_gets_through(trouble, source):
    with SlurmSite() as site:
        busy, idle = site.submit("ben", load=90), site.submit("ana", load=0)
        with trouble(site):
            site.start(email=site.mail.config(timeout="3s"))
            site.wait_for_failure(source)
            site.outwait_deadline()
            assert (site.lab.state(idle), site.actions(idle)) == ("RUNNING", [])
            assert "warn" in site.actions(idle, "failed")
        site.audit(cancelled=[idle], untouched=[busy])


def test_a_notice_outlasts_a_mail_outage_and_a_crash():
    with SlurmSite() as site:
        idle = site.submit("ana", load=0)
        with site.start_until_warning(idle):
            site.mail.misbehave("nonsense")
        site.wait_for(idle, "cancel")
        site.wait_for_failure("mail")
        with troubles.evaluator_killed(site):
            assert not site.mails(idle, NOTICE)
            site.mail.misbehave(None)
        site.audit(cancelled=[idle], most_mails=2)


def test_when_every_job_goes_quiet_at_once_only_the_admins_hear():
    with SlurmSite() as site:
        jobs = [site.submit(user, load=90) for user in ("ana", "ben", "cy") * 2]
        gpus = site.gpus["node1"]
        site.start()
        for job in jobs:
            site.wait_for_verdict(job, status="clear")
        for gpu in range(6):
            gpus.set(gpu, utilization=0)
        for job in jobs:
            site.wait_for_verdict(job, status="breach", obstacle="hold")
        site.until(lambda: site.mail.mails_to(ADMINS), "the admins' mail")
        site.outwait_deadline()
        with troubles.evaluator_killed(site):
            pass
        site.outwait_deadline()
        site.audit(untouched=jobs)

        for job in jobs[1:]:
            site.load(job, 90)
        site.until(lambda: len(site.mail.mails_to(ADMINS)) > 1, "the end of the hold")
        site.audit(cancelled=jobs[:1])
        assert len(site.mail.mails) == 4
        assert [action.kind for action in site.ledger_actions() if not action.jobid] == ["hold", "hold_end"]


@pytest.mark.parametrize("moment", ["after the warning", "just before scancel", "in a reboot"])
def test_a_requeued_job_is_not_cancelled_on_the_warning_of_its_earlier_run(moment):
    with SlurmSite(prolog=moment == "in a reboot") as site:
        job = site.submit("ana", load=0)
        with site.start_until_warning(job):
            if moment == "after the warning":
                site.lab.run("scontrol", "requeue", job)
            elif moment == "just before scancel":
                site.around_scancel("before", f"scontrol requeue {job}")
            else:
                troubles.reboot_node(site, job)
        site.until(lambda: site.lab.state(job) == "PENDING", "the requeue")
        site.lab.start_again(job)
        site.until(lambda: site.explain(job).get("run") == 1, "the second run")

        # A requeue during scancel cannot be told from a job that requeues itself when it is cancelled.
        kind, notice = ("requeue_hold", "held") if moment == "just before scancel" else ("cancel", NOTICE)
        site.until(lambda: site.mails(job, notice), "the notice")
        site.audit(cancelled=[job] if kind == "cancel" else [])
        first_warning, warning, ending = (one for one in site.explain(job)["actions"] if one["outcome"] == "done")
        assert (ending["kind"], first_warning["run_id"] != warning["run_id"] == ending["run_id"]) == (kind, True)
        assert ending["at"] - site.explain(job)["started"] >= OVER + CANCEL_AFTER
        first, second = site.cli_json("report", job)
        assert (first["state"], first["run"], second["run"], len(site.mails(job, notice))) == ("REQUEUED", 0, 1, 1)
