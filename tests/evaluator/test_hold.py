"""A hold lasts for as long as an outage does, and nothing else stops enforcement for long."""

import pytest

from jobwarden.model.job import State
from jobwarden.model.verdict import Obstacle
from tests.support.world import IDLE_RULE


def start(world, users, load=0.9, **facts):
    return [world.submit(load, user=user, **facts) for user in users]


def set_loads(jobs, *loads):
    for job in jobs:
        job.loads = list(loads)


def crash(jobs):
    for job in jobs:
        job.change(state=State.FAILED)


def stop_after_work(world, jobs):
    world.run("30m")
    set_loads(jobs, 0)
    world.run("10m")


def on_hold(world):
    return world.ledger.status().hold is not None


@pytest.mark.parametrize("others", ["", "xyz"])
def test_one_owners_array_that_hangs_while_two_others_pause(world, others):
    array, pausing = start(world, "a" * 12, array="1"), start(world, "bc")
    start(world, others)
    world.run("30m")
    set_loads(array + pausing, 0)
    world.run("7m")
    set_loads(pausing, 0.9)
    world.run("3h")
    assert (len(world.mailed("hold")), on_hold(world), len(world.cancelled)) == (not others, False, 12)


@pytest.mark.parametrize("newcomers", ["z" * 40, "abcdefghij" * 4])
def test_a_hold_ends_when_new_jobs_work_although_one_still_hangs(world, newcomers):
    hung, *crashed = start(world, "abcdefghij" * 2)
    stop_after_work(world, [hung, *crashed])
    crash(crashed)
    world.run("2h")
    assert on_hold(world)
    start(world, newcomers)
    world.run("3h")
    assert (len(world.mailed("hold_end")), [jobid for _, jobid in world.cancelled]) == (1, ["1"])


@pytest.mark.parametrize("rule", [{"exempt": [{"qos": ["class"]}]}, {"match": {"qos": ["normal"]}}])
def test_jobs_that_no_rule_covers_begin_no_hold(make_world, rule):
    world = make_world(IDLE_RULE | rule)
    world.submit(0, qos="normal")
    stop_after_work(world, start(world, "abcde", qos="class"))
    world.run("2h")
    assert (world.mailed("hold"), world.cancelled) == ([], [(120, "1")])


@pytest.mark.parametrize(
    ("rule", "held"), [({"exempt": [{"qos": ["class"]}]}, False), ({"match": {"qos": ["normal"]}}, True)]
)
def test_jobs_outside_a_narrow_rule_bear_an_outage_out_and_exempt_ones_do_not(make_world, rule, held):
    world = make_world(IDLE_RULE | rule)
    stop_after_work(world, start(world, "a", qos="normal") + start(world, "bcde", qos="class"))
    assert on_hold(world) is held


def test_exempt_jobs_that_work_hide_no_outage_and_end_no_hold(make_world):
    world = make_world(IDLE_RULE | {"exempt": [{"qos": ["class"]}]})
    start(world, "uvwxyz", qos="class")
    stop_after_work(world, start(world, "aabbc"))
    start(world, "uvwxyz", qos="class")
    world.run("4h")
    assert (on_hold(world), world.cancelled) == (True, [])


def test_an_outage_of_the_partition_that_a_rule_covers(make_world):
    world = make_world(IDLE_RULE | {"match": {"partitions": ["gpu"]}})
    start(world, "uvwxyz", partition="other")
    stop_after_work(world, start(world, "aabbc"))
    assert on_hold(world)


def test_an_owner_with_many_busy_jobs_hides_no_outage(world):
    start(world, "z" * 50)
    stop_after_work(world, start(world, "aabbc"))
    assert on_hold(world)


def test_an_owner_with_as_many_quiet_jobs_as_busy_ones_counts_as_quiet(world):
    start(world, "abc" * 2)
    stop_after_work(world, start(world, "abc" * 2))
    assert on_hold(world)


@pytest.mark.parametrize(("gpus", "held"), [("all", False), ("mean", False), ("any", True)])
def test_a_job_is_quiet_when_its_rule_would_call_it_idle(make_world, gpus, held):
    world = make_world(IDLE_RULE | {"gpus": gpus})
    jobs = [world.submit(0.9, 0.9, user=user) for user in "aabbc"]
    world.run("30m")
    set_loads(jobs, 0, 1)
    world.run("20m")
    assert on_hold(world) is held


def test_jobs_that_used_one_gpu_of_two_begin_a_hold(world):
    jobs = [world.submit(0, 0.9, user=user) for user in "aabbc"]
    world.run("30m")
    set_loads(jobs, 0, 0)
    world.run("4h")
    assert (on_hold(world), world.cancelled) == (True, [])


def test_jobs_that_stop_one_by_one_over_half_an_hour_begin_a_hold(world):
    for job in start(world, "aabbc"):
        world.run("10m")
        job.loads = [0]
    world.run("4h")
    assert (on_hold(world), world.cancelled) == (True, [])


@pytest.mark.parametrize(("pause", "period"), [(7, 60), (30, 60), (20, 24 * 60)])
def test_a_regular_pause_costs_two_mails_and_stops_no_enforcement(make_world, pause, period):
    world = make_world(IDLE_RULE | {"cancel_after": "2h"}, interval="1m" if period == 60 else "5m")
    jobs = start(world, "aabbc")
    for round_ in range(24 if period == 60 else 4):
        if round_ == 2:
            idle = world.submit(0, user="z")
        world.run(f"{period - pause}m")
        set_loads(jobs, 0)
        world.run(f"{pause}m")
        set_loads(jobs, 0.9)
    assert [kind for _, kind, jobids, _ in world.mails if not jobids] == ["hold", "hold_end"]
    assert [jobid for _, jobid in world.cancelled] == [idle.job.jobid]


def test_a_repeated_hold_stops_the_clock_and_is_told_of_once_it_lasts_a_window(world):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    set_loads(jobs, 0.9)
    idle = world.submit(0, user="z")
    world.run("80m")
    set_loads(jobs, 0)
    world.run("50m")
    left = world.verdict(idle).deadline - world.clock.wall()
    assert (len(world.mailed("hold")), world.verdict(idle).obstacle, left // 60) == (1, Obstacle.HOLD, 37)
    world.run("20m")
    assert (len(world.mailed("hold")), world.verdict(idle).deadline - world.clock.wall()) == (2, 3600)
    set_loads(jobs, 0.9)
    world.run("10m")
    assert len(world.mailed("hold_end")) == 2


def test_a_real_outage_holds_for_days_with_a_daily_reminder(make_world):
    world = make_world(interval="5m")
    start(world, "xy")  # on another file system
    hung, *others = start(world, "aabbc")
    stop_after_work(world, [hung, *others])
    crash(others)
    for _ in range(3):
        world.run("1d")
        world.restart()
    assert (on_hold(world), world.cancelled, world.mailed("warn")) == (True, [], [])
    assert [minute // 60 for minute, _ in world.mailed("hold")] == [0, 24, 48, 72]
    assert world.mails[-1][3].detail.startswith("the hold has lasted at least 3d; it began when 5 jobs of 3 of the 5")


@pytest.mark.parametrize("empty_for", ["0", "3h"])
def test_an_outage_that_kills_its_jobs_holds_while_new_ones_hang(world, empty_for):
    first = start(world, "aabbc")
    stop_after_work(world, first)
    crash(first)
    world.run(empty_for)
    start(world, "def", load=0)
    start(world, "gh")
    set_loads(world.jobs[-2:], 0)
    world.run("5h")
    assert (on_hold(world), world.cancelled, world.mailed("warn")) == (True, [], [])


def test_a_few_who_work_again_end_no_outage_that_has_spread(world):
    later, first = start(world, "de"), start(world, "aabbc")
    stop_after_work(world, first)
    world.run("2h")
    set_loads(later, 0)
    start(world, "f", load=0)
    world.run("2h")
    set_loads(first[:4], 0.9)
    world.run("4h")
    assert (on_hold(world), world.cancelled) == (True, [])


def test_half_of_the_owners_are_too_few_to_end_a_hold(world):
    jobs = start(world, "abcdef")
    stop_after_work(world, jobs)
    set_loads(jobs[:3], 0.9)
    world.run("4h")
    assert on_hold(world)


def test_a_hold_ends_with_its_owners_back_at_work_however_many_others_idle(world):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    start(world, "uvwxyz", load=0)
    world.run("10m")
    set_loads(jobs, 0.9)
    world.run("3h")
    assert len(world.cancelled) == 6


def test_a_hold_is_back_when_its_rule_is(world):
    stop_after_work(world, start(world, "aabbc"))
    world.reload({"name": "memory", "metric": "memory", "below": "1%", "over": "1h"})
    world.run("2h")
    world.reload(IDLE_RULE)
    world.run("4h")
    assert (on_hold(world), world.cancelled) == (True, [])
