"""A large cluster, in small: two jobs fill a turn."""

import pytest

from jobwarden.evaluator import turns
from jobwarden.model.job import Allocation, State
from jobwarden.model.metrics import Signal
from tests.support.world import IDLE_RULE, fake_job


@pytest.fixture(autouse=True)
def small_turns(monkeypatch):
    monkeypatch.setattr(turns, "JOBS_A_TURN", 2)


def on_own_node(world, load, **fields):
    fake = world.submit(load, **fields)
    fake.change(nodes=(Allocation(f"gpu{len(world.jobs)}-a100", 4, ("0",)),))
    return fake


@pytest.mark.parametrize(("nodes", "cycles"), [(1, 1), (2, 1), (5, 3), (20, 10), (500, 10)])
def test_each_node_has_one_turn_in_a_round(nodes, cycles):
    jobs = [fake_job("1", 0, [], nodes=nodes).job]
    round_ = [turns.turn_of(cycle, jobs) for cycle in range(7, 7 + cycles)]
    assert sorted(node for turn in round_ for node in turn.detailed) == sorted(held.node for held in jobs[0].nodes)
    assert sum(turn.includes(jobs[0]) for turn in round_) == 1


def test_a_node_keeps_its_turn_while_others_leave():
    whole, part = (turns.turn_of(3, [fake_job("1", 0, [], nodes=nodes).job]) for nodes in (500, 300))
    assert part.detailed == whole.detailed & part.nodes
    assert 30 < len(whole.detailed) < 70


def test_turns_delay_no_warning_and_no_cancellation(world):
    idle = [on_own_node(world, 0) for _ in range(3)]
    for _ in range(20):
        on_own_node(world, 0.5)
    for _ in range(20):
        world.run("7m")
        world.restart()
    jobids = [fake.job.jobid for fake in idle]
    assert world.mailed("warn") == [(60, jobids)]
    assert world.cancelled == [(120, jobid) for jobid in jobids]


def test_a_round_saves_every_job_with_its_details(world):
    for _ in range(20):
        on_own_node(world, 0.5)
    world.run("12m")
    nodes = [node for record in world.ledger.live_runs() for node in record.usage.nodes.values()]
    assert [node.last(Signal.CPUS) for node in nodes] == [4] * 20


def test_a_job_that_ends_between_its_turns_is_saved_whole(world):
    jobs = [on_own_node(world, 0.5) for _ in range(20)]
    world.run("3m")
    for fake in jobs[:5]:
        fake.change(state=State.COMPLETED)
    world.run("1m")
    ended = world.ledger.runs_where("state = ?", [State.COMPLETED])
    assert [node.total(Signal.CPU) for record in ended for node in record.usage.nodes.values()] == [4 * 180] * 5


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
def test_a_busy_node_counts_before_its_turn_has_told_its_cpus(make_world, restart):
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
