"""What the mails say, also under a site's templates."""

import re

import pytest

from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import UsageError
from jobwarden.notify.base import DeliveryError
from jobwarden.notify.compose import BUILT_IN
from tests.notify.examples import DEADLINE, FINDING, notice, notifications, uuid

OVERRIDE = """Subject: Idle on {{ cluster }}
{% for job in jobs %}
Our words: {{ job.id }} {{ job.deadline }}
{% for gpu in job.gpus %}{{ gpu.name }} {{ gpu.uuid }} {% endfor %}

{% endfor %}
"""


def sent(server, *notices, **email):
    notifications(server, **email).mail_owner(notices)
    return server.mails[-1]


def test_a_warning_has_all_that_its_reader_needs(server):
    mail = sent(server, notice(), time_zone="America/New_York", contact="help@example.org")
    assert mail.subject == "[grace] Job 123 may be cancelled from Mon 04 Jan 2027 03:00:59 EST: idle GPUs"
    assert mail.message["Reply-To"] == "help@example.org"
    for part in (mail.text, mail.html):
        for fact in (
            "Job 123 (train)",
            f"gpu00 GPU 0 at 2% ({uuid(0)})",
            f"gpu00 GPU 2 at 0% ({uuid(2)})",
            "Mon 04 Jan 2027 03:00:59 EST",
            "jobwarden extend 123 4h",
            "jobwarden why 123",
            FINDING.title,
            FINDING.advice,
            "help@example.org",
        ):
            assert fact in part
        assert uuid(1) not in part
    assert '<a href="https://hpc.example.org/jobs/123?a=1&amp;b=2">' in mail.html


def test_an_lsf_element_is_quoted_for_the_shell(server):
    text = sent(server, notice("7302[4]", extension_left=1800)).text
    assert "\n    jobwarden extend '7302[4]' 30m\n" in text
    assert "\n    jobwarden why '7302[4]'\n" in text


@pytest.mark.parametrize("left", [None, 0])
def test_no_extension_is_offered_where_none_is_left(server, left):
    assert "extend" not in sent(server, *(notice(str(n), extension_left=left) for n in range(5))).text


@pytest.mark.parametrize(("metric", "label"), [("cpu_utilization", "CPU use"), ("memory", "Memory")])
def test_a_rule_that_only_warns_threatens_nothing(server, metric, label):
    mail = sent(server, notice(metric=metric, deadline=None, accused=(), evidence=(), extension_left=None))
    assert "cancel" not in mail.subject
    assert "This rule will not cancel it." in mail.text
    assert re.search(rf"{label}: +2%", mail.text)


@pytest.mark.parametrize("verdict", [{"accused": ()}, {"accused": ("GPU-unmeasured",)}])
def test_a_warning_that_cannot_name_its_gpus_is_not_sent(server, verdict):
    with pytest.raises(DeliveryError, match="cannot name its GPUs"):
        sent(server, notice(**verdict))
    assert not server.mails


def test_each_job_stands_under_its_own_deadline_earliest_first(server):
    deadlines = {"1": None, "2": DEADLINE + 3600, "3": DEADLINE, "4": DEADLINE + 3600, "5": DEADLINE - 3600}
    mail = sent(server, *(notice(jobid, deadline=at) for jobid, at in deadlines.items()))
    assert "4 jobs may be cancelled from Mon 04 Jan 2027 07:00:59 UTC" in mail.subject
    order = re.findall(r"(?m)^# .*(\d\d:\d\d|not cancel)(?::59 UTC| these)$|^- (\d)", mail.text)
    assert ["".join(found) for found in order] == ["07:00", "08:00", "3", "09:00", "2", "4", "not cancel", "1"]


def test_five_thousand_tasks_take_a_line_each(server):
    mail = sent(server, *(notice(f"77_{n}", number=n) for n in range(5000)))
    lines = mail.text.splitlines()
    assert len(lines) < 5050
    assert f"- 77_4999 at 2%: gpu4999 GPU 0 ({uuid(14997)}), gpu4999 GPU 2 ({uuid(14999)})" in lines
    assert mail.html is None
    assert len(sent(server, *(notice(f"77_{n}", Kind.CANCEL) for n in range(5000))).text) < 5000


@pytest.mark.parametrize(
    "name", ["a|b\r\nBcc: x@example.org\r\n.\r\n", "<script>1</script>", "{{ 7*7 }}", "see https://x.test é\x1b\udcff"]
)
def test_a_jobs_name_stays_text(server, name):
    mail = sent(server, notice(name=name))
    assert (mail.recipients, mail.message["Bcc"]) == (["ana@example.org"], None)
    assert all(line.isprintable() for line in mail.text.split("\n"))
    assert "(49)" not in mail.text
    assert "<script" not in mail.html
    assert mail.html.count("<a ") == 1


@pytest.mark.parametrize(
    ("kind", "subject", "fact"),
    [
        (Kind.CANCEL, "Job 77_4 cancelled", uuid(0)),
        (Kind.ALL_CLEAR, "Job 77_4: all clear", "idle-gpu has ended"),
        (Kind.HOLD_ARRAY, "Array 77: pending tasks held", "\n    scontrol release 77\n"),
    ],
)
def test_the_notices_that_follow(server, kind, subject, fact):
    mail = sent(server, notice("77_4", kind))
    assert subject in mail.subject
    assert fact in mail.text
    assert "jobwarden extend" not in mail.text


def test_the_end_of_a_hold(server):
    notifications(server).mail_admins(Action(at=0, kind=Kind.HOLD_END, outcome=Outcome.DONE, detail="an admin resumed"))
    assert "an admin resumed" in server.mails_to("ops@example.org")[0].text


def test_an_override_makes_both_parts(server, tmp_path):
    (tmp_path / "warn.txt").write_text(OVERRIDE)
    mail = sent(server, notice(), templates=str(tmp_path))
    assert mail.subject == "Idle on grace"
    assert all("Our words: 123" in part for part in (mail.text, mail.html))


def test_a_copy_of_the_built_in_templates_is_a_valid_override(server):
    assert sent(server, notice(), templates=str(BUILT_IN)).text == sent(server, notice()).text


@pytest.mark.parametrize(
    ("name", "source", "complaint"),
    [
        ("warn.txt", OVERRIDE.replace("{{ job.deadline }}", ""), "job.deadline"),
        ("warn.txt", OVERRIDE.replace("{{ gpu.uuid }}", ""), "gpu.uuid"),
        ("warn.txt", OVERRIDE.replace("{{ gpu.name }}", ""), "gpu.name"),
        ("warn.txt", OVERRIDE.replace("{{ job.id }}", ""), "job.id"),
        ("warn.txt", OVERRIDE.replace("in jobs", "in jobs[:10]"), "for every job"),
        ("parts.txt", (BUILT_IN / "parts.txt").read_text().replace("gpu.uuid", "''"), "gpu.uuid"),
        ("cancel.txt", "Subject: x\n{% if %}", "cancel.txt, line 2"),
        ("digest.txt", "Subject: x\n{{ nothing }}", "'nothing' is undefined"),
        ("hold.txt", "Hello", "Subject:"),
        ("warning.txt", OVERRIDE, "warning.txt is none of"),
    ],
)
def test_a_broken_override_is_refused_at_start(server, tmp_path, name, source, complaint):
    (tmp_path / name).write_text(source)
    with pytest.raises(UsageError, match=complaint):
        notifications(server, templates=str(tmp_path))


def test_every_real_warning_is_checked_too(server, tmp_path):
    (tmp_path / "warn.txt").write_text(OVERRIDE.replace("in jobs", "in jobs if job.id != '77_1'"))
    with pytest.raises(DeliveryError, match=r"must show job\.id"):
        sent(server, notice("77_1"), notice("77_12"), templates=str(tmp_path))
    assert not server.mails
