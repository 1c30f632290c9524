"""Jobs that are only just spared, and deadlines that come no sooner than they must."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import Allocation, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.verdict import Obstacle
from tests.support.world import IDLE_RULE

NEVER_USED = IDLE_RULE | {"only_if": "never_used"}
ANY_GPU = IDLE_RULE | {"gpus": "any"}


def warnings(world):
    return [minute for minute, _ in world.mailed("warn")]


def pause_for(world, seconds):
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", until=world.clock.wall() + seconds))


def delay_readings(world, node, seconds):
    """Only that node's readings are older than they seem."""
    read = world.read

    def late(one):
        return replace(one, age=one.age + seconds) if one.node == node else one

    world.read = lambda *args: {raw_id: list(map(late, readings)) for raw_id, readings in read(*args).items()}


def seconds_until(world, happened):
    for second in range(1, 200):
        world.run("1s")
        if happened():
            return second
    return None


def test_no_step_comes_a_second_early(make_world):
    world = make_world(IDLE_RULE | {"grace": "5s", "over": "20s", "cancel_after": "30s"}, interval="1s")
    world.submit(0)
    assert seconds_until(world, lambda: world.mails) == 25
    assert seconds_until(world, lambda: world.cancelled) == 30


def test_a_second_warning_comes_no_sooner_than_two_windows_after_the_first(make_world):
    world = make_world(IDLE_RULE | {"over": "20s"}, interval="1s")
    job = world.submit(0)
    for duration, job.loads in (("20s", [0]), ("3s", [1])):
        world.run(duration)
    job.loads = [0]
    assert seconds_until(world, lambda: len(warnings(world)) == 2) == 37


def test_a_timed_pause_starts_the_clock_again_when_it_ends(make_world):
    world = make_world(IDLE_RULE | {"over": "20s", "cancel_after": "30s"}, interval="1s")
    world.submit(0)
    world.run("40s")
    pause_for(world, 60)
    assert seconds_until(world, lambda: world.cancelled) == 90


def test_a_pause_stops_the_warnings_that_are_still_to_go_out(world):
    for user in ("ana", "ben"):
        world.submit(0, user=user)
    world.hooks["mailed"] = lambda: pause_for(world, 3600)
    world.run("61m")
    assert len(warnings(world)) == 1


def test_the_deadline_and_the_time_to_act_go_by_the_node_with_the_oldest_reading(world):
    given, cancel = [], world.cancel
    world.cancel = lambda job, reason, within: (given.append(within), cancel(job, reason, within))
    world.submit(0, 0, nodes=2)
    delay_readings(world, "node2", 60)
    world.run("130m")
    assert (world.cancelled, given) == ([(121, "1")], [60])


@pytest.mark.parametrize(("hours", "cancelled_at"), [("10:30-18:00", "10:30"), ("09:00-10:20", None)])
def test_the_hours_for_cancelling_count_to_the_minute(make_world, hours, cancelled_at):
    world = make_world(IDLE_RULE | {"cancel_hours": hours})
    world.clock.wall_time = datetime(2027, 1, 15, 8, 25).timestamp()
    world.submit(0)
    world.run("130m")
    assert world.cancelled == ([(125, "1")] if cancelled_at else [])


@pytest.mark.parametrize("ahead", ["scheduler", "agent"])
def test_the_grace_is_over_only_by_both_clocks(make_world, ahead):
    world = make_world(IDLE_RULE | {"grace": "30m"})
    job = world.submit(0)
    if ahead == "agent":
        job.advance(1200)
    job.change(elapsed=1200.0 if ahead == "scheduler" else 0.0)
    world.run("100m")
    assert warnings(world) == [90]


@pytest.mark.parametrize("burst", [[0.25, 0], [0, 0.25]])
def test_one_gpu_that_just_reaches_the_threshold_once_ends_never_used(make_world, burst):
    world = make_world(NEVER_USED | {"below": "25%"})
    job = world.submit(0, 0)
    for duration, job.loads in (("10m", [0, 0]), ("1m", burst), ("2h", [0, 0])):
        world.run(duration)
    assert world.mails == []


@pytest.mark.parametrize(("gap", "warned"), [("5m", 1), ("6m", 0)])
def test_never_used_tolerates_no_longer_gap_than_one_window_does(make_world, gap, warned):
    world = make_world(NEVER_USED)
    job = world.submit(0)
    for duration, job.loads in ((gap, [None]), ("70m", [0])):
        world.run(duration)
    assert len(warnings(world)) == warned


def test_time_under_an_unproven_mapping_is_not_idle_time(world):
    job = world.submit(0)
    for duration, job.mapping in (("1h", Mapping.UNPROVEN), ("1h", Mapping.PROVEN)):
        world.run(duration)
    assert warnings(world) == [116]


def test_a_stray_process_on_a_node_where_the_job_holds_no_gpu(world):
    job = world.submit(0, nodes=2)
    readings = job.readings
    job.readings = lambda: [one if one.gpus else replace(one, mapping=Mapping.STRAY) for one in readings()]
    world.run("70m")
    assert (world.mails, world.verdict(job).exclusion) == ([], "stray_process")


def test_a_job_that_gets_a_gpu_which_its_warning_did_not_name_is_warned_anew(world):
    job = world.submit(0, 0)
    for duration, gpus in (("100m", ("0",)), ("90m", ("0", "1"))):
        job.change(nodes=(Allocation("node1", 4, gpus),))
        world.run(duration)
    assert (warnings(world), world.cancelled) == ([60, 180], [])


def test_one_of_the_warned_gpus_that_wakes_up_spares_the_job(make_world):
    world = make_world(ANY_GPU)
    job = world.submit(0, 0)
    for duration, job.loads in (("119m", [0, 0]), ("1m", [0, 1])):
        world.run(duration)
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.WOKE_UP)


def test_a_warned_gpu_that_has_worked_is_no_longer_accused(make_world):
    world = make_world(ANY_GPU | {"cancel_after": "3h"})
    job = world.submit(0, 0)
    for duration, job.loads in (("60m", [0, 0]), ("10m", [1, 0]), ("70m", [0, 0])):
        world.run(duration)
    assert world.verdict(job).accused == ("GPU-1-1",)


def test_a_warning_lapses_when_one_of_its_gpus_may_have_worked(make_world):
    world = make_world(ANY_GPU)
    job = world.submit(0, 0)
    for duration, job.loads in (("60m", [0, 0]), ("10m", [None, 0]), ("60m", [0, 0])):
        world.run(duration)
    assert (world.cancelled, world.verdict(job).warned) == ([], False)


def test_work_in_a_gap_right_after_the_warning_adds_to_that_of_the_busiest_gpu(world):
    job = world.submit(0, 0)
    for duration, job.loads in (("10m", [0, 0]), ("5m", [0, 1]), ("45m", [0, 0])):
        world.run(duration)
    for seconds, job.loads in ((120, [0, 1]), (1800, [0, 0])):
        world.advance(seconds)
    world.run("1h")
    assert (warnings(world), world.cancelled) == ([60], [])


def test_a_gap_that_one_nodes_clock_alone_shows_ends_the_warning(world):
    job = world.submit(0, 0, nodes=2)
    world.run("110m")
    readings = job.readings

    def with_node1_behind():
        first, second = readings()
        return [replace(first, clock=first.clock - 7200, gpus=idle_for(first, first.clock - 7200)), second]

    def idle_for(reading, seconds):
        return tuple(replace(gpu, values=gpu.values | {Signal.GPU_OBSERVED: seconds}) for gpu in reading.gpus)

    job.advance(7200)
    job.readings = with_node1_behind
    world.run("1m")
    assert not world.verdict(job).warned


def test_a_run_time_that_falls_six_minutes_behind_is_a_suspension(world):
    job = world.submit(0)
    world.run("110m")
    job.change(elapsed=job.job.elapsed - 360)
    world.run("20m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.NOT_RUNNING)


def test_an_extension_is_not_used_up_before_the_job_runs(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    job = world.submit(0, comment="jobwarden:idle-ok=90m")
    for duration, state in (("30m", State.SUSPENDED), ("100m", State.RUNNING)):
        job.change(state=state)
        world.run(duration)
    assert warnings(world) == [121]


def test_a_token_that_is_removed_and_written_again_counts_again(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    job = world.submit(0)
    for duration, comment in (("1m", "jobwarden:idle-ok=1h"), ("1m", ""), ("130m", "jobwarden:idle-ok=1h")):
        job.change(comment=comment)
        world.run(duration)
    assert warnings(world) == [121]


def test_an_owner_with_no_name_is_spared_if_one_of_the_exemptions_could_fit(make_world):
    world = make_world(IDLE_RULE | {"exempt": [{"users": ["ana"], "qos": ["class"]}, {"users": ["ben"]}]})
    world.submit(0, user="4711", owner_unknown=True)
    world.run("70m")
    assert world.mails == []


def test_an_arrays_other_tasks_wait_for_the_whole_of_cancel_after(make_world):
    world = make_world(IDLE_RULE | {"over": "10m"})
    for task in range(2):
        world.submit(0, jobid=f"1_{task}", array="1")
        world.run("40m")
    assert warnings(world) == [10, 70]


@pytest.mark.parametrize("change", [{"jobid": "1_2"}, {"nodes": (Allocation("node1", 2, ("0",)),)}])
def test_a_job_whose_id_or_allocation_has_just_changed_is_spared(world, change):
    job = world.submit(0)
    world.lookup = lambda jobid: replace(job.job, **change)
    world.run("120m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.NOT_RUNNING)


def test_a_job_that_the_scheduler_no_longer_knows_is_spared(world):
    job = world.submit(0)
    world.lookup = lambda jobid: None
    world.run("120m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.NOT_RUNNING)
