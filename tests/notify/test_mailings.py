"""Reports and digests, from a real ledger to a real mail server."""

import json
import re
import subprocess
import sys
import time
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from jobwarden.config.notify import DigestsConfig
from jobwarden.evaluator.action_log import ActionLog
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.mail import outbox
from jobwarden.evaluator.mail.outbox import Outbox
from jobwarden.evaluator.mail.weekly import last_digest_time
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.outbox import Queued, enqueue, queued_mail
from jobwarden.ledger.records import EvaluatorStatus
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import State
from jobwarden.model.units import DAY, HOUR
from jobwarden.model.verdict import Status, Verdict
from jobwarden.notify.base import ServerDownError, UnconfirmedError
from jobwarden.notify.notifications import Notifications
from tests.notify.examples import MONDAY, configured, save_run
from tests.support.clock import FakeClock

WEEK = 7 * DAY
DIGESTS = {"wasted_gpu_hours": 15, "admin_summary": True}


@pytest.fixture
def ledger(tmp_path):
    opened = Ledger(tmp_path)
    yield opened
    opened.close()


class Mailings:
    """The outbox of an evaluator that has just started."""

    def __init__(self, config, scheduler, ledger):
        self._clock, self._health = FakeClock(), Health()
        self._outbox = Outbox(ActionLog(ledger, self._clock, self._health))
        self._wiring = Wiring(
            config=config,
            cluster="grace",
            scheduler=SimpleNamespace(kind=scheduler),
            telemetry=None,
            notifier=Notifications(config, "grace"),
            link=lambda record: f"https://h/{record.id}",
        )

    def send_due(self, wall):
        """Returns the errors."""
        errors = []
        self._health.failed = lambda source, error: errors.append(error)
        self._clock.uptime += max(wall - self._clock.wall_time, 0)
        self._clock.wall_time = wall
        self._outbox.send(self._wiring)
        return errors


@pytest.fixture
def start(server, ledger):
    """Each call is a restart of the evaluator."""

    def start(digests=None, scheduler="slurm", **email):
        return Mailings(configured(server, {"digests": digests}, **email), scheduler, ledger)

    return start


def end_job(ledger, user="ana", **more):
    record = save_run(ledger, user, ended=MONDAY, **more)
    with ledger.transaction():
        enqueue(ledger, [Queued("report", MONDAY, user, record.id)])


def recipients(server):
    return [mail.recipients[0].partition("@")[0] for mail in server.mails]


@pytest.mark.parametrize(("scheduler", "jobid"), [("slurm", "77_4"), ("lsf", "7302[4]")])
def test_a_report_survives_a_restart_and_is_sent_once(start, ledger, server, scheduler, jobid):
    end_job(ledger, jobid=jobid)
    assert not server.mails
    for _ in range(2):
        start(scheduler=scheduler).send_due(MONDAY)
    (mail,) = server.mails
    assert mail.subject == f"[grace] Report on job {jobid}: COMPLETED"
    assert mail.text.count("Finding: ") == 1
    assert all("20 of 20 GPU-hours" in part and "https://h/1" in part for part in (mail.text, mail.html))


def test_the_tasks_of_an_array_share_mails(start, ledger, server):
    mailings = start()
    for second in range(60):
        end_job(ledger)
        mailings.send_due(MONDAY + second)
    mailings.send_due(MONDAY + 300)
    assert [mail.subject for mail in server.mails] == [
        "[grace] Report on job 101: COMPLETED",
        "[grace] Reports on 59 jobs",
    ]
    assert "and 9 more jobs" in server.mails[1].text


def test_an_outage_is_waited_out_with_ever_fewer_tries(start, ledger, server):
    mailings, tries = start(), []
    end_job(ledger)
    server.misbehave("nonsense")
    for minute in range(20):
        if [error for error in mailings.send_due(MONDAY + 60 * minute) if isinstance(error, ServerDownError)]:
            tries.append(minute)
    assert tries == [0, 1, 2, 4, 8, 13, 18]
    server.misbehave(None)
    mailings.send_due(MONDAY + HOUR)
    assert recipients(server) == ["ana"]


def test_a_refused_owner_blocks_nobody_and_is_given_up(start, ledger, server):
    mailings = start()
    server.refuse("ana@example.org")
    end_job(ledger, "ana")
    end_job(ledger, "ben")
    for wall, waiting in ((MONDAY, 1), (MONDAY + 4 * DAY, 0)):
        assert "550" in str(mailings.send_due(wall))
        assert (recipients(server), len(queued_mail(ledger))) == (["ben"], waiting)


@pytest.mark.parametrize("how", ["421", "drop", "stall"])
def test_failing_owners_delay_no_other_report_or_digest(start, ledger, server, how):
    failing = [f"user{n}" for n in range(4)]
    server.fail([f"{user}@example.org" for user in failing], how)
    mailings = start(DIGESTS, timeout="2s" if how == "stall" else "1m")
    mailings.send_due(MONDAY - 1)
    for user in [*failing, "zoe"]:
        end_job(ledger, user)
    assert len(mailings.send_due(MONDAY)) == 2 * len(failing)
    assert sorted(recipients(server)) == ["ops", "zoe", "zoe"]
    server.fail([])
    mailings.send_due(MONDAY + 60)
    assert sorted(recipients(server)) == sorted(["ops", *[*failing, "zoe"] * 2])


def test_a_mail_that_may_have_arrived_is_not_repeated(start, ledger, server):
    end_job(ledger)
    server.misbehave("unconfirmed")
    assert [type(error) for error in start().send_due(MONDAY)] == [UnconfirmedError]
    start().send_due(MONDAY + HOUR)
    assert recipients(server) == ["ana"]


def test_a_call_stops_when_its_time_is_spent(start, ledger, server, monkeypatch):
    mailings, mail_reports = start(), Notifications.mail_reports

    def slowly(*arguments):
        mailings._clock.uptime += outbox.TIME_A_CYCLE + 1
        mail_reports(*arguments)

    monkeypatch.setattr(Notifications, "mail_reports", slowly)
    for user in ("ana", "ben"):
        end_job(ledger, user)
    for expected in (["ana"], ["ana", "ben"]):
        mailings.send_due(MONDAY)
        assert recipients(server) == expected


def test_digests_are_off_until_configured(start, ledger, server):
    save_run(ledger, "ana", ended=MONDAY - DAY)
    for wall in (MONDAY - 1, MONDAY, MONDAY + WEEK):
        start().send_due(wall)
    assert not server.mails


def test_neither_a_restart_nor_a_clock_step_repeats_or_blocks_a_week(start, server):
    steps = [(-1, 0), (0, 1), (60, 1), (-1, 1), (-9 * WEEK, 1), (-WEEK, 1), (0, 1)]
    steps += [(52 * WEEK, 2), (DAY, 2), (WEEK, 3)]
    for offset, total in steps:
        start(DIGESTS).send_due(MONDAY + offset)
        assert len(server.mails) == total, offset
    start(DIGESTS | {"day": "tuesday"}).send_due(MONDAY + WEEK + DAY)
    assert len(server.mails) == 3


def test_the_hour_is_local_across_a_change_of_daylight_time():
    zone, digests = ZoneInfo("America/New_York"), DigestsConfig(admin_summary=True)
    before, after = (datetime(2027, 3, day, 8, tzinfo=zone).timestamp() for day in (8, 15))
    assert [last_digest_time(wall, digests, zone) for wall in (after - 1, after)] == [before, after]


def send_week(start, digests=DIGESTS):
    start(digests).send_due(MONDAY - 1)
    start(digests).send_due(MONDAY)


def test_a_digest_goes_to_owners_over_the_threshold(start, ledger, server):
    save_run(ledger, "ana", ended=MONDAY - DAY, hours=5)
    save_run(ledger, "ana", ended=MONDAY - DAY, hours=10, name="<b>\nbig")
    save_run(ledger, "ana", ended=MONDAY - 8 * DAY, hours=100)
    save_run(ledger, "ben", ended=MONDAY - DAY, busy=0.9)
    save_run(ledger, "cho", ended=MONDAY - DAY, hours=100, busy=None)
    send_week(start)
    assert recipients(server) == ["ana", "ops"]
    mail = server.mails[0]
    assert mail.subject == "[grace] Your week: 30 GPU-hours went unused"
    assert re.findall(r"- Job (\d+) \((.*?)\): (\d+)", mail.text) == [("102", "<b> big", "20"), ("101", "train", "10")]
    assert "Seen in 2 of the 2 jobs" in mail.text
    assert "<b>" not in mail.html


def test_cpu_waste_has_its_own_threshold(start, ledger, server):
    save_run(ledger, "ana", ended=MONDAY - DAY, busy=0.99)
    save_run(ledger, "ben", ended=MONDAY - DAY, hours=9)
    send_week(start, {"wasted_cpu_hours": 30})
    assert recipients(server) == ["ana"]
    assert "30 CPU-hours" in server.mails[0].subject


def test_the_summary_counts_the_part_of_each_run_inside_the_week(start, ledger, server):
    exempt = Verdict(rule="idle-gpu", status=Status.EXEMPT, reason="the job is exempt: thesis")
    cancelled = save_run(ledger, "ana", ended=MONDAY - DAY, time_limit=24 * HOUR, state=State.CANCELLED)
    spared = save_run(ledger, "ben", ended=MONDAY - 7 * DAY + 5 * HOUR, busy=0.5, time_limit=99 * HOUR)
    save_run(ledger, "cho", ended=MONDAY + 5 * HOUR, busy=1, state=State.RUNNING, verdicts=[exempt])
    save_run(ledger, "dev", ended=MONDAY - DAY, busy=None)
    with ledger.transaction():
        for record, kind, outcome in (
            (cancelled, Kind.WARN, Outcome.DONE),
            (cancelled, Kind.CANCEL, Outcome.DONE),
            (spared, Kind.CANCEL, Outcome.REHEARSED),
            (spared, Kind.EXTENSION, Outcome.DONE),
        ):
            ledger.save_action(Action(at=MONDAY - DAY, kind=kind, outcome=outcome, run_id=record.id), 0)
    send_week(start)
    text = server.mails_to("ops@example.org")[0].text
    assert re.findall(r"(?m)^\w+: +(.*)", text) == ["60", "15", "25", "up to 28"]
    for fact in (
        "warned 1 and ended 1",
        "# Top wasters\n\n- ana: 20 of 20 GPU-hours",
        "- ben: 1 extension",
        "- cho: 1 job under idle-gpu (the job is exempt: thesis)",
    ):
        assert fact in text


def test_a_week_that_nobody_measured_is_unknown(start, ledger, server):
    save_run(ledger, "ana", ended=MONDAY - DAY, busy=None)
    send_week(start)
    assert re.findall(r"(?m)^\w+: +(.*)", server.mails[0].text) == ["20", "unknown", "unknown", "0"]


def test_the_preview_sends_and_changes_nothing(ledger, server, tmp_path):
    for user, busy in (("ana", 0), ("ben", 0.9)):
        save_run(ledger, user, ended=time.time() - DAY, busy=busy)
    with ledger.transaction():
        ledger.set_mark("status", EvaluatorStatus("grace", "slurm", "warn", 60, 0))
    path = tmp_path / "evaluator.yaml"
    path.write_text(json.dumps({"state_dir": str(tmp_path), "email": server.config(), "digests": DIGESTS}))
    before = list(ledger.db.iterdump())

    def preview(*more):
        command = [sys.executable, "-m", "jobwarden", "digest", "--config", path, *more]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return re.findall(r"(?m)^To: (.*)", done.stdout), done.stderr

    assert preview() == (["the admins", "ana"], "")
    assert preview("--user", "ben") == (["ben"], "")
    assert preview("--user", "cho") == ([], "jobwarden: cho ran no job in the last seven days\n")
    assert (server.mails, list(ledger.db.iterdump())) == ([], before)
