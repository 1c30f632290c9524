"""The whole loop on real Slurm, at sites and with jobs that are not plain."""

import time

import pytest

from tests.faults import troubles
from tests.support.late_store import delayed
from tests.support.prometheus import prometheus, scrape_job
from tests.support.site import CANCEL_AFTER, OVER, RULE, SlurmSite
from tests.support.site.base import WARNING

pytestmark = pytest.mark.cluster


def read_through_a_late_store(site, seconds):
    relay = site.stack.enter_context(delayed(site.agents["node1"].config["listen"], 9100, seconds))
    site.serve_metrics(prometheus, jobs=[scrape_job("late", [relay])])
    site.evaluator.configure(telemetry={"prometheus": {"url": site.store.url}})


def doctor(site):
    return site.cli("doctor", "--config", site.evaluator.file, check=False).stdout


def excluded(site):
    (status,) = site.cli_json("status")
    return {each["reason"]: each["examples"] for each in status["excluded"]}


def flowing(text):
    return " ".join(text.split())


def test_a_store_that_lags_by_more_than_the_window_cancels_nothing_and_the_admins_see_why():
    with SlurmSite() as site:
        read_through_a_late_store(site, 45)
        idle = site.submit("ana", load=0)
        site.start(rules=[RULE | {"over": "20s"}])
        site.wait_for_verdict(idle, exclusion="old_readings")
        time.sleep(20)
        site.outwait_deadline()
        site.audit(untouched=[idle])
        assert excluded(site) == {"old_readings": [idle]}
        assert "0 of 1 allocated GPU (0%)" in site.cli("status").stdout
        assert site.evaluator.metric("evaluator_unenforceable_gpus", reason="old_readings") == 1
        assert "WARN  age of readings: the newest is 4" in doctor(site)


def test_a_store_that_lags_by_more_than_the_notice_spares_an_owner_who_reacts():
    with SlurmSite() as site:
        read_through_a_late_store(site, 7)
        waking, idle = site.submit("cy", load=0), site.submit("ana", load=0)
        with site.start_until_warning(waking, rules=[RULE | {"over": "60s", "cancel_after": "3s"}]):
            site.load(waking, 100)
        site.wait_for(waking, "all_clear")
        site.audit(cancelled=[idle])


@pytest.mark.parametrize("trouble", [troubles.prometheus_down, troubles.evaluator_killed], ids=lambda f: f.__name__)
def test_work_during_an_outage_ends_the_warning(trouble):
    with SlurmSite() as site:
        site.serve_metrics(prometheus)
        job = site.submit("ana", load=0)
        site.start(rules=[RULE | {"cancel_after": "20s"}])
        site.wait_for(job, "warn")
        with trouble(site):
            site.load(job, 80)
            time.sleep(2 * OVER)
            site.load(job, 0)
            time.sleep(OVER)
        site.audit(cancelled=[job], most_mails=4)
        assert site.actions(job) == ["warn", "all_clear", "warn", "cancel"]


def test_gpus_held_through_exclusive_convict_nobody():
    with SlurmSite(nodes=("node1", "node2")) as site:
        cpus_only = site.submit("ana", "--exclusive", "--nodelist=node1", load=0)
        one_gpu = site.submit("ben", "--exclusive", "--nodelist=node2", "--gres=gpu:1", load=0)
        site.gpus["node2"].set(5, utilization=90)
        site.start(rules=[RULE | {"gpus": "any"}])
        site.wait_for_verdict(cpus_only, obstacle="protected")
        site.outwait_deadline()
        site.audit(untouched=[one_gpu])
        (mail,) = site.mails(cpus_only)
        assert WARNING not in mail.subject
        assert "asked for no GPU, but --exclusive" in flowing(mail.text)
        assert excluded(site) == {"exclusive": [cpus_only]}

        site.load(one_gpu, 0)
        site.audit(cancelled=[one_gpu])
        assert "asked for 1 GPU and holds 8 through --exclusive" in flowing(site.mails(one_gpu, WARNING)[0].text)


def test_a_time_in_slurms_format_extends_and_an_unreadable_one_is_named():
    with SlurmSite() as site:
        comments = [f"--comment=jobwarden:idle-ok={text}" for text in ("00:30:00", "30", "1w", "tomorrow")]
        *extended, unread = (site.submit("ana", "--nodelist=node1", "--gres=gpu:1", each, load=0) for each in comments)
        with site.start_until_warning(unread):
            explained = site.cli("explain", unread).stdout
        site.audit(cancelled=[unread])
        for text in (explained, site.mails(unread, WARNING)[0].text):
            assert "`jobwarden:idle-ok=tomorrow`, which cannot be read" in flowing(text)
        for job in extended:
            site.wait_for_verdict(job, status="breach", obstacle="extended")


def test_a_hold_ends_when_new_jobs_work_although_one_still_hangs():
    with SlurmSite() as site:
        hung, *crashing = (site.submit(user, load=90) for user in ("ana", "ben", "cy") * 2)
        site.start()
        for job in (hung, *crashing):
            site.wait_for_verdict(job, status="clear")
        for gpu in range(6):
            site.gpus["node1"].set(gpu, utilization=0)
        site.wait_for_verdict(hung, obstacle="hold")
        site.lab.run("scancel", *crashing)
        for job in crashing:
            del site.owners[job]
        time.sleep(OVER + CANCEL_AFTER)
        assert (site.lab.state(hung), "on hold" in site.cli("status").stdout) == ("RUNNING", True)
        site.audit(untouched=[site.submit(user, load=90) for user in ("ben", "cy")], cancelled=[hung])


def test_doctor_names_a_label_that_replaces_the_agents_cluster():
    """Thanos does this with an external label."""
    with SlurmSite() as site:
        relabelled = {"metric_relabel_configs": [{"target_label": "cluster", "replacement": "campus"}]}
        site.serve_metrics(prometheus, jobs=[scrape_job("all", [site.agents["node1"].config["listen"]]) | relabelled])
        site.start()
        site.until(lambda: site.store.query("jobwarden_agent_info"), "a scrape")
        said = doctor(site)
        assert 'have cluster="campus", not "lab"' in said
        assert "external label" in said
