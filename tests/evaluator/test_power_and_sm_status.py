"""What `status` says where a rule on power or SM activity cannot act."""

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.model.verdict import Status
from tests.support.power_and_sm import (
    HUNG,
    POWER,
    SM,
    each_rule,
    near_the_threshold,
    scraped_every,
    spinning,
    status_notes,
)
from tests.support.world import IDLE_RULE


@pytest.mark.parametrize(
    ("rule", "facts", "reason"),
    [
        (POWER, {"lacks": {Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}}, "reports no GPU power"),
        (POWER, {"lacks": {Signal.GPU_POWER_LIMIT}}, "reports no GPU power"),
        (POWER, {"sliced": True}, "is a MIG slice"),
        (POWER, {"shared": True}, "is shared"),
        (POWER, {"power_limit": 150}, "however hard it worked"),
        (SM, {"lacks": {Signal.GPU_SM_ACTIVE, Signal.GPU_PROFILED}}, "reports no SM activity"),
        (SM, {"sliced": True}, "is a MIG slice"),
        (SM, {"lacks": {Signal.GPU_MEMORY_BUSY}}, "do not both confirm"),
        (SM, {"lacks": {Signal.GPU_POWER_USED}}, "do not both confirm"),
        (SM, {"sm_false_zero": True, "loads": [0.9]}, "do not both confirm"),
        (SM, {"sm_false_zero": True, "loads": [0.12]}, "do not both confirm"),
    ],
)
@pytest.mark.parametrize("cancel_after", ["1h", None])
def test_a_gpu_without_the_signal_is_unknown_and_status_says_so(make_world, rule, facts, reason, cancel_after):
    world = make_world(rule | {"cancel_after": cancel_after}, IDLE_RULE)
    job = spinning(world, HUNG, facts=facts)
    world.run("3h")
    verdict = world.verdict(job)
    assert (world.mails, verdict.status, verdict.use) == ([], Status.UNKNOWN, None)
    assert reason in verdict.reason
    (note,) = status_notes(world)
    assert note.startswith(f"The rule {rule['name']} cannot be enforced on 1 job.")


@near_the_threshold
@pytest.mark.parametrize(
    ("interval", "over", "spared"), [("2m", "20m", 1), ("1m", "10m", 1), ("2m", "24m", 0), ("1m", "12m", 0)]
)
def test_status_lists_a_steady_hang_that_a_cut_step_spares(make_world, rule, interval, over, spared):
    world = make_world(rule | {"over": over}, interval=interval)
    job = spinning(world, HUNG)
    world.run("2h")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.cancelled), reasons) == (1 - spared, ["not_confirmed"] * spared)
    assert ("too near the threshold" in world.verdict(job).reason) == spared


@pytest.mark.parametrize(
    ("reason", "down", "over", "limit"),
    [
        ("not_confirmed", "", "10m", 10),
        ("cancel_failed", "cancel", "12m", 10),
        ("owner_unreachable", "mail", "12m", 10),
        ("hourly_limit", "", "12m", 0),
    ],
)
def test_the_idle_rule_does_not_hide_that_a_hung_job_is_spared(make_world, reason, down, over, limit):
    world = make_world(IDLE_RULE, POWER | {"below": "120W", "over": over}, limits={"cancels_per_hour": limit})
    spinning(world, HUNG)
    world.down.add(down)
    world.run("90m")
    coverage = world.ledger.health().coverage
    assert (world.cancelled, coverage.enforceable_gpus) == ([], 0)
    assert [(each.reason, each.examples) for each in coverage.excluded] == [(reason, ["1"])]


@near_the_threshold
@pytest.mark.parametrize(("interval", "scrape", "over"), [("15s", 60, "10m"), ("30s", 180, "1h")])
def test_status_lists_a_steady_hang_that_rare_scrapes_spare(make_world, rule, interval, scrape, over):
    world = make_world(rule | {"over": over, "cancel_after": "10m"}, interval=interval)
    scraped_every(scrape, spinning(world, HUNG))
    world.run("90m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (world.cancelled, reasons) == ([], ["not_confirmed"])


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (POWER | {"below": "113W"}, "no_signal"),
        (SM | {"below": "6.5%"}, "no_signal"),
        (IDLE_RULE | {"below": "6.5%"}, "unobserved"),
    ],
    ids=["power", "sm", "use"],
)
def test_status_lists_a_steady_job_whose_warnings_lapse_again_and_again(make_world, rule, reason):
    world = make_world(rule | {"over": "20m", "cancel_after": "30m"})
    world.submit(HUNG).spins = reason == "no_signal"
    listed = []
    for _ in range(6):
        for seconds in 90, 30:  # one cycle is late, so one window will begin between two readings
            world.advance(seconds)
            world.evaluator.run_once()
        world.run("23m")
        listed.append([each.reason for each in world.ledger.health().coverage.excluded])
    assert (len(world.mailed("warn")), world.cancelled) == (3, [])
    assert (listed[1], listed[3]) == ([], [reason])
    world.run("4h")
    assert len(world.cancelled) == 1


def test_a_job_that_is_only_warned_is_not_listed_for_its_lapsed_warnings(make_world):
    world = make_world(POWER | {"below": "113W", "over": "20m", "cancel_after": "30m"})
    job = spinning(world, HUNG)
    for _ in range(4):
        for seconds in 90, 30:
            world.advance(seconds)
            world.evaluator.run_once()
        world.run("23m")
    job.change(protected="it comes from scrontab")
    world.run("1m")
    assert [each.reason for each in world.ledger.health().coverage.excluded] == ["protected"]


@each_rule
def test_the_idle_rule_does_not_hide_that_readings_are_too_old_to_cancel_a_hung_job(make_world, rule):
    world = make_world(rule, IDLE_RULE)
    world.lag = 150
    spinning(world, HUNG)
    world.run("130m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.mailed("warn")), world.cancelled, reasons) == (1, [], ["old_readings"])


@pytest.mark.parametrize(
    "rule",
    [
        POWER | {"gpus": "any"},
        POWER | {"gpus": "mean", "below": "300W"},
        SM | {"gpus": "any"},
        SM | {"gpus": "mean", "below": "40%"},
    ],
)
def test_status_lists_a_hung_job_that_is_spared_since_one_gpu_lost_the_signal(make_world, rule):
    world = make_world(rule, IDLE_RULE)
    job = spinning(world, *[HUNG] * 4)
    world.run("2m")
    sample = job._sample
    job._sample = lambda totals, *args: totals is job.sampled[3] or sample(totals, *args)
    world.run("130m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.mailed("warn")), world.cancelled, reasons) == (1, [], ["no_signal"])
    assert len(status_notes(world)) == 1


@each_rule
@pytest.mark.parametrize("cancel_after", ["10m", None])
def test_status_names_a_rule_whose_window_is_too_short_for_the_age_of_the_readings(make_world, rule, cancel_after):
    world = make_world(rule | {"over": "5m", "cancel_after": cancel_after}, IDLE_RULE, interval="15s")
    world.lag = 90
    spinning(world, HUNG)
    world.run("30m")
    assert (world.mails, world.ledger.health().coverage.excluded) == ([], [])
    (note,) = status_notes(world)
    assert note.startswith(f"The rule {rule['name']} cannot be enforced on 1 job.")
