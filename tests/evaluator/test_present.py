"""A cancellation rests on a reading taken for it, and on a warning that still describes the job."""

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.schedulers.base import SchedulerError
from tests.support.world import IDLE_RULE


def warnings(world):
    return [minute for minute, _ in world.mailed("warn")]


@pytest.mark.parametrize(("over", "warned"), [("20s", 0), ("10m", 2)])
def test_an_owner_who_reacts_is_seen_through_a_store_that_lags(make_world, over, warned):
    world = make_world(IDLE_RULE | {"over": over, "cancel_after": "20s"}, interval="5s")
    world.lag = 45
    reacts, idle = world.submit(0), world.submit(0, user="ben")
    world.hooks["mailed"] = lambda: setattr(reacts, "loads", [1])
    world.run("20m")
    assert (len(warnings(world)), reacts.job.live, idle.job.live) == (warned, True, not warned)
    assert warned or world.verdict(idle).reason.endswith("stale: the newest is 45s old")


@pytest.mark.parametrize(("lag", "cancelled"), [(120, [(124, "1")]), (180, [])])
def test_a_reading_over_two_minutes_old_warns_and_does_not_cancel(world, lag, cancelled):
    world.lag = lag
    job = world.submit(0)
    world.run("4h")
    assert (warnings(world), world.cancelled) == ([60 + lag // 60], cancelled)
    assert cancelled or world.verdict(job).exclusion == "old_readings"


def test_a_store_that_falls_behind_and_catches_up_leaves_no_gap(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used"})
    world.submit(0)
    for world.lag in (0, 600, 0):
        world.run("15m")
    world.run("2h")
    assert world.cancelled == [(120, "1")]


@pytest.mark.parametrize("slow", ["read", "lookup"])
@pytest.mark.parametrize("seconds", [61, 400])
def test_a_slow_cycle_cancels_on_a_new_reading(world, slow, seconds):
    world.submit(0)
    world.run("119m")
    world.hooks[slow] = lambda: world.advance(seconds)
    world.run("1m")
    assert len(world.cancelled) == 1


def test_cycles_that_are_always_slow_still_cancel(world):
    world.submit(0)
    for _ in range(30):
        world.hooks["read"] = lambda: world.advance(240)
        world.run("1m")
    assert (len(warnings(world)), len(world.cancelled)) == (1, 1)


def wake(world, job):
    job.loads = [0, 1]
    world.advance(2)


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        (wake, Obstacle.WOKE_UP),
        (lambda world, job: job.silent_nodes.add("node2"), Obstacle.STALE),
        (lambda world, job: world.down.add("read"), Obstacle.STALE),
        (lambda world, job: setattr(job, "mapping", Mapping.STRAY), Obstacle.UNACCOUNTED),
        (lambda world, job: (job.lose_state(), world.advance(1)), Obstacle.UNACCOUNTED),
        (lambda world, job: world.hooks.update(read=lambda: world.clock.advance(100)), Obstacle.STALE),
        (lambda world, job: world.down.add("lookup"), Obstacle.NOT_RUNNING),
    ],
)
def test_what_the_last_reading_shows_spares_the_job_and_is_explained(world, change, obstacle):
    job = world.submit(0, 0, nodes=2)
    world.hooks["lookup"] = lambda: change(world, job)
    world.run("120m")
    assert (world.cancelled, world.verdict(job).obstacle, world.verdict(job).step) == ([], obstacle, None)


def test_a_reading_of_another_run_confirms_nothing(world):
    job = world.submit(0)
    readings = job.readings
    world.hooks["lookup"] = lambda: setattr(job, "readings", lambda: [replace(one, restarts=1) for one in readings()])
    world.run("120m")
    assert (world.cancelled, world.verdict(job).exclusion) == ([], "not_confirmed")


def test_work_seen_only_in_the_last_reading_ends_the_warning(world):
    job = world.submit(0)
    world.hooks["lookup"] = lambda: (setattr(job, "loads", [1]), world.advance(600), setattr(job, "loads", [0]))
    world.run("121m")
    assert (world.cancelled, len(world.mailed("all_clear"))) == ([], 1)


def test_a_pause_that_begins_and_ends_within_a_cycle_counts(world):
    world.submit(0)
    world.hooks["lookup"] = lambda: write_switch(world.state_dir, PauseSwitch(False, world.clock.wall(), "root"))
    world.run("4h")
    assert world.cancelled == [(182, "1")]


@pytest.mark.parametrize(("lag", "within"), [(0, 120), (60, 60), (120, 10)])
def test_the_scheduler_gets_only_the_time_that_the_reading_has_left(world, lag, within):
    world.lag, given, cancel = lag, [], world.cancel
    world.cancel = lambda job, reason, seconds: (given.append(seconds), cancel(job, reason, seconds))
    world.submit(0)
    world.run("3h")
    assert given == [within]


def test_a_job_that_the_scheduler_stalls_over_holds_up_no_other(world):
    stuck, other, lookup = world.submit(0), world.submit(0), world.lookup

    def stalling(jobid):
        if jobid == stuck.job.jobid:
            world.advance(61)
            raise SchedulerError("timed out")
        return lookup(jobid)

    world.lookup = stalling
    world.run("120m")
    assert (world.cancelled, world.verdict(other).obstacle) == ([], Obstacle.RETRY)
    world.run("1m")
    assert [jobid for _, jobid in world.cancelled] == ["2"]


def away(world, minutes):
    world.advance(minutes * 60)


def blind(world, minutes):
    world.down.add("read")
    world.run(f"{minutes}m")


def one_node_silent(world, minutes):
    world.jobs[0].silent_nodes.add("node2")
    world.run(f"{minutes}m")


def mend(world, *, restart):
    world.down.clear()
    world.jobs[0].silent_nodes.clear()
    if restart:
        world.restart()


@pytest.mark.parametrize("gap", [away, blind, one_node_silent])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("load", [0.8, 0])
def test_after_a_gap_longer_than_the_window_the_owner_is_warned_anew(world, gap, restart, load):
    job = world.submit(0, 0, nodes=2)
    world.run("110m")
    for minutes, job.loads in ((2, [0, 0]), (480, [load, 0]), (8, [0, 0])):
        gap(world, minutes)
    mend(world, restart=restart)
    world.run("4h")
    first, second = warnings(world)
    assert (first, second > 600, world.cancelled) == (60, True, [(second + 60, "1")])
    assert len(world.mailed("all_clear")) == bool(load)


@pytest.mark.parametrize("gap", [away, blind])
@pytest.mark.parametrize(("minutes", "warned"), [(0.5, 1), (2, 2)])
def test_work_in_a_short_gap_adds_to_the_work_before_it(make_world, gap, minutes, warned):
    """Five minutes and two make a window at 12%, which has passed when the readings return."""
    world = make_world(IDLE_RULE | {"cancel_after": "2h"})
    job = world.submit(0)
    for duration, job.loads in (("61m", [0]), ("5m", [1]), ("44m", [0])):
        world.run(duration)
    for duration, job.loads in ((2, [minutes / 2]), (30, [0])):
        gap(world, duration)
    mend(world, restart=False)
    world.run("4h")
    assert (len(warnings(world)), len(world.cancelled)) == (warned, 1)


def test_a_gap_that_only_the_agents_clock_shows_ends_the_warning(world):
    job = world.submit(0)
    world.run("110m")
    job.advance(2 * 3600)  # the evaluator's host was off, and its clock says nothing of that
    world.run("3h")
    assert len(warnings(world)) == 2


def test_work_right_after_a_suspension_ends_the_warning(world):
    job = world.submit(0)
    world.run("110m")
    job.change(last_suspend=1.0)
    job.loads = [1]
    world.run("7m")
    job.change(state=State.SUSPENDED, last_suspend=2.0)
    world.run("2h")
    job.loads = [0]
    job.change(state=State.RUNNING)
    world.run("3h")
    assert (warnings(world), world.cancelled) == ([60, 297], [(357, "1")])


def test_an_owner_whose_warning_lapsed_is_told_no_deadline_and_still_gets_the_all_clear(world):
    job = world.submit(0)
    world.run("70m")
    job.loads = [None]
    world.run("10m")
    verdict = world.verdict(job)
    assert (verdict.status, verdict.warned, verdict.deadline) == (Status.UNKNOWN, False, None)
    assert "its last warning no longer counts" in verdict.reason
    job.loads = [1]
    world.run("1h")
    assert world.mailed("all_clear") == [(86, ["1"])]


def test_a_gap_repeats_no_warning_that_had_no_deadline(make_world):
    world = make_world(mode="warn")
    world.submit(0)
    world.run("70m")
    away(world, 300)
    world.run("3h")
    assert warnings(world) == [60]
