"""Holds under rules on power and SM activity."""

import pytest

from jobwarden.model.metrics import Signal
from tests.support.power_and_sm import (
    HUNG,
    POWER,
    SHARE,
    SM,
    config_of,
    each_rule,
    near_the_threshold,
    scraped_every,
    spinning,
    with_memory_activity,
)
from tests.support.world import IDLE_RULE


@each_rule
@pytest.mark.parametrize("beside", [[], [IDLE_RULE]], ids=["alone", "beside the idle rule"])
def test_jobs_that_hang_together_begin_a_hold_that_ends_when_they_work(make_world, rule, beside):
    world = make_world(rule, *beside)
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("4h")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]
    for job in jobs:
        job.loads = [0.9]
    world.run("2h")
    assert [kind for _, kind, *_ in world.mails] == ["hold", "hold_end"]


def test_a_hold_under_three_metrics_lasts_until_the_jobs_do_more_than_spin(make_world):
    world = make_world(IDLE_RULE, SM, POWER | {"below": "300W"})
    jobs = [world.submit(0.9, user=f"user{number}") for number in range(6)]
    for load, spins, held in [(0.9, False, False), (0, False, True), (0, True, True), (0.2, True, True), (1, 1, False)]:
        for job in jobs:
            job.loads, job.spins = [load], spins
        world.run("3h")
        assert (bool(world.ledger.status().hold), world.mailed("warn")) == (held, [])


@pytest.mark.parametrize(("rule", "threshold"), [(POWER, "150 W"), (SHARE, "20% of the power limit")])
def test_the_scheduler_is_told_the_whole_threshold(make_world, rule, threshold):
    world = make_world(rule)
    spinning(world, HUNG)
    world.run("125m")
    assert world.cancel_reasons == [f"jobwarden: power: GPU power under {threshold} for 1h"]


@pytest.mark.parametrize("watts", ["0.4", "149.5", "1200"])
def test_a_threshold_in_watts_is_not_rounded(watts):
    assert str(config_of(POWER | {"below": f"{watts}W"}).rules[0].below) == f"{watts} W"


def test_a_recent_change_of_the_power_limit_does_not_keep_a_hold_from_beginning(make_world):
    world = make_world(POWER | {"cancel_after": "15m"})
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    for job in jobs:
        world.run("10m")
        job.power_limit = 600
    world.run("1m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("10m")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_jobs_whose_power_limit_was_set_as_they_started_begin_a_hold(make_world):
    world = make_world(POWER)
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    for minutes, load, limit in [("2m", 0.9, 700), ("40m", 0.9, 600), ("3h", HUNG, 600)]:
        for job in jobs:
            job.loads, job.power_limit = [load], limit
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


def test_a_spell_under_a_lower_power_limit_is_not_taken_for_work(make_world):
    world = make_world(POWER, SHARE | {"name": "long", "over": "12h", "cancel_after": None})
    job = spinning(world, HUNG)
    for minutes, limit in [("70m", 700), ("30m", 200), ("70m", 700)]:
        job.power_limit = limit
        world.run(minutes)
    assert (world.mailed("all_clear"), world.cancelled) == ([], [])


@pytest.mark.parametrize("spins", [False, True])
def test_jobs_that_worked_behind_a_false_zero_begin_a_hold_and_end_it(make_world, spins):
    world = make_world(SM)
    jobs = [world.submit(0.9, user=f"user{number}") for number in range(6)]
    for minutes, load, held in [("70m", 0.9, False), ("130m", 0, True), ("10m", 0.9, False)]:
        for job in jobs:
            job.loads, job.spins, job.sm_false_zero = [load], spins, True
        world.run(minutes)
        assert (bool(world.ledger.status().hold), world.mailed("warn")) == (held, [])


@pytest.mark.parametrize(("below", "load", "memory"), [("1%", 0, 0.015), ("2%", 0.015, 0.03)])
@pytest.mark.parametrize("lost", ["readings", "power"])
def test_the_memory_activity_of_a_waiting_gpu_does_not_end_a_hold(make_world, below, load, memory, lost):
    world = make_world(SM | {"below": below})
    jobs = [with_memory_activity(spinning(world, 0.9, user=f"user{n}"), {0.9: 0.9, load: memory}) for n in range(6)]
    world.run("10m")
    for job in jobs:
        job.loads = [load]
    world.run("10m")
    for job in jobs:
        job.frozen = {Signal.GPU_POWER_USED} if lost == "power" else set()
    world.advance(1200 if lost == "readings" else 0)
    world.run("10m")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_work_that_touches_little_memory_behind_a_false_zero_begins_a_hold(make_world):
    world = make_world(SM)
    jobs = [with_memory_activity(world.submit(0.9, user=f"user{n}"), {0.9: 0.05, 0: 0}) for n in range(6)]
    for minutes, load in [("10m", 0.9), ("130m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [load], True
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@pytest.mark.parametrize("seconds", [180, 240])
def test_a_gap_in_profiling_is_not_taken_for_work_that_ends_a_hold(make_world, seconds):
    world = make_world(SM | {"below": "2%"})
    jobs = [spinning(world, 0.9, 0.9, nodes=2, user=f"user{n}") for n in range(6)]
    jobs = [with_memory_activity(job, {0.9: 0.9, 0.015: 0.04}) for job in jobs]
    sm, power = Signal.GPU_SM_ACTIVE, Signal.GPU_POWER_USED
    for time, load, frozen in [(600, 0.9, ()), (600, 0.015, ()), (seconds, 0.015, [sm]), (60, 0.015, [power])]:
        for job in jobs:
            job.loads, job.frozen = [load, load], set(frozen)
        world.run(f"{time}s")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_unobserved_time_beside_a_short_burst_does_not_end_a_hold(make_world):
    world = make_world(SM)
    jobs = [world.submit(0.9, user=f"user{n}") for n in range(6)]
    for minutes, load in [("10m", 0.9), ("10m", 0), ("1m", None), ("1m", 0.05), ("10m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [load], True
        world.run(minutes)
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


@pytest.mark.parametrize(("interval", "load"), [("15s", 0.2), ("30s", 0.11)])
def test_work_behind_a_false_zero_begins_a_hold_also_with_short_cycles(make_world, interval, load):
    world = make_world(SM | {"over": "20m", "cancel_after": "10m"}, interval=interval)
    jobs = [world.submit(load, user=f"user{number}") for number in range(6)]
    for minutes, each in [("10m", load), ("35m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [each], True
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@near_the_threshold
@pytest.mark.parametrize(("interval", "over"), [("2m", "1h"), ("1m", "10m")])
@pytest.mark.parametrize("work", [0.9, 0.085])
def test_a_hold_begins_also_where_its_span_cuts_a_step(make_world, rule, interval, over, work):
    world = make_world(rule | {"over": over}, interval=interval)
    jobs = [spinning(world, work, user=f"user{number}") for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("3h")
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@near_the_threshold
def test_a_hold_begins_also_where_scrapes_are_rarer_than_cycles(make_world, rule):
    world = make_world(rule, interval="30s")
    jobs = [scraped_every(120, spinning(world, 0.9, user=f"user{number}")) for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("130m")
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])
