"""What is on record before the scheduler is asked to cancel, and what is made of its answer."""

import pytest
from msgspec.structs import replace

from jobwarden.model.job import State
from jobwarden.schedulers.base import SchedulerError
from tests.evaluator.test_conditions import pause
from tests.evaluator.test_recovery import crash
from tests.support.world import IDLE_RULE, Crash

BRIEF = IDLE_RULE | {"over": "10m", "cancel_after": "10m"}  # cancels at minute 20


@pytest.fixture
def world(make_world):
    return make_world(BRIEF)


def outcomes(world):
    return [outcome for kind, outcome in world.actions() if kind == "cancel"]


def answer_with(world, job, *, refuses=False, **change):
    """The cancel command changes the job in this way. Returns the minutes at which it is run."""
    minutes = []

    def cancel(*_):
        minutes.append(world.minute)
        job.change(**change)
        if refuses:
            raise SchedulerError("it timed out")

    world.cancel = cancel
    return minutes


def test_a_ledger_that_fails_just_before_the_intent_is_written_stops_the_cancellation(world):
    world.submit(0)
    world.hooks["lookup"] = lambda: world.ledger.db.execute("PRAGMA query_only = ON")
    world.run("20m")
    assert (world.calls.count("lookup"), world.cancelled) == (1, [])


def test_a_crash_under_the_cancel_command_leaves_the_intent_and_the_wait_for_a_retry(world):
    world.submit(0)
    world.hooks["cancel"] = crash
    with pytest.raises(Crash):
        world.run("20m")
    world.restart()
    assert outcomes(world) == ["intended"]
    world.run("5m")
    assert world.cancelled == [(23, "1")]


def test_an_intent_stays_open_while_one_rules_warning_stands(make_world):
    world = make_world(BRIEF, IDLE_RULE | {"name": "slow"})
    world.submit(0)
    world.hooks["cancel"] = crash
    with pytest.raises(Crash):
        world.run("20m")
    world.restart()
    world.run("5m")
    assert outcomes(world) == ["done"]


@pytest.mark.parametrize(
    ("refuses", "state", "outcome"),
    [
        (False, State.CANCELLED, "done"),
        (False, State.ENDED, "done"),
        (False, State.FAILED, "done"),
        (False, State.COMPLETED, "failed"),
        (False, State.CHANGING, "intended"),
        (False, State.RUNNING, "intended"),
        (True, State.CANCELLED, "done"),
        (True, State.ENDED, "unknown"),
        (True, State.FAILED, "failed"),
        (True, State.CHANGING, "intended"),
        (True, State.RUNNING, "failed"),
    ],
)
def test_only_a_job_that_the_request_ended_is_told_of_and_counts_against_its_array(make_world, refuses, state, outcome):
    world = make_world(BRIEF | {"hold_array_after": 1})
    answer_with(world, world.submit(0, jobid="1_0", array="1"), refuses=refuses, state=state)
    world.run("20m")
    done = outcome == "done"
    assert (outcomes(world), len(world.mailed("cancel")), world.held) == ([outcome], done, ["1"] * done)
    assert ("scheduler" in world.health.failing()) is refuses


@pytest.mark.parametrize(("state", "outcome"), [(State.RUNNING, "failed"), (State.CHANGING, "intended")])
def test_a_job_that_plainly_runs_10_minutes_after_the_request_was_not_cancelled(world, state, outcome):
    answer_with(world, world.submit(0), state=state)
    world.run("30m")
    assert outcomes(world) == ["intended"]
    world.run("1m")
    assert outcomes(world)[0] == outcome


def test_a_refused_retry_does_not_undo_a_request_that_was_taken(world):
    job = world.submit(0)
    answer_with(world, job)
    world.run("20m")
    answer_with(world, job, refuses=True, state=State.ENDED)
    world.run("3m")
    assert outcomes(world) == ["done"]


def test_the_end_of_the_next_run_is_not_taken_for_the_outcome(world):
    answer_with(world, world.submit(0), state=State.FAILED, restarts=1)
    world.run("20m")
    assert (outcomes(world), world.mailed("cancel")) == (["unknown"], [])


def test_an_outcome_that_cannot_be_read_is_found_in_the_next_cycle(world):
    answer_with(world, job := world.submit(0), state=State.ENDED)
    lookup = world.lookup
    world.lookup = lambda jobid: lookup(jobid) if job.job.live else world._call("outcome")
    world.down.add("outcome")
    world.run("20m")
    assert (outcomes(world), "scheduler" in world.health.failing()) == (["intended"], True)
    world.restart()
    world.run("1m")
    assert (outcomes(world), len(world.mailed("cancel"))) == (["done"], 1)


def test_the_wait_for_a_retry_is_three_cycles_and_doubles_up_to_the_window(world):
    minutes = answer_with(world, world.submit(0), refuses=True)
    world.run("50m")
    assert minutes == [20, 23, 29, 39, 49]


@pytest.mark.parametrize(("call", "source"), [("lookup", "scheduler"), ("read", "telemetry")])
def test_a_last_check_that_fails_shows_as_a_failing_source(world, call, source):
    world.submit(0)
    world.hooks["lookup"] = lambda: world.down.add(call)
    world.run("20m")
    assert (world.cancelled, list(world.health.failing())) == ([], [source])


def test_after_a_pause_the_scheduler_is_asked_about_no_further_job(world):
    for _ in range(2):
        world.submit(0)
    world.hooks["cancelled"] = lambda: pause(world)
    world.run("20m")
    assert (world.cancelled, world.calls.count("lookup")) == ([(20, "1")], 2)


def test_an_extension_that_only_the_last_check_sees_survives_a_crash(make_world):
    world = make_world(BRIEF | {"max_extension": "1h"})
    job = world.submit(0)
    world.lookup = lambda jobid: replace(job.job, comment="jobwarden:idle-ok=1h")
    world.run("20m")
    world.restart()
    del world.lookup
    world.run("30m")
    assert (world.cancelled, world.actions()) == ([], [("warn", "done"), ("extension", "done")])


@pytest.mark.parametrize(("apart", "held"), [(3600, ["1"]), (86400, [])])
def test_a_cancellation_counts_against_its_array_for_a_day(make_world, apart, held):
    world = make_world(BRIEF | {"hold_array_after": 2})
    world.advance(86400)
    for task in range(2):
        world.submit(0, jobid=f"1_{task}", array="1")
        world.run("20m")
        world.advance(apart)
    assert (len(world.cancelled), world.held) == (2, held)
