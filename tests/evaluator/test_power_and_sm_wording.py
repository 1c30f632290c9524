"""The figures and words that owners get under rules on power and SM activity."""

import pytest
from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.model.metrics import Signal
from jobwarden.model.verdict import Status
from jobwarden.notify.notifications import Notifications
from jobwarden.report.explain import MOST_MEASUREMENTS, build_explanation, evidence_lines, render_explanation
from tests.support.power_and_sm import (
    HUNG,
    POWER,
    SHARE,
    SM,
    spinning,
)
from tests.support.smtp import MailServer


@pytest.mark.parametrize(
    ("rule", "figure", "threshold", "fault"),
    [
        (POWER, "110 W of 700 W", "150 W", "low GPU power"),
        (SHARE, "110 W of 700 W", "20% of the power limit", "low GPU power"),
        (SM, "6.3%", "10%", "low SM activity"),
    ],
)
def test_the_owner_is_told_the_real_breach_and_never_that_the_gpu_is_idle(make_world, rule, figure, threshold, fault):
    world = make_world(rule | {"remind_before": "10m"})
    spinning(world, HUNG, comment="jobwarden:signal=USR1@60")
    world.run("90m")
    (record,) = world.ledger.live_runs()
    explained = render_explanation(build_explanation(record, [], world.ledger.status(), world.clock.wall()))
    world.run("1h")
    with MailServer() as server:
        config = convert({"email": server.config(timeout="1m")}, EvaluatorConfig, "test")
        for *_, notices in world.mails:
            Notifications(config, "lab").mail_owner(notices)
        mails = server.mails
    assert [fault in mail.subject for mail in mails] == [True, True, False, True]  # the third tells of the signal
    for text in (explained, *(f"{mail.subject} {mail.text}" for mail in mails)):
        words = " ".join(text.split())
        assert (figure in words, threshold in words, "idle" in words) == (True, True, False), text


def test_an_energy_counter_that_catches_up_is_not_called_a_change_of_the_limit(make_world):
    world = make_world(POWER)
    job = spinning(world, HUNG)
    world.run("20m")
    job.frozen = {Signal.GPU_POWER_USED}
    world.run("10m")
    job.frozen = set()
    job.sampled[0][Signal.GPU_ENERGY] += 110 * 600
    world.run("5m")
    assert "or read far over that limit" in world.verdict(job).reason
    world.run("2h")
    assert len(world.cancelled) == 1


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_a_share_of_a_limit_that_changed_is_not_told_in_watts(make_world, gpus):
    world = make_world(SHARE | {"below": "50%", "gpus": gpus})
    job = spinning(world, HUNG, HUNG)
    world.run("30m")
    job.power_limit = 300
    world.run("30m")
    verdict = world.verdict(job)
    assert (verdict.use_text, verdict.reason.startswith("GPU power was 26% over 1h")) == ("26%", True)
    world.run("31m")
    assert world.verdict(job).use_text == "110 W of 300 W"


def test_a_lapsed_warning_does_not_speak_of_idleness(make_world):
    world = make_world(POWER)
    job = spinning(world, HUNG)
    world.run("70m")
    job.frozen = {Signal.GPU_POWER_USED}
    world.run("20m")
    reason = world.verdict(job).reason
    assert ("no longer counts" in reason, "idle" in reason) == (True, False)


@pytest.mark.parametrize(("usual", "meanwhile"), [(700, 150), (250, 700)])
def test_no_watts_are_told_if_the_limit_changed_and_came_back_between_readings(make_world, usual, meanwhile):
    world = make_world(SHARE | {"below": "90%", "cancel_after": None})
    job = spinning(world, 0.2, facts={"power_limit": usual})
    world.run("62m")
    job.power_limit = meanwhile
    world.advance(1200)
    job.power_limit = usual
    world.run("5m")
    assert "W" not in world.verdict(job).use_text
    world.run("1h")
    assert world.verdict(job).use_text == f"196 W of {usual} W"


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_an_unconfirmed_zero_is_not_told_as_the_sm_activity(make_world, gpus):
    world = make_world(SM | {"gpus": gpus})
    job = world.submit(0.07, 0.07)
    job.sm_false_zero = True
    world.run("70m")
    verdict = world.verdict(job)
    assert (verdict.status, verdict.use_text) == (Status.BREACH, "7% or less")
    assert verdict.reason.startswith("SM activity was 7% or less over 1h")
    job.loads, job.sm_false_zero = [0.9, 0.9], False
    world.run("10m")
    assert (world.verdict(job).status, world.verdict(job).use_text) == (Status.CLEAR, "15% or more")


@pytest.mark.parametrize(("gpus", "figure"), [("all", "8.4% or less"), ("mean", "5.7% or less")])
def test_a_bound_on_sm_activity_allows_for_the_gaps_of_the_other_gpus(make_world, gpus, figure):
    world = make_world(SM | {"gpus": gpus})
    job = world.submit(0.03, 0)
    job.sm_false_zero = True
    for minutes, second in [("30m", 0), ("5m", None), ("35m", 0)]:
        job.loads = [0.03, second]
        world.run(minutes)
    assert world.verdict(job).use_text == figure


@pytest.mark.parametrize(("below", "reason"), [("1%", "was 0.9% or less"), ("0.5%", "do not both confirm")])
def test_a_false_zero_under_light_use_is_called_neither_zero_nor_a_gap(make_world, below, reason):
    world = make_world(SM | {"below": below})
    job = world.submit(0.009)
    job.sm_false_zero = True
    world.run("70m")
    assert reason in world.verdict(job).reason


@pytest.mark.parametrize(("load", "false_zero", "figure"), [(0.124, True, "13% or less"), (0.91, False, "22% or more")])
def test_a_bound_on_sm_activity_is_not_rounded_past_the_truth(make_world, load, false_zero, figure):
    world = make_world(SM | {"below": "20%"})
    job = world.submit(0.124)
    job.sm_false_zero = True
    world.run("62m")
    job.loads, job.sm_false_zero = [load], false_zero
    world.run("15m")
    assert world.verdict(job).use_text == figure


def test_explain_rounds_every_bound_on_sm_activity_outward(make_world):
    world = make_world(SM | {"below": "20%"})
    job = world.submit(*[0.124] * (MOST_MEASUREMENTS + 2))
    job.sm_false_zero = True
    world.run("62m")
    first, *_, last = evidence_lines(world.verdict(job))
    assert first == "node1 GPU 0: 13% or less (0% to 13%, allowing for gaps)"
    assert last == "and 2 more, at up to 13%"


def test_explain_bounds_the_watts_of_the_gpus_that_it_leaves_out(make_world):
    world = make_world(POWER)
    job = spinning(world, *[0] * MOST_MEASUREMENTS, 0.2, HUNG)
    gpu = job._gpu

    def last_one_small(index):
        found = gpu(index)
        small = {Signal.GPU_POWER_USED: 2 * found.values[Signal.GPU_POWER_USED], Signal.GPU_POWER_LIMIT: 350}
        return replace(found, values=found.values | small) if index > MOST_MEASUREMENTS else found

    job._gpu = last_one_small
    world.run("65m")
    assert evidence_lines(world.verdict(job))[-1] == "and 2 more, at up to 196 W of 700 W"
