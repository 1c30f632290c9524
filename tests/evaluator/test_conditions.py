"""Each condition for cancelling, failing alone, keeps the job and is named."""

import pytest

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.verdict import Obstacle
from tests.support.world import IDLE_RULE


def pause(world, **fields):
    write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", **fields))


def resume(world):
    write_switch(world.state_dir, PauseSwitch(False, world.clock.wall(), "root"))


@pytest.mark.parametrize("load", [0, 0.05, 0.09])
def test_with_every_condition_met_the_job_is_cancelled(world, load):
    world.submit(load, load, nodes=2)
    world.submit(0.1)
    world.submit(0, 0.9)
    world.run("4h")
    assert world.mailed("warn") == [(60, ["1"])]
    assert world.cancelled == [(120, "1")]
    assert world.mailed("cancel") == [(120, ["1"])]
    assert world.actions() == [("warn", "done"), ("cancel", "done")]


@pytest.mark.parametrize(
    ("rule", "mode"),
    [
        (IDLE_RULE, "warn"),
        (IDLE_RULE | {"mode": "warn"}, "enforce"),
        (IDLE_RULE | {"mode": "enforce"}, "warn"),
        (IDLE_RULE | {"cancel_after": None}, "enforce"),
    ],
)
def test_1_a_mode_or_rule_that_only_warns(make_world, rule, mode):
    world = make_world(rule, mode=mode)
    job = world.submit(0)
    world.run("4h")
    assert (world.cancelled, world.mailed("warn")) == ([], [(60, ["1"])])
    assert (world.verdict(job).obstacle, world.verdict(job).deadline) == (Obstacle.MODE, None)


def test_1_observe_mode_only_records(make_world):
    world = make_world(mode="observe")
    world.submit(0)
    world.run("4h")
    assert (world.cancelled, world.mails, world.posts) == ([], [], [])
    assert world.actions() == [("warn", "rehearsed"), ("cancel", "rehearsed")]


def test_1_a_pause_stops_both_and_its_end_starts_the_clock_again(world):
    warned = world.submit(0)
    world.run("110m")
    pause(world)
    world.submit(0)
    world.run("2h")
    assert (world.cancelled, len(world.mails), world.verdict(warned).obstacle) == ([], 1, Obstacle.PAUSED)
    resume(world)
    world.run("2h")
    assert [minute >= 290 for minute, _ in world.cancelled] == [True, True]


def test_1_a_timed_pause_ends_by_itself(world):
    world.submit(0)
    pause(world, until=world.clock.wall() + 3 * 3600)
    world.run("5h")
    assert world.mailed("warn") == [(180, ["1"])]
    assert len(world.cancelled) == 1


def test_1_a_pause_in_the_middle_of_a_cycle_counts(world):
    world.submit(0)
    world.hooks["lookup"] = lambda: pause(world)
    world.run("3h")
    assert "lookup" in world.calls
    assert world.cancelled == []


def test_1_an_unreadable_switch_is_a_pause(world):
    job = world.submit(0)
    (world.state_dir / "pause.json").write_bytes(b"\xff{")
    world.run("3h")
    assert world.verdict(job).obstacle is Obstacle.PAUSED


def test_2_a_warning_that_was_not_accepted(world):
    job = world.submit(0)
    world.down.add("mail")
    world.run("6h")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.NOT_WARNED)
    assert world.calls.count("mail") < 15
    world.down.clear()
    world.run("3h")
    ((warned, _),), ((cancelled, _),) = world.mailed("warn"), world.cancelled
    assert cancelled - warned == 60


@pytest.mark.parametrize("first_mode", ["observe", "warn"])
def test_2_a_warning_from_a_milder_mode(make_world, first_mode):
    world = make_world(mode=first_mode)
    world.submit(0)
    world.run("4h")
    world.reload(mode="enforce")
    world.run("2h")
    assert (world.mailed("warn")[-1], world.cancelled) == ((241, ["1"]), [(301, "1")])


def test_2_a_warning_for_the_rule_as_it_used_to_be(world):
    world.submit(0)
    world.run("100m")
    world.reload(IDLE_RULE | {"cancel_after": "30m"})
    world.run("1h")
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"]), (101, ["1"])], [(131, "1")])


def test_2_exempting_someone_else_leaves_a_warning_standing(world):
    world.submit(0)
    world.run("100m")
    world.reload(IDLE_RULE | {"exempt": [{"users": ["ben"]}]})
    world.run("1h")
    assert (len(world.mailed("warn")), world.cancelled) == (1, [(120, "1")])


def test_2_a_warning_for_the_run_before_a_requeue(world):
    job = world.submit(0)
    world.run("119m")
    job.requeue(world.clock.wall())
    world.run("3h")
    assert (world.mailed("warn")[1], world.cancelled) == ((179, ["1"]), [(239, "1")])
    assert [(record.run, record.job.state) for record in world.ledger.all_runs()] == [
        (0, State.REQUEUED),
        (1, State.CANCELLED),
    ]


def test_3_the_deadline_has_not_come(world):
    job = world.submit(0)
    world.run("119m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.DEADLINE)
    assert world.verdict(job).deadline == world.mails[0][3][0].action.verdict.deadline == world.clock.wall() + 60


@pytest.mark.parametrize(("gap", "warned", "cancelled"), [("5m", [60], 120), ("30m", [60, 180], 240)])
def test_3_a_gap_in_which_the_job_may_have_worked_ends_the_warning(world, gap, warned, cancelled):
    job = world.submit(0)
    world.run("90m")
    job.loads = [None]
    world.run(gap)
    job.loads = [0]
    world.run("3h")
    assert ([minute for minute, _ in world.mailed("warn")], world.cancelled) == (warned, [(cancelled, "1")])


def test_3_clear_ends_the_warning(world):
    job = world.submit(0)
    world.run("90m")
    job.loads = [1]
    world.run("3h")
    assert (world.cancelled, world.mailed("all_clear")) == ([], [(96, ["1"])])


def test_3_other_gpus_than_those_warned_of(make_world):
    world = make_world(IDLE_RULE | {"gpus": "any"})
    job = world.submit(0, 0.11)
    world.run("70m")
    job.loads = [0.3, 0]
    world.run("55m")
    assert world.cancelled == []
    world.run("3h")
    first, second = (notices[0].action.verdict.accused for _, kind, _, notices in world.mails if kind == "warn")
    assert (first, second) == (("GPU-1-0",), ("GPU-1-1",))
    assert world.cancelled[0][0] - world.mailed("warn")[1][0] == 60


@pytest.mark.parametrize("seen", [True, False])
def test_3_a_suspension_starts_window_and_clock_again(world, seen):
    job = world.submit(0)
    world.run("110m")
    job.change(state=State.SUSPENDED if seen else State.RUNNING, last_suspend=None if seen else world.clock.wall())
    world.run("1m")
    job.change(state=State.RUNNING)
    world.run("3h")
    assert world.cancelled == [(231, "1")]


def test_3_an_evaluator_away_for_longer_than_the_window(world):
    world.submit(0)
    world.run("110m")
    world.advance(2 * 3600)
    world.restart()
    world.run("2h")
    assert (world.mailed("warn")[1:], world.cancelled) == ([(231, ["1"])], [(291, "1")])


@pytest.mark.parametrize("step", [-86400, 86400, 10 * 365 * 86400])
def test_3_the_wall_clock_does_not_count(world, step):
    world.submit(0)
    world.submit(1).change(state=State.COMPLETED)
    world.run("70m")
    world.clock.wall_time += step
    world.restart()
    world.run("2h")
    assert world.cancelled == [(120, "1")]
    assert len(list(world.ledger.all_runs())) == 2


def test_3_a_reboot_starts_the_clock_again(world):
    world.submit(0)
    world.run("110m")
    world.clock.boot_id = "second"
    world.restart()
    world.run("2h")
    assert world.cancelled == [(171, "1")]


def test_4_stale_readings(world):
    job = world.submit(0)
    world.run("119m")
    world.down.add("read")
    world.run("2h")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.STALE)


def test_4_readings_that_stand_still_after_the_deadline(make_world):
    world = make_world(IDLE_RULE | {"cancel_only_if_waiting": True})
    job = world.submit(0)
    world.run("130m")
    frozen = job.readings()
    job.readings, world.waiting = lambda: frozen, frozenset(["gpu"])
    world.run("1m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.STALE)


@pytest.mark.parametrize(("awake", "asleep"), [("1m", "0"), ("2m", "5m")])
def test_4_a_job_that_has_just_woken_up(world, awake, asleep):
    job = world.submit(0)
    world.run("119m" if asleep == "0" else "113m")
    job.loads = [0.2 if asleep == "0" else 1]
    world.run(awake)
    job.loads = [0]
    world.run(asleep)
    assert (world.minute, world.cancelled, world.verdict(job).obstacle) == (120, [], Obstacle.WOKE_UP)


def test_4_a_job_that_woke_up_while_the_scheduler_was_slow(world):
    job = world.submit(0)

    def stall():
        job.loads = [1]
        world.advance(300)

    world.hooks["lookup"] = stall
    world.run("3h")
    assert ("lookup" in world.calls, world.cancelled) == (True, [])


@pytest.mark.parametrize(
    "fault",
    [
        lambda job: setattr(job, "mapping", Mapping.UNPROVEN),
        lambda job: setattr(job, "mapping", Mapping.STRAY),
        lambda job: setattr(job, "index_shift", 1),
        lambda job: job.silent_nodes.add("node2"),
        lambda job: job.change(unlisted_gpus=True),
    ],
)
@pytest.mark.parametrize("after", ["0", "119m"])
def test_5_a_gpu_that_is_not_accounted_for(world, fault, after):
    job = world.submit(0, 0, nodes=2)
    world.run(after)
    fault(job)
    world.run("3h")
    assert (world.cancelled, len(world.mails)) == ([], after != "0")
    assert world.verdict(job).obstacle in (Obstacle.UNACCOUNTED, Obstacle.STALE)


def test_5_an_unobserved_gpu_beside_the_idle_one(make_world):
    world = make_world(IDLE_RULE | {"gpus": "any"})
    job = world.submit(0, None)
    world.run("3h")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.UNACCOUNTED)


@pytest.mark.parametrize(
    "change",
    [
        {"state": State.SUSPENDED},
        {"state": State.CHANGING},
        {"state": State.COMPLETED},
        {"restarts": 1},
        {"started": 1.0},
        {"user": "ben"},
        {"last_suspend": 5.0},
        {"qos": "urgent"},
        {"comment": "see jobwarden:idle-ok=2h please"},
    ],
)
def test_6_the_scheduler_shows_something_else_just_before(make_world, change):
    world = make_world(IDLE_RULE | {"max_extension": "4h", "exempt": [{"qos": ["urgent"]}]})
    job = world.submit(0)
    world.hooks["lookup"] = lambda: job.change(**change)
    world.run("120m")
    assert ("lookup" in world.calls, world.cancelled) == (True, [])


def test_6_the_scheduler_cannot_be_asked_again(world):
    world.submit(0)
    world.down.add("lookup")
    world.run("3h")
    assert ("lookup" in world.calls, world.cancelled) == (True, [])


def test_7_an_id_that_names_more_than_the_job(world):
    job = world.submit(0, jobid="1+0", protected="it is part of a heterogeneous job")
    world.run("4h")
    assert (world.cancelled, world.mailed("warn")) == ([], [(60, ["1+0"])])
    assert (world.verdict(job).obstacle, world.verdict(job).deadline) == (Obstacle.PROTECTED, None)


def test_8_the_hourly_limit_counts_an_array_once_and_survives_a_restart(make_world):
    world = make_world(limits={"cancels_per_hour": 2})
    for task in range(3):
        world.submit(0, jobid=f"1_{task}", array="1")
    world.submit(0)
    last = world.submit(0)
    world.run("121m")
    world.restart()
    world.run("10m")
    assert [jobid for _, jobid in world.cancelled] == ["1_0", "1_1", "1_2", "4"]
    assert world.verdict(last).obstacle is Obstacle.LIMIT
    world.run("1h")
    assert world.cancelled[-1] == (180, "5")


def outage(world, users, others=0):
    jobs = [world.submit(0.9, user=user) for user in users]
    for number in range(others):
        world.submit(0.9, user=f"other{number}")
    world.run("30m")
    for job in jobs:
        job.loads = [0]
    return jobs


def test_8_a_hold_stops_everything_until_the_jobs_recover(world):
    idle = world.submit(0)
    world.run("60m")
    jobs = outage(world, "aabbc")
    world.run("2h")
    world.restart()
    world.run("3h")
    assert (world.cancelled, world.verdict(idle).obstacle) == ([], Obstacle.HOLD)
    assert [kind for _, kind, _, _ in world.mails] == ["warn", "hold"]
    for job in jobs:
        job.loads = [0.9]
    world.run("2h")
    ((ended, _),) = world.mailed("hold_end")
    assert world.cancelled == [(ended + 61, "1")]


def test_8_nobody_is_warned_for_the_outage_once_it_is_over(world):
    *others, straggler = outage(world, "aabbc")
    world.run("3h")
    for jobs in (others, [straggler]):
        for job in jobs:
            job.loads = [0.9]
        world.run("10m")
    world.run("2h")
    assert [kind for _, kind, _, _ in world.mails] == ["hold", "hold_end"]


def test_8_an_admin_ends_a_hold(world):
    outage(world, "aabbc")
    world.run("20m")
    resume(world)
    world.run("3h")
    assert (len(world.mailed("hold")), len(world.cancelled)) == (1, 5)


def test_8_an_outage_that_began_while_the_evaluator_was_away(world):
    outage(world, "aabbc")
    world.advance(3 * 3600)
    world.restart()
    world.run("3h")
    assert [kind for _, kind, _, _ in world.mails] == ["hold"]


@pytest.mark.parametrize(("users", "others"), [("aabc", 0), ("aaabb", 0), ("aabbc", 3)])
def test_8_too_few_for_a_hold(world, users, others):
    outage(world, users, others)
    world.run("3h")
    assert (world.mailed("hold"), len(world.cancelled)) == ([], len(users))
