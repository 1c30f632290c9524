"""What each cycle saves, so that a crash forgets nothing that spares a job."""

import pytest

from jobwarden.ledger.database import LedgerError
from jobwarden.model.job import Allocation
from tests.support.world import IDLE_RULE


def on_own_node(world, load, **fields):
    fake = world.submit(load, **fields)
    fake.change(nodes=(Allocation(f"gpu{len(world.jobs)}-a100", 4, ("0",)),))
    return fake


def unreadable(*_):
    raise LedgerError("disk I/O error")


def test_restarts_delay_no_warning_and_no_cancellation(world):
    idle = [on_own_node(world, 0) for _ in range(3)]
    for _ in range(20):
        on_own_node(world, 0.5)
    for _ in range(20):
        world.run("7m")
        world.restart()
    jobids = [fake.job.jobid for fake in idle]
    assert world.mailed("warn") == [(60, jobids)]
    assert world.cancelled == [(120, jobid) for jobid in jobids]


def test_every_verdict_is_saved_in_every_cycle(world):
    for _ in range(1200):
        on_own_node(world, 0.5)
    world.run("2m")
    assert {(run.judged, run.job.elapsed) for run in world.ledger.live_runs()} == {(world.clock.wall(), 120)}


def test_a_crash_does_not_forget_which_jobs_were_busy_before_an_outage(world):
    jobs = [on_own_node(world, 0, user=f"user{number}") for number in range(20)]
    world.run("20m")
    for fake in jobs:
        fake.loads = [1]
    world.run("1m")
    for fake in jobs:
        fake.loads = [0]
    world.advance(600)
    world.restart()
    world.run("3h")
    assert (len(world.mailed("hold")), world.cancelled) == (1, [])


def test_a_crash_does_not_forget_a_short_burst_of_work(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used", "grace": "2h"})
    jobs = [on_own_node(world, 0, user=f"user{number % 2}") for number in range(20)]
    world.run("100m")
    for fake in jobs:  # each in a minute of its own, which a restart may skip
        fake.loads = [0.15]
        world.run("1m")
        fake.loads = [0]
    world.restart()
    world.run("2h")
    assert (world.mails, world.cancelled) == ([], [])


@pytest.mark.parametrize("restart", [False, True])
def test_a_busy_node_counts_from_its_first_reading(make_world, restart):
    over = "1h" if restart else "2m"
    world = make_world({"name": "cpu", "metric": "cpu_utilization", "below": "30%", "over": over})
    for number in range(20):
        fake = world.submit(nodes=2)
        fake.change(nodes=tuple(Allocation(f"{kind}{number}", 4) for kind in ("idle", "busy")))
        fake.idle_nodes = {f"idle{number}"}
    world.run("100m")
    if restart:
        world.restart()
    world.run("80m")
    assert world.mails == []
    assert {record.verdicts[0].status for record in world.ledger.live_runs()} == {"clear"}


def test_a_crash_does_not_forget_that_a_warning_ended(world):
    jobs = [on_own_node(world, 0, user=f"user{number % 2}") for number in range(20)]
    world.run("70m")
    world.reload(IDLE_RULE | {"exempt": [{"partitions": ["gpu"]}]})
    world.run("1m")
    world.restart()
    assert [world.verdict(fake).warned for fake in jobs] == [False] * 20


def test_a_crash_does_not_forget_an_extension_or_a_suspension(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    jobs = [on_own_node(world, 0, user=f"user{number % 2}") for number in range(20)]
    world.run("30m")
    for fake in jobs[:10]:
        fake.change(comment="jobwarden:idle-ok=2h")
    for fake in jobs[10:]:
        fake.change(last_suspend=1.0)
    world.run("1m")
    cases = [record.policy_state for record in world.ledger.live_runs()]
    assert [(bool(policy_state.extensions), policy_state.last_suspend) for policy_state in cases] == [
        (True, None)
    ] * 10 + [(False, 1.0)] * 10


def test_a_crash_right_after_a_warning_does_not_forget_it(make_world):
    world = make_world(IDLE_RULE | {"over": "10m", "cancel_after": "10m"})
    job = world.submit(0)
    world.run("10m")
    world.restart()
    assert world.verdict(job).warned
    world.run("10m")
    assert (world.mailed("warn"), world.cancelled) == ([(10, ["1"])], [(20, "1")])


def with_unsaved_work(make_world):
    """A warned job that used its GPU briefly while the ledger could not be written, as it still cannot."""
    world = make_world(IDLE_RULE | {"only_if": "never_used", "over": "10m", "cancel_after": "10m"})
    job = world.submit(0)
    world.run("15m")
    world.ledger.db.execute("PRAGMA query_only = ON")
    for job.loads in ([0.15], [0]):
        world.run("1m")
    return world, job


@pytest.mark.parametrize("writable", ["when it drops out", "when it is back"])
def test_a_job_that_drops_out_of_one_answer_keeps_what_could_not_be_saved(make_world, writable):
    world, job = with_unsaved_work(make_world)
    for moment, world.jobs in (("when it drops out", []), ("when it is back", [job])):
        if moment == writable:
            world.ledger.db.execute("PRAGMA query_only = OFF")
        world.run("1m")
    world.run("30m")
    assert (world.cancelled, world.verdict(job).status) == ([], "clear")


def test_a_ledger_that_cannot_be_read_either_loses_nothing_that_could_not_be_saved(make_world):
    world, job = with_unsaved_work(make_world)
    world.submit(1)
    world.jobs.reverse()
    world.ledger.latest_runs = unreadable
    world.run("1m")
    del world.ledger.latest_runs
    world.ledger.db.execute("PRAGMA query_only = OFF")
    world.run("30m")
    assert (world.cancelled, world.verdict(job).status) == ([], "clear")


def test_a_restart_does_not_take_a_long_past_at_low_use_for_a_burst_of_work(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used", "over": "10m", "cancel_after": "20m"})
    world.submit(0.08)
    for duration in ("1m", "24m"):
        world.run(duration)
        world.restart()
    world.run("5m")
    assert world.cancelled == [(30, "1")]
