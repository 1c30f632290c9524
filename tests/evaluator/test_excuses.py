"""The keys that spare a job for its memory or its GPUs' model, played on a fake clock."""

import pytest

from jobwarden.model.readings import Mapping
from jobwarden.model.units import GIB
from jobwarden.model.verdict import Status
from tests.support.world import IDLE_RULE


def test_a_server_with_its_model_loaded_is_spared_until_a_window_after_it_unloads(make_world):
    world = make_world(IDLE_RULE | {"unless_gpu_memory_above": "25%"})
    server, empty, unread = (world.submit(0) for _ in range(3))
    empty.gpu_memory, unread.gpu_memory = 20 * GIB, None
    world.run("3h")
    assert world.cancelled == [(120, "2")]
    assert [world.verdict(job).status for job in (server, unread)] == [Status.CLEAR, Status.UNKNOWN]
    server.gpu_memory = 0
    world.run("3h")
    assert [(jobid, minute in (300, 301)) for minute, jobid in world.cancelled[1:]] == [("1", True)]


def test_a_warned_job_that_loads_its_model_at_the_last_moment_is_cleared(make_world):
    world = make_world(IDLE_RULE | {"unless_gpu_memory_above": "60%"})
    job = world.submit(0)
    world.run("119m")
    world.hooks["lookup"] = lambda: (setattr(job, "gpu_memory", 70 * GIB), world.advance(1))
    world.run("5m")
    assert (world.cancelled, world.mailed("all_clear")) == ([], [(120, ["1"])])


def test_a_job_with_the_default_memory_is_not_told_to_ask_for_less(make_world):
    world = make_world(
        {"name": "memory", "metric": "memory", "below": "60%", "over": "1h", "unless_default_memory": True}
    )
    world.submit(default_memory=True)
    world.submit()
    world.run("2h")
    assert [jobids for _, jobids in world.mailed("warn")] == [["2"]]


@pytest.mark.parametrize(
    ("selector", "cancelled"),
    [
        ({"match": {"gpu_models": ["a10"]}}, ["1"]),
        ({"match": {"gpu_models": ["*A10*"]}}, ["1", "2"]),
        ({"exempt": [{"gpu_models": ["A100"]}]}, ["1"]),
    ],
)
def test_a_gpu_whose_model_is_not_known_is_not_judged_by_model(make_world, selector, cancelled):
    world = make_world(IDLE_RULE | selector)
    for model in ("NVIDIA A10", "NVIDIA A100-SXM4-80GB", ""):
        world.submit(0).model = model
    world.run("3h")
    assert [jobid for _, jobid in world.cancelled] == cancelled
    assert world.verdict(world.jobs[2]).status is Status.UNKNOWN


def test_never_used_remembers_each_gpu_over_a_restart(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used", "gpus": "any"})
    both, one = world.submit(0.5, 0), world.submit(0.5, 0)
    world.run("2m")
    both.loads = [0, 0.5]
    world.run("2m")
    both.loads = one.loads = [0, 0]
    world.run("100m")
    world.restart()
    world.run("2h")
    assert world.cancelled == [(120, "2")]
    assert world.mails[-1][3][0].action.verdict.accused == ("GPU-2-1",)


def test_a_job_that_had_used_some_gpu_before_the_rule_came_is_spared(make_world):
    world = make_world()
    job = world.submit(0.5, 0.5)
    world.run("5m")
    job.loads = [0, 0]
    world.reload(IDLE_RULE | {"only_if": "never_used", "gpus": "any"})
    world.run("3h")
    assert world.mails == []


def test_work_under_an_unproven_mapping_still_spares_a_job_from_never_used_after_a_restart(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used"})
    job = world.submit(0)
    world.run("10m")
    job.loads, job.mapping = [1], Mapping.UNPROVEN
    world.run("20m")
    job.loads, job.mapping = [0], Mapping.PROVEN
    world.run("2h")
    world.restart()
    world.run("3h")
    assert (world.mails, world.cancelled) == ([], [])
