"""Crashes and outages at exact points of a cycle. tests/faults does the same to real processes."""

import pytest

from jobwarden.evaluator.runs import EARLIER_RUNS
from jobwarden.model.job import Allocation, State
from tests.support.world import Crash


def crash():
    raise Crash


@pytest.mark.parametrize(
    ("point", "warnings", "actions"),
    [
        ("mail", 1, [("warn", "unknown"), ("warn", "done"), ("cancel", "done")]),
        ("mailed", 2, [("warn", "unknown"), ("warn", "done"), ("cancel", "done")]),
        ("lookup", 1, [("warn", "done"), ("cancel", "done")]),
        ("cancel", 1, [("warn", "done"), ("cancel", "done")]),
        ("cancelled", 1, [("warn", "done"), ("cancel", "done")]),
    ],
)
def test_a_crash_loses_no_record_and_cancels_nothing_else(world, point, warnings, actions):
    world.submit(0)
    world.submit(0.5)
    world.hooks[point] = crash
    with pytest.raises(Crash):
        world.run("3h")
    world.restart()
    world.run("2h")
    assert world.actions() == actions
    assert (len(world.mailed("warn")), len(world.mailed("cancel"))) == (warnings, 1)
    ((minute, jobid),) = world.cancelled
    assert (jobid, minute - world.mailed("warn")[-1][0] >= 60) == ("1", True)


def test_an_intent_is_not_carried_out_later_on_a_job_that_woke_up(world):
    job = world.submit(0)
    world.hooks["cancel"] = crash
    with pytest.raises(Crash):
        world.run("3h")
    job.loads = [1]
    world.restart()
    world.run("8m")
    assert world.actions() == [("warn", "done"), ("cancel", "failed"), ("all_clear", "done")]
    world.run("1h")
    assert (world.cancelled, world.mailed("cancel")) == ([], [])


def test_a_run_that_is_requeued_under_the_cancel_command_is_not_said_to_be_cancelled(world):
    world.submit(0)
    world.hooks["cancelled"] = world.jobs.clear  # pending, and so not listed
    world.run("3h")
    assert (world.actions(), world.mailed("cancel")) == ([("warn", "done"), ("cancel", "unknown")], [])


def test_restarts_change_nothing(world):
    world.submit(0.05)
    for _ in range(20):
        world.run("7m")
        world.restart()
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"])], [(120, "1")])


def test_a_failed_query_is_not_an_empty_queue(world):
    world.submit(0)
    world.run("70m")
    world.down.add("queue")
    world.run("10m")
    assert [record.job.state for record in world.ledger.live_runs()] == [State.RUNNING]
    assert b'source="scheduler"} 0.0' in world.health.render()
    world.down.clear()
    world.run("1h")
    assert (len(world.mailed("warn")), world.cancelled) == (1, [(120, "1")])


def test_a_job_that_drops_out_of_one_answer_is_the_same_run_after(world):
    world.submit(0)
    world.run("70m")
    hidden, world.jobs = world.jobs, []
    world.run("1m")
    world.jobs = hidden
    world.run("2h")
    assert (len(list(world.ledger.runs_where("1"))), len(world.mailed("warn")), len(world.cancelled)) == (1, 1, 1)


def test_a_refused_cancellation_is_recorded_and_tried_ever_more_rarely(world):
    world.submit(0)
    world.down.add("cancel")
    world.run("6h")
    assert set(world.actions()) == {("warn", "done"), ("cancel", "failed")}
    assert (world.calls.count("cancel") < 10, world.mailed("cancel")) == (True, [])


def test_a_cancellation_notice_waits_out_a_mail_outage(world):
    world.submit(0)
    world.run("100m")
    world.down.add("mail")
    world.run("1h")
    world.restart()
    world.down.clear()
    world.run("1h")
    assert len(world.mailed("cancel")) == 1


def test_while_the_ledger_cannot_be_written_nothing_is_done_and_nothing_is_lost(world):
    world.submit(0)
    world.run("110m")
    world.ledger.db.execute("PRAGMA query_only = ON")
    brief = world.submit(1)
    world.run("10m")
    brief.change(state=State.COMPLETED)
    world.run("10m")
    world.jobs.remove(brief)
    world.run("10m")
    assert world.cancelled == []
    world.ledger.db.execute("PRAGMA query_only = OFF")
    world.run("1m")
    assert world.cancelled == [(141, "1")]
    assert [record.job.state for record in world.ledger.runs_where("raw_id = '2'")] == [State.COMPLETED]


def test_the_number_of_calls_does_not_grow_with_the_jobs(world):
    for _ in range(50):
        world.submit(1)
    world.run("2m")
    assert world.calls == ["queue", "read"] * 2


def test_old_records_are_pruned(make_world):
    world = make_world(retention={"jobs": "3h", "readings": "1h"})
    world.submit(0)
    world.submit(1)
    world.run("4h")
    world.jobs.pop(0)
    assert (len(world.actions()), len(world.ledger.cycles())) == (2, 61)
    world.run("2h")
    assert (world.actions(), [record.job.jobid for record in world.ledger.runs_where("1")]) == ([], ["2"])


def test_a_job_keeps_its_gpus_in_the_ledger_when_the_scheduler_forgets_them(world):
    job = world.submit(1, 1)
    world.run("5m")
    for state in (State.CHANGING, State.COMPLETED):
        job.change(state=state, nodes=(Allocation("node1", 4),), unlisted_gpus=True)
        world.run("1m")
    assert [(run.job.gpu_count, run.job.unlisted_gpus) for run in world.ledger.runs_where("1")] == [(2, False)]


def test_a_job_id_with_a_long_past_costs_no_more_than_any_other(world):
    job = world.submit(1, restarts=None, submitted=1.0)
    for _ in range(60):
        world.run("1m")
        job.change(started=world.clock.wall())
    loaded = []
    runs_where = world.ledger.runs_where
    world.ledger.runs_where = lambda *query: (loaded.append(run) or run for run in runs_where(*query))
    world.run("1m")
    assert len(loaded) == EARLIER_RUNS
    assert [record.run for record in runs_where("1")] == list(range(61))
