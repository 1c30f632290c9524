"""A `cpu_utilization` rule that cancels, played on a fake clock."""

import pytest

from jobwarden.model.readings import Mapping
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.report.status import build_status, render_status
from tests.evaluator.test_replay import replay
from tests.support.world import IDLE_RULE

CPU_RULE = IDLE_RULE | {"name": "notebooks", "metric": "cpu_utilization", "below": "2%"}


@pytest.fixture
def world(make_world):
    return make_world(CPU_RULE)


def submit(world, *loads, cpu_load=0.0, **facts):
    job = world.submit(*loads, **facts)
    job.cpu_load = cpu_load
    return job


def test_a_forgotten_notebook_is_cancelled_and_a_job_with_a_gpu_only_warned(world):
    submit(world, cpu_load=0.001)
    submit(world, cpu_load=0.03)
    with_gpu, unlisted = submit(world, 0), submit(world, unlisted_gpus=True)
    world.run("5h")
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1", "3", "4"])], [(120, "1")])
    assert [world.verdict(job).deadline for job in (with_gpu, unlisted)] == [None, None]


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        ({"io_wait": 0.5}, Status.CLEAR, "it waited for I/O or a CPU on node1 50% of the time"),
        ({"outside_load": 1.0}, Status.UNKNOWN, "is in no job did work"),
        ({"io_wait": None}, Status.UNKNOWN, "does not tell whether the job waits for I/O"),
        ({"mapping": Mapping.STRAY}, Status.UNKNOWN, "ran on a GPU outside its allocation"),
        ({"silent_nodes": {"node2"}}, Status.UNKNOWN, "no reading from node2"),
    ],
)
def test_idle_cpus_alone_do_not_convict(world, change, status, reason):
    job = submit(world, nodes=2)
    vars(job).update(change)
    world.run("3h")
    assert (world.mails, world.cancelled, world.verdict(job).status) == ([], [], status)
    assert reason in world.verdict(job).reason


@pytest.mark.parametrize("work", ["cpu_load", "io_wait", "outside_load"])
def test_work_in_the_last_minute_spares_it(world, work):
    job = submit(world)
    world.run("119m")
    setattr(job, work, 0.1)
    world.run("1m")
    assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.WOKE_UP)


def test_a_node_that_gives_no_reading_when_it_is_read_again_spares_it(world):
    job = submit(world, nodes=2)
    world.run("119m")
    for silent in ({"node2"}, {"node1", "node2"}):
        world.hooks["lookup"] = lambda silent=silent: job.silent_nodes.update(silent)
        world.run("1m")
        assert (world.cancelled, world.verdict(job).obstacle) == ([], Obstacle.STALE)
        job.silent_nodes.clear()


@pytest.mark.parametrize("reason", ["unobserved", "no_readings", "cancel_failed", "owner_unreachable"])
def test_status_shows_a_job_with_no_gpu_that_cannot_be_enforced(world, reason):
    job = submit(world)
    submit(world, cpu_load=1.0)
    job.io_wait = None if reason == "unobserved" else 0.0  # an agent of an earlier release
    job.silent_nodes |= {"node1"} if reason == "no_readings" else set()
    world.down |= {"cancel_failed": {"cancel"}, "owner_unreachable": {"mail"}}.get(reason, set())
    world.run("130m")
    status = build_status(world.ledger.status(), world.ledger.health(), world.clock.wall())
    assert [(each.reason, each.gpus, each.examples) for each in status.excluded] == [(reason, 0, ["1"])]
    assert f"{reason}: 1 job with no GPU" in render_status(status)
    assert status.allocated_gpus == 0


def test_cpus_that_it_did_not_ask_for_do_not_count_against_it(world):
    submit(world, cpu_load=0.01, cpus=4, asked_cpus=1)
    world.run("3h")
    assert world.mails == []


def test_many_jobs_that_stop_together_are_held_until_cpu_jobs_work_again(make_world):
    world = make_world(CPU_RULE | {"match": {"max_gpus": 0}}, IDLE_RULE)
    jobs = [submit(world, cpu_load=1, user=f"user{number}") for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.cpu_load = 0
    world.run("10m")
    for number in range(9):
        world.submit(1, user=f"other{number}")
    world.run("4h")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]
    for job in jobs[1:]:
        job.cpu_load = 1
    world.run("4h")
    assert [jobid for _, jobid in world.cancelled] == ["1"]


def test_replay_counts_a_job_that_works_later_as_regret_and_a_reminder_as_no_warning(make_world):
    world = make_world(CPU_RULE | {"remind_before": "10m"}, mode="observe")
    _, sleeper = submit(world), submit(world)
    world.run("3h")
    sleeper.cpu_load = 0.5
    world.run("5m")
    fates = [(fate["action"], fate["warnings"], fate["regret"]) for fate in replay(world, "--json")]
    assert fates == [("cancel", ["notebooks"], False), ("cancel", ["notebooks"], True)]
