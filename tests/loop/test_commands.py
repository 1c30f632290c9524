"""What owners and admins do while the evaluator runs."""

import re
import shlex
import signal
import time

import pytest

from tests.support.prometheus import prometheus
from tests.support.site import CANCEL_AFTER, OVER, RULE, SlurmSite
from tests.support.site.base import ALL_CLEAR, WARNING

pytestmark = pytest.mark.cluster


def test_the_owner_pastes_the_command_from_the_warning_and_gets_time():
    with SlurmSite() as site:
        busy, extended = site.submit("ben", load=90), site.submit("ana", load=0)
        with site.start_until_warning(extended):
            (command,) = re.findall(r"^ +jobwarden (extend .*)$", site.mails(extended, WARNING)[0].text, re.MULTILINE)
            assert site.cli(*shlex.split(command), user="ben", check=False).returncode == 1
            assert f"more for job {extended}" in site.cli(*shlex.split(command), user="ana").stdout
        site.wait_for(extended, "extension")
        site.outwait_deadline()
        site.wait_for_verdict(extended, status="breach", obstacle="extended")
        assert "its owner has asked for time" in site.cli("explain", extended, user="ana").stdout
        assert "idle-gpu: clear" in site.cli("explain", busy, user="ben").stdout

        site.load(extended, 90)
        site.until(lambda: site.mails(extended, ALL_CLEAR), "the all-clear")
        assert site.actions(extended) == ["warn", "extension", "all_clear"]
        site.audit(untouched=[busy])


def test_a_pause_stops_cancelling_and_warning_until_the_resume():
    with SlurmSite() as site:
        warned, later = site.submit("ana", load=0), site.submit("ben", load=90)
        with site.start_until_warning(warned):
            site.cli("pause", "--config", site.evaluator.file, "--reason", "storage work")
        site.load(later, 0)
        for job in (warned, later):
            site.wait_for_verdict(job, status="breach", obstacle="paused")
        site.outwait_deadline()
        site.audit(untouched=[later])
        assert "storage work" in site.cli("explain", warned).stdout

        site.cli("resume", "--config", site.evaluator.file)
        site.audit(cancelled=[warned, later])
        assert [action.kind for action in site.ledger_actions() if not action.jobid] == ["pause", "resume"]


def test_sighup_keeps_the_old_policy_over_a_bad_file_and_takes_a_good_one():
    with SlurmSite() as site:
        idle, exempt = site.submit("ana", load=0), site.submit("ben", load=0)
        site.start(mode="observe")
        site.until(lambda: site.actions(idle, "rehearsed") == ["warn", "cancel"], "a rehearsal")

        site.evaluator.configure(mode="enforce", rules=[RULE | {"exempts": [{"users": ["ben"]}]}])
        site.evaluator.process.send_signal(signal.SIGHUP)
        site.wait_for_failure("config")
        site.outwait_deadline()
        assert "exempts" in site.evaluator.log
        assert (site.explain(idle)["mode"], site.mail.mails) == ("observe", [])
        site.audit()

        site.evaluator.configure(rules=[RULE | {"exempt": [{"users": ["ben"]}]}])
        site.evaluator.process.send_signal(signal.SIGHUP)
        site.audit(cancelled=[idle])
        assert (site.verdict(exempt)["status"], site.mails(exempt)) == ("exempt", [])


def test_replay_gives_the_actions_of_the_live_run():
    with SlurmSite() as site:
        site.serve_metrics(prometheus)
        busy, idle, waking = site.submit("ben", load=90), site.submit("ana", load=0), site.submit("cy", load=0)
        site.around_scancel("before", "sleep 4")  # so that a replay that runs a moment behind still finds the job
        site.start(rules=[RULE | {"cancel_after": "20s"}])
        site.wait_for(waking, "warn")
        time.sleep(3)  # likewise
        site.load(waking, 90)
        site.wait_for(waking, "all_clear")
        site.audit(cancelled=[idle], untouched=[busy])

        for source in ("ledger", "prometheus"):
            fates = site.cli_json("replay", "--config", site.evaluator.file, "--source", source, "--since", "5m")
            assert {fate["jobid"]: fate["action"] for fate in fates} == {idle: "cancel", waking: "warn"}, source
            assert not any(fate["regret"] for fate in fates)


def test_time_spent_suspended_does_not_count():
    with SlurmSite() as site:
        job = site.submit("ana", load=0)
        with site.start_until_warning(job):
            site.lab.run("scontrol", "suspend", job)
        site.wait_for_verdict(job, obstacle="not_running")
        site.outwait_deadline()
        resumed = time.time()
        site.lab.run("scontrol", "resume", job)
        site.audit(cancelled=[job])
        assert site.explain(job)["actions"][-1]["at"] - resumed >= OVER + CANCEL_AFTER - 1
