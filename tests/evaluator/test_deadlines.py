"""Reminders, and that the deadline which an owner is told is the one that holds."""

import time
from datetime import datetime

import pytest

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.verdict import Obstacle
from jobwarden.model.weekly_hours import WeeklyHours
from jobwarden.policy.deadline import extended_deadline
from jobwarden.report.explain import build_explanation, render_explanation
from jobwarden.report.extension import forecast
from jobwarden.web.released import as_first_released
from tests.support.world import IDLE_RULE

REMINDING = IDLE_RULE | {"remind_before": "15m"}
OFFICE = {"cancel_hours": "Mon-Fri 08:00-18:00", "max_extension": "4h"}


@pytest.fixture
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    move_to("America/New_York")
    yield move_to
    monkeypatch.undo()
    time.tzset()


def at(text):
    return datetime.fromisoformat(text).timestamp()


def told(world):
    return [notices[0].action.verdict.deadline for _, kind, _, notices in world.mails if kind == "warn"]


def cancelled_at(world):
    return [action.at for action in world.ledger.actions_where("kind = 'cancel'")]


def test_a_reminder_is_sent_once_also_over_a_restart(make_world):
    world = make_world(REMINDING)
    world.submit(0)
    world.run("110m")
    world.restart()
    world.run("20m")
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"]), (105, ["1"])], [(120, "1")])
    assert told(world) == 2 * cancelled_at(world)


def test_no_job_is_cancelled_before_its_reminder_has_had_its_full_notice(make_world):
    world = make_world(REMINDING)
    job = world.submit(0)
    world.run("100m")
    world.down.add("mail")
    world.run("1h")
    assert (world.cancelled, world.verdict(job).exclusion) == ([], "owner_unreachable")
    world.down.clear()
    world.run("2h")
    _, (reminded, _) = world.mailed("warn")
    assert (world.cancelled, told(world)[1:]) == ([(reminded + 15, "1")], cancelled_at(world))


def test_an_extension_puts_off_the_reminder(make_world):
    world = make_world(REMINDING | {"max_extension": "4h"})
    job = world.submit(0)
    world.run("90m")
    job.change(comment="jobwarden:idle-ok=1h")
    world.run("2h")
    assert told(world)[1:] == cancelled_at(world) != []
    assert world.mailed("warn")[1][0] in (165, 166)


def test_a_pause_with_an_end_is_in_the_deadline_and_brings_a_new_reminder(make_world):
    world = make_world(REMINDING)
    job = world.submit(0)
    world.run("110m")
    now = world.clock.wall()
    write_switch(world.state_dir, PauseSwitch(True, now, "root", until=now + 7200))
    world.run("10m")
    assert (world.verdict(job).obstacle, world.verdict(job).deadline) == (Obstacle.PAUSED, now + 3 * 3600)
    world.run("3h")
    assert (world.mailed("warn")[2:], cancelled_at(world)) == ([(275, ["1"])], [now + 3 * 3600])


def test_a_deadline_that_rests_on_a_pause_says_that_the_pause_may_end_early(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    job = world.submit(0)

    def shown():
        now = world.clock.wall()
        explanation = build_explanation(world.ledger.run(1), [], world.ledger.status(), now)
        texts = render_explanation(explanation), " ".join(forecast(explanation, job.job, 600, now))
        return ["sooner if the pause ends early" in " ".join(text.split()) for text in texts]

    world.run("70m")
    assert shown() == [False, False]
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", until=world.clock.wall() + 86400))
    world.run("10m")
    promised, said = world.verdict(job).deadline, shown()
    write_switch(world.state_dir, PauseSwitch(False, world.clock.wall(), "root"))
    world.run("70m")
    assert cancelled_at(world)[0] < promised
    assert said == [True, True]


def test_the_first_releases_extend_promises_no_more_than_holds(make_world, zone):
    world = make_world(IDLE_RULE | OFFICE, interval="5m")
    world.clock.wall_time = at("2027-01-14 16:30")
    job = world.submit(0)
    world.run("70m")
    explanation = build_explanation(world.ledger.run(1), [], world.ledger.status(), world.clock.wall())
    (verdict,) = as_first_released(explanation).verdicts
    promised = verdict.deadline + 7200  # as that client works it out
    job.change(comment="jobwarden:idle-ok=2h")
    world.run("16h")
    assert promised <= cancelled_at(world)[0]


def test_a_job_that_is_due_on_friday_night_is_told_monday(make_world, zone):
    world = make_world(REMINDING | OFFICE, interval="5m")
    world.clock.wall_time = at("2027-03-12 16:30")  # the clocks go forward on that Sunday
    world.submit(0)
    world.run("64h")
    assert told(world) == 2 * cancelled_at(world) == 2 * [at("2027-03-15 08:00")]
    assert world.ledger.actions_where("kind = 'warn'")[1].at == at("2027-03-15 07:45")


@pytest.mark.parametrize(
    ("start", "asked", "deadline"),
    [
        ("15:00", 1800, "11 17:30"),
        ("15:00", 7200, "12 08:00"),
        ("17:00", 7200, "12 08:00"),
        ("04:00", 14400, "11 10:00"),
    ],
)
def test_extend_foretells_the_deadline_from_any_zone(make_world, zone, start, asked, deadline):
    world = make_world(IDLE_RULE | OFFICE)
    world.clock.wall_time, deadline = at(f"2027-01-11 {start}"), at(f"2027-01-{deadline}")
    job = world.submit(0)
    world.run("70m")
    verdict, now = world.verdict(job), world.clock.wall()
    job.change(comment=f"jobwarden:idle-ok={asked}s")
    world.run("1m")
    assert deadline <= world.verdict(job).deadline <= deadline + 60
    assert extended_deadline(verdict, asked, now) == deadline
    zone("Asia/Kolkata")
    assert extended_deadline(verdict, asked, now) == deadline


@pytest.mark.parametrize(
    ("hours", "start", "first"),
    [
        ("Sat,Sun", "11 12:00", "16 00:00"),
        ("fri-monday", "11 12:00", "11 12:00"),
        ("Mon-Fri 22:00-06:00", "16 05:59", "16 05:59"),
        ("Mon-Fri 22:00-06:00", "16 06:00", "18 22:00"),
        ("Mon, Wed-Thu 8:15-24:00", "12 00:00", "13 08:15"),
    ],
)
def test_days_and_nights(hours, start, first):
    assert WeeklyHours.parse(hours).first_from(at(f"2027-01-{start}")) == at(f"2027-01-{first}")


@pytest.mark.parametrize("text", ["", " ", "Mon-", "weekdays", "Mon 08:00", "08:00-08:00", "24:00-00:00", "8-18 Mon"])
def test_other_text_is_no_span_of_hours(text):
    with pytest.raises(ValueError, match="is not a span of hours"):
        WeeklyHours.parse(text)


def told_deadlines(world):
    return [
        notice.action.verdict.deadline
        for _, kind, _, notices in world.mails
        for notice in notices
        if kind in ("warn", "signal")
    ]


def test_the_hourly_limit_brings_no_second_warning_with_a_later_deadline(make_world):
    world = make_world(IDLE_RULE, IDLE_RULE | {"name": "other", "below": "5%"}, limits={"cancels_per_hour": 1})
    world.submit(0)
    world.run("30m")
    world.submit(0)
    world.run("3h")
    assert world.cancelled == [(120, "1"), (180, "2")]
    assert world.mailed("warn") == [(60, ["1"]), (90, ["2"])]


@pytest.mark.parametrize("minutes", [130, 350])
def test_no_mail_promises_more_time_than_an_earlier_warning_leaves(make_world, minutes):
    patient = REMINDING | {"name": "patient", "cancel_after": "4h"}
    world = make_world(IDLE_RULE | {"cancel_only_if_waiting": True}, patient)
    world.submit(0)
    world.run(f"{minutes}m")
    world.waiting = frozenset({"gpu"})
    world.run("2m")
    last = world.ledger.all_actions()[-1]
    assert last.kind == "cancel"
    assert max(told_deadlines(world)) <= last.at
    notes = [" ".join(notices[0].notes) for _, kind, _, notices in world.mails if kind == "warn"]
    assert [IDLE_RULE["name"] in each for each in notes] == [False, True] + [True] * (minutes > 345)


def test_the_mail_of_a_signal_promises_no_more_time_than_another_rule_leaves(make_world, zone):
    zone("UTC")
    always = IDLE_RULE | {"name": "always", "over": "30m", "cancel_after": "100m"}
    world = make_world(IDLE_RULE | {"cancel_hours": "08:00-10:03"}, always)  # the clock starts at 08:00
    world.submit(0, comment="jobwarden:signal=USR1@5m")
    world.run("140m")
    assert (len(world.signals), len(world.cancelled)) == (1, 1)
    assert max(told_deadlines(world)) <= world.ledger.all_actions()[-1].at
