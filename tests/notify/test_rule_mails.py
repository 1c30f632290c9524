"""Reminders, copies for the admins, and `check --preview`: the real cycle and a real mail server."""

import re

import pytest
import yaml
from click.testing import CliRunner

from jobwarden.cli.check import command as check
from jobwarden.model.errors import UsageError
from tests.notify.examples import configured
from tests.notify.test_failing_recipients import RULE, MailingWorld
from tests.notify.test_wording import OVERRIDE


@pytest.fixture
def start(server, tmp_path):
    worlds = []

    def start(*rules, **email):
        worlds.append(MailingWorld(tmp_path, *rules, email=server.config(timeout="1m", **email)))
        return worlds[-1]

    yield start
    for world in worlds:
        world.ledger.close()


def words(mail):
    return " ".join(mail.text.split())


def test_an_idle_notebook_hears_of_cpus_and_of_its_account(start, server):
    world = start(RULE | {"metric": "cpu_utilization", "remind_before": "3m"})
    world.submit(account="physics", partition="short").cpu_load = 0
    world.run("25m")
    warning, reminder, notice = server.mails
    assert reminder.subject == warning.subject.replace("] Job", "] Reminder: Job")
    assert "This is a reminder: it is still leaving CPUs idle" in words(reminder)
    for mail in (warning, reminder, notice):
        assert mail.subject.endswith(": idle CPUs")
        assert "GPU" not in mail.text
        assert "Account: physics Partition: short" in words(mail)


def test_an_owner_hears_that_the_deadline_is_gone_while_a_milder_warning_stands(start, server):
    world = start(RULE, {"name": "low", "metric": "gpu_utilization", "below": "50%", "over": "10m"})
    job = world.submit(0)
    world.run("11m")
    job.loads = [0.25]
    world.run("30m")
    warning, _, relief = server.mails
    assert "will not cancel" not in warning.text
    assert "for at least 10% of the time" in words(warning)
    assert relief.subject == "[lab] Job 1: no deadline now"
    assert "the warning under low stands" in words(relief)


@pytest.mark.parametrize("action", ["cancel", "requeue_hold"])
@pytest.mark.parametrize("wanted", [True, False])
def test_the_admins_get_a_copy_of_an_ending_if_they_ask(start, server, action, wanted):
    world = start(RULE | {"action": action}, copy_cancellations=wanted)
    world.submit(0)
    world.run("25m")
    _, notice = server.mails_to("ana@example.org")
    copies = [(mail.subject, mail.text) for mail in server.mails_to("ops@example.org")]
    assert copies == [(f"{notice.subject} (copy of the mail to ana)", notice.text)] * wanted


@pytest.mark.parametrize(("failing", "other"), [("ana", "ops"), ("ops", "ana")])
def test_the_copy_and_the_notice_wait_apart_and_outlast_a_restart(start, server, failing, other):
    def notices(user):
        return sum("cancelled: idle" in mail.subject for mail in server.mails_to(f"{user}@example.org"))

    world = start(RULE, copy_cancellations=True)
    world.submit(0)
    world.run("15m")
    server.fail([f"{failing}@example.org"], "451")
    world.run("10m")
    assert (notices(failing), notices(other)) == (0, 1)
    server.fail([])
    world.restart()
    world.run("10m")
    assert (notices(failing), notices(other)) == (1, 1)


def test_a_copy_needs_admins(server):
    with pytest.raises(UsageError, match="`copy_cancellations` needs `admins`"):
        configured(server, copy_cancellations=True, admins=[])


def previewed(tmp_path, **config):
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(config))
    arguments = ["--config", str(tmp_path / "site.yaml"), "--preview"]
    _, *parts = re.split(r"(?m)^==== (.*) =+$", CliRunner().invoke(check, arguments, catch_exceptions=False).output)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_a_preview_shows_each_mail_of_each_rule_in_the_sites_words_and_sends_none(server, tmp_path):
    (tmp_path / "warn.txt").write_text(OVERRIDE + "{{ jobs[0].account }} on {{ jobs[0].partition }}")
    full = RULE | {"remind_before": "3m", "action": "requeue_hold", "hold_array_after": 3}
    memory = {"name": "memory", "metric": "memory", "below": "5%", "over": "1h"}
    mails = previewed(tmp_path, rules=[full, memory], email=server.config(templates=str(tmp_path)))
    assert [what.partition(": ")[0] for what in mails][:9] == 7 * ["idle"] + 2 * ["memory"]
    assert all(text in mails["idle: the warning"] for text in ("Our words: 1234", "physics on main"))
    assert "scontrol release 1234" in mails["idle: the job is requeued and held"]
    assert not server.connections


def test_a_preview_in_warn_mode_has_no_deadline(server, tmp_path):
    mails = previewed(tmp_path, mode="warn", rules=[RULE], email=server.config())
    assert [what for what in mails if what.startswith("idle")] == ["idle: the warning", "idle: the all-clear"]
    assert "This rule will not cancel it" in mails["idle: the warning"]


def test_a_preview_needs_an_email_section(tmp_path):
    with pytest.raises(UsageError, match="with an `email` section"):
        previewed(tmp_path, rules=[RULE])


def test_each_job_in_a_long_warning_is_told_how_it_would_be_ended(start, server):
    world = start(RULE)
    for comment in (*3 * ["jobwarden:signal=USR1"], ""):
        world.submit(0, comment=comment)
    world.run("11m")
    listed = re.findall(r"- (\d) at .*?\(GPU-\d-0\)(\. Same as the job above)?", words(server.mails[0]))
    assert [(jobid, bool(same)) for jobid, same in listed] == [("2", True), ("3", True), ("4", False)]
