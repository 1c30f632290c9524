"""GPUs that a job did not ask for, MIG slices, AMD GPUs, and work that belongs to no job."""

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.report.ending import ON_AMD
from jobwarden.report.explain import build_explanation
from tests.support.world import IDLE_RULE


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_a_job_that_asked_for_no_gpu_is_only_warned(make_world, gpus):
    world = make_world(IDLE_RULE | {"gpus": gpus})
    job = world.submit(0, 0, 0, 0, unasked_gpus=4)
    world.run("4h")
    verdict = world.verdict(job)
    assert (world.mailed("warn"), world.cancelled, verdict.deadline) == ([(60, ["1"])], [], None)
    assert (verdict.obstacle, "--exclusive" in verdict.reason) == (Obstacle.PROTECTED, True)


@pytest.mark.parametrize(("gpus", "cancelled"), [("all", "1"), ("mean", "12"), ("any", "123")])
def test_a_job_is_judged_by_as_many_gpus_as_it_asked_for(make_world, gpus, cancelled):
    world = make_world(IDLE_RULE | {"gpus": gpus})
    for loads in ((0, 0, 0, 0), (0, 0.15, 0, 0), (0, 0, 0.9, 0), (0, 0.12, 0, 0.12)):
        world.submit(*loads, unasked_gpus=2)
    world.run("4h")
    assert (world.mailed("warn"), [jobid for _, jobid in world.cancelled]) == ([(60, [*cancelled])], [*cancelled])


@pytest.mark.parametrize("gpus", ["any", "mean"])
@pytest.mark.parametrize("after", ["70m", "119m"])
def test_work_on_any_of_the_gpus_held_spares_a_job_that_asked_for_one(make_world, gpus, after):
    world = make_world(IDLE_RULE | {"gpus": gpus})
    job = world.submit(0, 0, 0, 0, unasked_gpus=3)
    world.run(after)
    job.loads = [0, 0, 0.15, 0]
    world.run("3h")
    assert (world.cancelled, len(world.mailed("all_clear"))) == ([], 1)


def test_a_warning_from_before_the_unasked_gpus_were_known_cancels_nothing(make_world):
    world = make_world(IDLE_RULE | {"gpus": "any"})
    job = world.submit(0, 0.9)
    world.run("110m")
    job.change(unasked_gpus=1)
    world.run("3h")
    assert (world.cancelled, world.verdict(job).status) == ([], Status.CLEAR)


def on_slice(world, load, **facts):
    job = world.submit(load)
    vars(job).update(facts, sliced=True)
    return job


@pytest.mark.parametrize(("trusted", "cancelled"), [([], ["2"]), (["mig"], ["1", "2"])])
def test_a_slice_with_a_process_is_idle_only_on_trusted_hardware(make_world, trusted, cancelled):
    world = make_world(trusted_hardware=trusted)
    false_zero = on_slice(world, 1, false_zero=True)
    on_slice(world, 0, has_process=False)
    busy = on_slice(world, 0.5)
    world.run("3h")
    assert ([jobid for _, jobid in world.cancelled], world.verdict(busy).status) == (cancelled, Status.CLEAR)
    assert trusted or (world.verdict(false_zero).status, world.verdict(false_zero).use) == (Status.UNKNOWN, None)


@pytest.mark.parametrize("after", ["61m", "119m"])
def test_a_process_that_starts_on_a_warned_slice_spares_it(world, after):
    job = on_slice(world, 0, has_process=False)
    world.run(after)
    job.has_process = True
    world.run("3h")
    assert world.cancelled == []


def test_withdrawing_trust_spares_a_slice_at_once(make_world):
    world = make_world(trusted_hardware=["mig"])
    on_slice(world, 1, false_zero=True)
    world.run("119m")
    world.reload(trusted_hardware=[])
    world.run("3h")
    assert world.cancelled == []


def test_a_slice_under_an_agent_of_the_last_release_is_never_idle(world):
    job = on_slice(world, 0, has_process=False)
    gpu = job._gpu
    job._gpu = lambda index: (found := gpu(index), found.values.pop(Signal.GPU_VACANT))[0]
    world.run("3h")
    assert (world.mails, world.verdict(job).exclusion) == ([], "untrusted_mig")


@pytest.mark.parametrize("action", ["cancel", "requeue_hold"])
def test_a_job_with_an_amd_gpu_is_only_warned_and_everyone_is_told_why(make_world, action):
    world = make_world(IDLE_RULE | {"action": action, "gpus": "any"}, trusted_hardware=["mig"])
    job = world.submit(0, 0.9, nodes=2, comment="jobwarden:signal=USR1@60")
    job.amd = {1}
    world.run("3h")
    job.silent_nodes = {"node2"}
    world.run("2h")
    world.restart()
    world.run("5m")
    job.silent_nodes = set()
    world.run("3h")
    assert (world.cancelled, world.requeued, world.signals) == ([], [], [])
    ((*_, (notice,)),) = world.mails
    assert (notice.action.verdict.deadline, notice.notes) == (None, [ON_AMD])
    (record,) = world.ledger.live_runs()
    assert build_explanation(record, [], world.ledger.status(), world.clock.wall()).notes == [ON_AMD]
    assert [(each.reason, each.gpus) for each in world.ledger.health().coverage.excluded] == [("untrusted_amd", 2)]


def test_once_amd_is_trusted_the_owner_is_warned_anew_and_gets_the_whole_time(world):
    world.submit(0).amd = {0}
    world.run("5h")
    world.reload(trusted_hardware=["amd"])
    world.run("2h")
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"]), (301, ["1"])], [(361, "1")])
    assert ON_AMD not in world.mails[1][3][0].notes


def test_withdrawing_trust_in_amd_spares_a_warned_job_at_once(make_world):
    world = make_world(trusted_hardware=["amd"])
    job = world.submit(0)
    job.amd = {0}
    world.run("119m")
    world.reload(trusted_hardware=[])
    world.run("3h")
    assert (world.cancelled, world.verdict(job).deadline) == ([], None)


def test_work_that_belongs_to_no_job_is_named(world):
    job = world.submit(0)
    job.mapping, job.node_values = Mapping.UNPROVEN, {Signal.NODE_UNOWNED_WORK: 1}
    world.run("3h")
    verdict = world.verdict(job)
    assert (world.mails, verdict.exclusion, "in no job" in verdict.reason) == ([], "unowned_work", True)


def test_the_use_of_an_untrusted_slice_is_what_was_measured(world):
    job = world.submit(0.3)
    job.sliced = True
    world.run("70m")
    assert world.verdict(job).use == pytest.approx(0.3)
