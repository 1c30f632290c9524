"""Rare turns of events, none of which may cost a working job, a record or an owner's inbox."""

import pytest
from msgspec.structs import replace

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import Allocation, State
from jobwarden.model.units import DAY, GIB, HOUR
from jobwarden.model.verdict import Obstacle
from jobwarden.notify.base import UnconfirmedError
from jobwarden.policy.extension import requested
from jobwarden.schedulers.lsf.values import size
from tests.support.world import IDLE_RULE


def set_loads(jobs, load):
    for job in jobs:
        job.loads = [load]


def outage(world, users="aabbc"):
    jobs = [world.submit(0.9, user=user) for user in users]
    world.run("30m")
    set_loads(jobs, 0)
    world.run("10m")
    assert len(world.mailed("hold")) == 1
    return jobs


def reboot(world, away, wall_error=0):
    world.advance(away)
    world.clock.wall_time += wall_error
    world.began -= world.clock.uptime - 30
    world.clock.boot_id, world.clock.uptime = "second", 30
    world.restart()


def test_a_warning_that_named_no_deadline_never_leads_to_cancelling(world):
    job = world.submit(0, protected="it is part of a heterogeneous job")
    world.run("130m")
    job.change(protected=None)
    world.run("3h")
    last = [notices[0] for _, kind, _, notices in world.mails if kind == "warn"][-1]
    assert last.action.verdict.deadline is not None
    assert world.cancelled == [(world.mailed("warn")[-1][0] + 60, "1")]


def test_a_busy_gpu_on_a_node_where_the_scheduler_lists_none(world):
    job = world.submit(0, 1, nodes=2)
    told = job.job.nodes[0], Allocation("node2", 4)
    queue = world.queue
    world.queue = lambda: replace(queue(), jobs=[replace(job.job, nodes=told)])
    world.run("2h")
    assert (world.mails, world.verdict(job).obstacle) == ([], Obstacle.UNACCOUNTED)


def test_two_nodes_that_report_one_uuid(world):
    job = world.submit(0, 1, nodes=2)
    gpu = job._gpu
    job._gpu = lambda index: replace(gpu(index), gpu="GPU-00000000")
    world.run("3h")
    assert (world.mails, world.verdict(job).obstacle) == ([], Obstacle.UNACCOUNTED)


def test_a_reading_that_arrives_late_does_not_speak_for_the_present(make_world):
    world = make_world(IDLE_RULE | {"cancel_only_if_waiting": True})
    job = world.submit(0)
    world.run("130m")
    world.down.add("read")
    world.run("1m")
    last = job.readings()
    job.readings, job.loads = lambda: last, [1]
    world.run("4m")
    world.down.clear()
    world.waiting = frozenset(["gpu"])
    world.run("1m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.STALE)


@pytest.mark.parametrize("key", ["accounts", "qos"])
def test_an_exemption_holds_although_slurm_lowers_the_case(make_world, key):
    world = make_world(IDLE_RULE | {"exempt": [{key: ["Physics"]}]})
    job = world.submit(0, account="physics", qos="physics")
    world.run("3h")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.EXEMPT)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("1h 30m", 90), ("1 hour 30 minutes please", 90), ("2h 30 samples", 120), ("'2h'", 120), ("2h_run7", 120)],
)
def test_an_extension_as_people_write_it(text, minutes):
    assert requested(f"jobwarden:idle-ok={text}") == [minutes * 60]


def test_a_hold_outlasts_an_empty_answer_of_the_scheduler(world):
    outage(world)
    world.run("2h")
    hidden, world.jobs = world.jobs, []
    world.run("1m")
    world.jobs = hidden
    world.run("4h")
    assert (world.cancelled, world.mailed("warn")) == ([], [])


def test_a_hold_ends_with_its_last_job(world):
    for job in outage(world):
        job.change(state=State.TIMEOUT)
    world.submit(0)
    world.run("3h")
    assert (len(world.mailed("hold_end")), len(world.cancelled)) == (1, 1)


def test_a_hold_covers_the_jobs_that_the_outage_reaches_later(world):
    later = [world.submit(0.9, user=user) for user in "ddee"]
    first = outage(world)
    set_loads(later, 0)
    world.run("20m")
    for job in first:
        job.change(state=State.TIMEOUT)
    world.run("4h")
    assert (world.cancelled, [kind for _, kind, _, _ in world.mails]) == ([], ["hold"])


def test_a_hold_ends_by_itself_after_its_rule_was_renamed(world):
    jobs = outage(world)
    world.reload(IDLE_RULE | {"name": "renamed"})
    world.run("20m")
    assert world.mailed("hold_end") == []
    set_loads(jobs, 0.9)
    world.run("20m")
    assert len(world.mailed("hold_end")) == 1


@pytest.mark.parametrize("mishap", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_an_old_resume_that_is_read_again_ends_no_hold(world, mishap):
    old = PauseSwitch(False, world.clock.wall(), "root")
    write_switch(world.state_dir, old)
    outage(world)
    mishap(world.state_dir / "pause.json")
    world.run("1m")
    write_switch(world.state_dir, old)
    world.run("3h")
    assert (world.cancelled, world.mailed("hold_end")) == ([], [])


def test_a_reboot_with_the_clock_ahead_uses_up_no_extension_and_deletes_no_record(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    world.submit(1).change(state=State.COMPLETED)
    job = world.submit(0)
    world.run("70m")
    world.jobs.pop(0)
    job.change(comment="jobwarden:idle-ok=4h")
    world.run("1m")
    reboot(world, away=60, wall_error=3650 * DAY)
    world.run("4h")
    assert (world.cancelled, len(list(world.ledger.all_runs()))) == ([], 2)
    world.run("2h")
    assert len(world.cancelled) == 1


def test_a_reboot_with_the_clock_behind_stretches_no_window(make_world):
    world = make_world(IDLE_RULE | {"below": "20%"})
    job = world.submit(0)
    world.run("55m")
    job.loads = [1]
    reboot(world, away=3 * HOUR, wall_error=-DAY)
    world.run("5m")
    assert world.mails == []


def test_a_notice_is_not_repeated_while_the_ledger_cannot_be_written(world):
    world.submit(0)
    world.run("119m")
    world.hooks["mailed"] = lambda: world.ledger.db.execute("PRAGMA query_only = ON")
    world.run("30m")
    world.ledger.db.execute("PRAGMA query_only = OFF")
    world.run("5m")
    world.restart()
    world.run("5m")
    assert len(world.mailed("cancel")) == 1


def test_a_notice_that_the_server_takes_and_never_confirms_is_repeated_once(world):
    world.submit(0)
    world.run("119m")
    deliver = world.mail_owner

    def unconfirmed(notices):
        deliver(notices)
        raise UnconfirmedError("no reply")

    world.mail_owner = unconfirmed
    world.run("6h")
    assert len(world.mailed("cancel")) == 2


def test_a_rehearsed_cancellation_swallows_no_all_clear(make_world):
    memory = {"name": "memory", "metric": "memory", "below": "60%", "over": "30m"}
    world = make_world(IDLE_RULE | {"mode": "observe"}, memory)
    job = world.submit(0)
    world.run("119m")
    job.memory *= 2
    world.run("5m")
    assert world.mailed("all_clear") == [(120, ["1"])]


@pytest.mark.parametrize("restart", [False, True])
def test_a_suspension_that_only_the_run_time_shows(world, restart):
    job = world.submit(0)
    world.run("70m")
    job.change(state=State.SUSPENDED)
    world.advance(55 * 60)
    job.change(state=State.RUNNING)
    if restart:
        world.restart()
    world.run("130m")
    assert world.cancelled == [(246, "1")]


@pytest.mark.parametrize("restart", [False, True])
def test_a_window_begins_after_a_resumption_that_fell_between_two_cycles(world, restart):
    job = world.submit(0)
    world.run("10m")
    job.change(state=State.SUSPENDED)
    world.run("10m")
    world.advance(4 * 60)
    job.change(state=State.RUNNING)
    if restart:
        world.restart()
    world.run("130m")
    assert (world.mailed("warn"), world.cancelled) == ([(84, ["1"])], [(144, "1")])


def test_a_memory_limit_too_large_to_store_stops_nothing(world):
    world.submit(1, memory_bytes=size("9999999999 T"))
    world.submit(1, memory_bytes=size("4 G"))
    world.run("2m")
    assert [run.job.memory_bytes for run in world.ledger.live_runs()] == [None, 4 * GIB]


def test_an_absurd_clock_in_a_first_reading_stops_nothing(make_world):
    world = make_world({"name": "memory", "metric": "memory", "below": "60%", "over": "5m"})
    job = world.submit(0)
    job.clock = 1e18
    world.run("1m")
    job.clock = 60.0
    world.run("10m")
    assert len(world.mailed("warn")) == 1


def test_a_job_that_comes_back_is_known_after_the_clock_was_set_back(make_world):
    world = make_world()
    job = world.submit(0)
    world.run("5m")
    world.clock.wall_time -= 86400
    job.requeue(world.clock.wall())
    world.hooks["cancelled"] = lambda: job.change(state=State.RUNNING) or job.requeue(world.clock.wall())
    world.run("5h")
    assert (len(world.cancelled), len(world.requeued)) == (1, 1)
