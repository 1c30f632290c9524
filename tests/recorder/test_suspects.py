"""A load that answers warning after warning and holds almost no memory is shown to admins, and to nobody else."""

import pytest

from jobwarden.model.job import State
from jobwarden.model.units import GIB
from tests.recorder.watched import IDLES, TRAINS
from tests.support.world import IDLE_RULE

RULE = IDLE_RULE | {"over": "20m", "cancel_after": "40m", "remind_before": "39m"}
SPINS = TRAINS | {"vram": 1.4 * GIB}


def answer(world, job, *stages, after="2m"):
    """Idles until it is warned, and then plays the stages."""
    world.set(job, IDLES)
    for _ in range(400):
        world.run("1m")
        if world.verdict(job).warned:
            return world.play(job, (after, IDLES), *stages)
    pytest.fail("the job was not warned")


def test_a_light_load_after_each_warning_is_listed_and_changes_nothing(watch):
    world = watch(RULE)
    job = world.start(TRAINS)
    world.run("30m")
    for _ in range(3):
        assert world.suspects() == []
        answer(world, job, ("15m", SPINS))
        world.restart()
    (row,) = world.suspects()
    assert (row.jobid, row.user) == ("1", "ana")
    assert row.evidence == (
        "3 warnings in a row to this job were each ended by a new load, after 5m, 5m, 5m. "
        "It held at most 1.4 GiB of GPU memory."
    )
    assert ({kind for kind, _ in world.actions()}, world.cancelled) == ({"warn", "all_clear"}, [])
    assert [mail for mail in world.server.mails if "dodge" in mail.text or "in a row" in mail.text] == []


def test_so_is_an_owner_who_does_it_once_in_each_job(watch):
    world = watch(RULE)
    for _ in range(3):
        job = world.start(IDLES)
        answer(world, job, ("15m", SPINS))
        job.change(state=State.COMPLETED, ended=world.clock.wall())
    (row,) = world.suspects()
    assert (row.jobid, "this owner, on jobs 1, 2, 3," in row.evidence) == ("3", True)


HONEST = {
    "restarts the training": [[("15m", TRAINS)]] * 3,
    "takes a while to fill the memory": [[("15m", SPINS)]] * 2 + [[("8m", SPINS), ("10m", TRAINS)]],
    "runs a short, large test": [[("1m", TRAINS), ("14m", SPINS)]] * 3,
    "runs two small tests, and then the real thing": [[("15m", SPINS)]] * 2 + [[("15m", TRAINS)], [("15m", SPINS)]],
    "comes back late": [[("20m", IDLES), ("15m", SPINS)]] * 3,
    "has a GPU that gives no memory figure": [[("15m", SPINS | {"vram": 0})]] * 3,
}


@pytest.mark.parametrize("answers", HONEST.values(), ids=HONEST)
def test_an_honest_owner_is_not_listed(watch, monkeypatch, answers):
    monkeypatch.setitem(IDLES, "vram", 0)
    world = watch(RULE)
    job = world.start(IDLES)
    for stages in answers:
        answer(world, job, *stages)
    world.run("15m")
    assert (world.actions().count(("all_clear", "done")), world.suspects()) == (len(answers), [])


def test_one_fix_of_many_small_jobs_counts_once(watch):
    world = watch(RULE)
    jobs = [world.start(IDLES) for _ in range(4)]
    world.run("23m")
    for job in jobs:
        world.set(job, SPINS)
    world.run("30m")
    assert (world.actions().count(("all_clear", "done")), world.suspects()) == (4, [])


def test_a_warning_that_nobody_got_is_answered_by_nobody(watch):
    world = watch(RULE, mode="observe")
    world.play(world.start(IDLES), *[("23m", IDLES), ("15m", SPINS)] * 4)
    assert (world.actions().count(("warn", "rehearsed")) >= 3, world.suspects()) == (True, [])
