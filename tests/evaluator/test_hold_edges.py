"""Outages that only just begin a hold, and recoveries that are not quite enough to end one."""

import pytest

from jobwarden.model.job import State
from jobwarden.model.verdict import Obstacle
from tests.evaluator.test_conditions import resume
from tests.evaluator.test_hold import crash, on_hold, set_loads, start, stop_after_work
from tests.support.world import IDLE_RULE

BY_PARTITION = [IDLE_RULE | {"name": name, "match": {"partitions": [name]}} for name in ("gpu", "other")]


def holds(world):
    return [minute for minute, _ in world.mailed("hold")]


def lasts(world):
    world.run("10m")
    return (len(holds(world)), world.mailed("hold_end")) == (1, [])


@pytest.mark.parametrize(("over", "minutes"), [("1h", 5), ("16m", 4), ("8m", 2)])
def test_a_hold_begins_after_a_quarter_of_the_window_or_5_minutes(make_world, over, minutes):
    world = make_world(IDLE_RULE | {"over": over})
    stop_after_work(world, start(world, "aabbc"))
    assert holds(world) == [30 + minutes]


def test_jobs_that_worked_at_just_the_threshold_begin_a_hold(make_world):
    world = make_world(IDLE_RULE | {"below": "25%"})
    stop_after_work(world, start(world, "aabbc", load=0.25))
    assert lasts(world)


def test_jobs_that_stop_a_whole_window_apart_begin_a_hold(world):
    first, *others = start(world, "aabbc")
    stop_after_work(world, [first])
    world.run("20m")
    stop_after_work(world, others)
    assert lasts(world)


def test_a_hold_is_followed_by_the_threshold_of_the_rule_that_began_it(make_world):
    world = make_world(IDLE_RULE | {"name": "dead", "below": "1%"}, IDLE_RULE)
    jobs = start(world, "aabbc")
    world.run("10m")
    set_loads(jobs, 0.05)
    assert lasts(world)


def test_a_hold_lasts_for_a_job_of_another_rule_that_stopped_before_it(make_world):
    world = make_world(*BY_PARTITION)
    jobs = start(world, "aabbc")
    stop_after_work(world, start(world, "d", partition="other"))
    stop_after_work(world, jobs)
    crash(jobs)
    assert lasts(world)


def test_a_hold_lasts_for_a_job_of_another_rule_that_stopped_as_it_began(make_world):
    world = make_world(*BY_PARTITION)
    jobs, (stopping, *_) = start(world, "aabbc"), start(world, "def", partition="other")
    stop_after_work(world, [*jobs, stopping])
    crash(jobs)
    assert lasts(world)


@pytest.mark.parametrize("facts", [{"partition": "other"}, {"unasked_gpus": 1}])
def test_new_work_that_no_rule_could_cancel_ends_no_hold(make_world, facts):
    world = make_world(BY_PARTITION[0], IDLE_RULE | {"cancel_after": None})
    stop_after_work(world, start(world, "aabbc"))
    start(world, "uvwxyz", **facts)
    assert lasts(world)


def test_with_as_many_owners_at_work_as_quiet_the_jobs_that_never_began_count(world):
    hung, *others = start(world, "aabbc")
    stop_after_work(world, [hung, *others])
    crash(others)
    start(world, "ddd", load=0)
    world.run("10m")
    start(world, "xxy")
    assert lasts(world)


def test_three_owners_whose_new_jobs_hang_keep_a_hold(world):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    start(world, "def", load=0)
    world.run("10m")
    crash(jobs)
    assert lasts(world)


def test_a_job_that_the_outage_reached_late_brings_the_hold_back_after_an_empty_answer(world):
    (late,), first = start(world, "d"), start(world, "aabbc")
    stop_after_work(world, first)
    world.run("1h")
    stop_after_work(world, [late])
    for duration, world.jobs in (("1m", []), ("1h", [late])):
        world.run(duration)
    assert world.verdict(late).obstacle is Obstacle.HOLD


def recover_from_a_hold(world):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    set_loads(jobs, 0.9)
    world.run("1m")
    return jobs


def test_a_repeated_hold_counts_in_full_once_it_has_lasted_the_shortest_window(make_world):
    world = make_world(IDLE_RULE | {"over": "20m"}, IDLE_RULE | {"name": "slow"})
    stop_after_work(world, recover_from_a_hold(world))
    world.run("20m")
    assert holds(world) == [35, 76 + 20]


def test_a_hold_two_days_after_the_last_is_no_repeat(world):
    jobs = recover_from_a_hold(world)
    world.advance((2 * 24 * 60 - 35) * 60)
    stop_after_work(world, jobs)
    assert holds(world) == [35, 41 + 2 * 24 * 60]


@pytest.mark.parametrize("crash_after", ["0", "2m"])
def test_owners_whose_jobs_crashed_in_the_outage_still_count_among_its_owners(make_world, crash_after):
    world = make_world(*BY_PARTITION)
    jobs, crashing = start(world, "aabbc"), start(world, "ddeef", partition="other")
    world.run("30m")
    set_loads(jobs + crashing, 0)
    world.run("5m")
    world.run(crash_after)
    crash(crashing)
    world.run("1m")
    start(world, "uvwx", load=0)
    world.run("10m")
    set_loads(jobs, 0.9)
    assert lasts(world)


def test_a_job_that_is_only_ending_shows_no_recovery(world):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    set_loads(jobs[:4], 1)
    for job in jobs[:4]:
        job.advance(300)  # its last reading has work that came before its end
        job.change(state=State.CHANGING)
    assert lasts(world)


def test_jobs_that_are_suspended_together_begin_no_hold(world):
    jobs = start(world, "aabbc")
    world.run("10m")
    for job in jobs:
        job.change(state=State.SUSPENDED)
    world.run("10m")
    assert holds(world) == []


@pytest.mark.parametrize("loads", [(None, None), (0, None)])
def test_jobs_with_a_gpu_that_is_no_longer_observed_begin_no_hold(world, loads):
    jobs = [world.submit(0.9, 0.9, user=user) for user in "aabbc"]
    world.run("10m")
    set_loads(jobs, *loads)
    world.run("10m")
    assert holds(world) == []


def test_exempt_jobs_do_not_make_up_the_five_jobs_of_a_hold(make_world):
    world = make_world(IDLE_RULE | {"exempt": [{"qos": ["class"]}]})
    stop_after_work(world, start(world, "abc") + start(world, "de", qos="class"))
    assert holds(world) == []


@pytest.mark.parametrize(("before", "load"), [(True, 0), (False, None)])
def test_jobs_that_idled_before_the_outage_or_are_unobserved_keep_no_hold(world, before, load):
    start(world, "def" if before else "", load=load)
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    start(world, "" if before else "def", load=load)
    world.run("10m")
    crash(jobs)
    assert not lasts(world)


def test_a_job_that_the_outage_reached_late_shows_the_recovery(world):
    late, (hung, *others) = start(world, "de"), start(world, "aabbc")
    stop_after_work(world, [hung, *others])
    world.run("30m")
    stop_after_work(world, late)
    crash(others)
    set_loads(late, 0.9)
    assert not lasts(world)


def test_a_job_that_stops_after_the_holds_own_jobs_are_gone_does_not_bring_it_back(world):
    other, jobs = start(world, "d"), start(world, "aabbc")
    stop_after_work(world, jobs)
    crash(jobs)
    stop_after_work(world, other)
    assert not on_hold(world)


def test_jobs_whose_nodes_are_never_read_in_the_same_cycle_begin_a_hold(world):
    jobs = [world.submit(0.9, 0.9, user=user, nodes=2) for user in "aabbc"]
    for minute in range(20):
        for job in jobs:
            job.silent_nodes, job.loads = {f"node{minute % 2 + 1}"}, [0.9 if minute < 10 else 0] * 2
        world.run("1m")
    assert on_hold(world)


@pytest.mark.parametrize("end", [resume, lambda world: start(world, "xy")])
def test_a_hold_that_ended_after_it_was_set_aside_is_not_brought_back_by_idle_jobs(world, end):
    jobs = start(world, "aabbc")
    stop_after_work(world, jobs)
    crash(jobs)
    world.run("1m")
    end(world)
    world.run("10m")
    start(world, "def", load=0)
    world.run("10m")
    assert not on_hold(world)
