"""Odd jobs, readings and sets of rules that must not keep an idle job from being cancelled."""

import pytest
from msgspec.structs import replace

from jobwarden.model.job import Allocation, Queue
from jobwarden.model.metrics import Signal
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.notify.base import DeliveryError
from tests.evaluator.test_saving import unreadable
from tests.support.world import IDLE_RULE

BRIEF = IDLE_RULE | {"over": "10m", "cancel_after": "10m"}  # cancels at minute 20
WARNING_RULES = [
    {"name": metric, "metric": metric, "below": "1%", "over": "10m"}
    for metric in ("gpu_memory", "cpu_utilization", "memory")
]


@pytest.fixture
def world(make_world):
    return make_world(BRIEF)


def leave_out(job, signal):
    def without(part):
        return replace(part, values={key: value for key, value in part.values.items() if key is not signal})

    readings = job.readings
    job.readings = lambda: [replace(without(one), gpus=tuple(map(without, one.gpus))) for one in readings()]


@pytest.mark.parametrize("silent", [set(), {"node2"}])
def test_a_node_on_which_the_job_holds_no_gpu_needs_no_reading(world, silent):
    world.submit(0, nodes=2).silent_nodes = silent
    world.run("20m")
    assert world.cancelled == [(20, "1")]


@pytest.mark.parametrize(("scheduler", "agent"), [(None, 0), (0, None)])
def test_a_scheduler_or_agent_that_counts_no_restarts(world, scheduler, agent):
    job = world.submit(0, restarts=scheduler)
    readings = job.readings
    job.readings = lambda: [replace(one, restarts=agent) for one in readings()]
    world.run("20m")
    assert world.cancelled == [(20, "1")]


@pytest.mark.parametrize(
    "signal", [Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_MEMORY, Signal.CPU, Signal.CPUS, Signal.MEMORY_LIMIT]
)
def test_a_signal_that_one_job_lacks_is_unknown_and_stops_no_other_job(make_world, signal):
    world = make_world(BRIEF, *WARNING_RULES)
    world.submit(0)
    odd, sliced = world.submit(1, 1, nodes=2), world.submit(1)
    sliced.sliced = True
    for job in (odd, sliced):
        leave_out(job, signal)
    world.run("20m")
    assert world.cancelled == [(20, "1")]
    assert sorted(world.verdict(odd, rule).status for rule in range(4)) == [Status.CLEAR] * 3 + [Status.UNKNOWN]


@pytest.mark.parametrize("signal", [Signal.CPU, Signal.MEMORY])
def test_a_signal_that_stops_coming_and_a_reading_that_repeats_stop_no_other_job(make_world, signal):
    world = make_world(BRIEF, *WARNING_RULES)
    world.submit(0)
    losing, frozen = world.submit(1), world.submit(1)
    world.run("5m")
    last = frozen.readings()
    frozen.readings = lambda: last
    leave_out(losing, signal)
    world.run("2m")
    del losing.readings
    world.run("13m")
    assert world.cancelled == [(20, "1")]


def test_a_job_that_the_scheduler_places_nowhere_stops_no_other(make_world):
    world = make_world(BRIEF, *WARNING_RULES)
    world.submit(0)
    nowhere, scrape = world.submit(0), world._scrape
    nowhere.change(nodes=())
    world._scrape = lambda nodes: scrape()
    world.run("20m")
    assert (world.cancelled, world.verdict(nowhere, 2).obstacle) == ([(20, "1")], Obstacle.UNACCOUNTED)


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_a_job_whose_gpus_are_all_unobserved_stops_no_other(make_world, gpus):
    world = make_world(BRIEF | {"gpus": gpus})
    world.submit(0)
    world.submit(None, None)
    world.run("20m")
    assert world.cancelled == [(20, "1")]


def test_an_exclusive_job_with_a_silent_node_stops_no_other(make_world):
    world = make_world(BRIEF | {"gpus": "mean"})
    world.submit(0)
    world.submit(0, 0, 0, 0, nodes=2, unasked_gpus=2).silent_nodes = {"node2"}
    world.run("20m")
    assert world.cancelled == [(20, "1")]


def test_a_mean_under_the_threshold_cancels_although_one_gpu_is_over_it(make_world):
    world = make_world(BRIEF | {"gpus": "mean"})
    world.submit(0, 0.15)
    world.run("20m")
    assert world.cancelled == [(20, "1")]


def test_memory_and_cpu_in_use_do_not_end_never_used(make_world):
    world = make_world(BRIEF | {"only_if": "never_used"}, *WARNING_RULES)
    world.submit(0)
    world.run("20m")
    assert world.cancelled == [(20, "1")]


def test_a_token_counts_for_nothing_under_a_rule_that_allows_no_extension(world):
    job = world.submit(0)
    world.run("19m")
    job.change(comment="jobwarden:idle-ok=1h")
    world.run("1m")
    assert world.cancelled == [(20, "1")]


def test_rehearsed_cancellations_use_up_none_of_the_hourly_limit(make_world):
    rehearsed = BRIEF | {"name": "trial", "mode": "observe", "cancel_after": "5m", "match": {"users": ["ben"]}}
    world = make_world(BRIEF | {"match": {"users": ["ana"]}}, rehearsed, limits={"cancels_per_hour": 1})
    for user in ("ana", "ben"):
        world.submit(0, user=user)
    world.run("20m")
    assert (("cancel", "rehearsed") in world.actions(), world.cancelled) == (True, [(20, "1")])


@pytest.mark.parametrize(
    "keys",
    [{"mode": "observe", "cancel_after": "12m"}, {"mode": "warn", "over": "10m"}, {"cancel_only_if_waiting": True}],
)
def test_an_earlier_rule_that_does_not_cancel_holds_back_no_later_one(make_world, keys):
    world = make_world(BRIEF, BRIEF | {"name": "early", "over": "4m", "cancel_after": "4m"} | keys)
    world.submit(0)
    world.run("20m")
    assert world.cancelled == [(20, "1")]


def test_a_last_check_that_fails_leaves_the_verdicts_of_other_rules_alone(make_world):
    world = make_world(BRIEF, *WARNING_RULES)
    job = world.submit(0)
    world.down.add("lookup")
    world.run("20m")
    assert [world.verdict(job, rule).obstacle for rule in range(2)] == [Obstacle.NOT_RUNNING, None]


def test_a_rule_on_cpus_weighs_each_node_by_its_cpus_and_needs_no_gpu_mapping(make_world):
    world = make_world({"name": "cpu", "metric": "cpu_utilization", "below": "30%", "over": "10m"})
    job = world.submit(nodes=2, unlisted_gpus=True)
    job.change(nodes=(Allocation("node1", 4), Allocation("node2", 12)))
    job.idle_nodes, readings = {"node2"}, job.readings
    job.readings = lambda: [
        replace(one, values=one.values | {Signal.CPUS: held.cpus})
        for one, held in zip(readings(), job.job.nodes, strict=True)
    ]
    world.run("12m")
    assert (world.verdict(job).status, world.verdict(job).use) == (Status.BREACH, pytest.approx(0.25))


def test_a_rule_that_is_added_while_a_node_is_silent_stops_no_other_job(world):
    world.submit(0)
    odd = world.submit(1)
    world.run("5m")
    odd.silent_nodes = {"node1"}
    world.reload(BRIEF, *WARNING_RULES)
    world.run("15m")
    assert world.cancelled == [(20, "1")]


def test_an_array_is_warned_under_a_rule_with_no_deadline(make_world):
    world = make_world(BRIEF | {"cancel_after": None})
    world.submit(0, jobid="1_0", array="1")
    world.run("20m")
    assert world.actions() == [("warn", "done")]


def test_a_job_that_the_scheduler_lists_twice_is_one_run(world):
    world.submit(0)
    queue = world.queue
    world.queue = lambda: Queue(queue().jobs * 2, world.waiting)
    world.run("20m")
    assert (len(list(world.ledger.all_runs())), world.cancelled) == (1, [(20, "1")])


def test_a_ledger_that_cannot_be_read_for_a_new_job_costs_the_others_nothing(world):
    world.submit(0)
    world.run("18m")
    world.submit(1)
    world.jobs.reverse()
    world.ledger.latest_runs = unreadable
    world.run("1m")
    assert (world.health.failing(), len(list(world.ledger.live_runs()))) == (["ledger"], 1)
    del world.ledger.latest_runs
    world.run("1m")
    assert world.cancelled == [(20, "1")]


def test_a_mail_server_that_stays_down_shows_as_failing_until_it_takes_the_warning(make_world):
    world = make_world(BRIEF, email={"sender": "hpc@example.org", "domain": "example.org"})
    world.greet = lambda: world._call("mail", DeliveryError)
    world.submit(0)
    world.down.add("mail")
    world.run("10m")
    assert world.health.failing() == ["mail"]
    world.restart()
    world.run("2m")
    assert world.health.failing() == ["mail"]
    world.down.clear()
    world.run("1m")
    assert (world.health.failing(), len(world.mailed("warn"))) == ([], 1)


def test_the_metric_counts_the_gpus_that_are_unobserved_or_no_longer_read(world):
    world.submit(1, None)
    silent = world.submit(1, 1, prefix="other")
    world.run("2m")
    silent.silent_nodes = {"other1"}
    world.run("10m")
    assert b'jobwarden_evaluator_unobserved_gpus{cluster="lab"} 3.0' in world.health.render()
