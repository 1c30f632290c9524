"""What `status` and its metric say of the jobs that cannot be enforced."""

import pytest

from jobwarden.model.coverage import ADVICE, Exclusion
from jobwarden.model.job import Allocation, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from tests.support.world import IDLE_RULE


def unowned(world, job):
    job.mapping, job.node_values = Mapping.UNPROVEN, {Signal.NODE_UNOWNED_WORK: 1}


CAUSES = {
    "cancel_failed": lambda world, job: world.down.add("cancel"),
    "not_confirmed": lambda world, job: world.down.add("lookup"),
    "owner_unreachable": lambda world, job: world.down.add("mail"),
    "hourly_limit": lambda world, job: world.reload(limits={"cancels_per_hour": 0}),
    "no_readings": lambda world, job: job.silent_nodes.add("node1"),
    "old_readings": lambda world, job: (world.run("1m"), job.silent_nodes.add("node1")),
    "unowned_work": unowned,
    "stray_process": lambda world, job: setattr(job, "mapping", Mapping.STRAY),
    "unproven_mapping": lambda world, job: setattr(job, "mapping", Mapping.UNPROVEN),
    "untrusted_mig": lambda world, job: setattr(job, "sliced", True),
    "untrusted_amd": lambda world, job: job.amd.add(1),
    "unobserved": lambda world, job: setattr(job, "loads", [None, 0.9]),
    "no_signal": lambda world, job: (
        job.lacks.add(Signal.GPU_POWER_USED),
        world.reload(IDLE_RULE | {"metric": "gpu_power", "below": "100W"}),
    ),
    "suspended": lambda world, job: job.change(state=State.SUSPENDED),
    "protected": lambda world, job: job.change(protected="it comes from scrontab"),
    "exclusive": lambda world, job: job.change(unasked_gpus=2),
    "exempt": lambda world, job: world.reload(IDLE_RULE | {"exempt": [{"users": ["ana"]}]}),
    "not_covered": lambda world, job: world.reload(IDLE_RULE | {"match": {"users": ["ben"]}}),
    "owner_unknown": lambda world, job: (
        job.change(user="1234", owner_unknown=True),
        world.reload(IDLE_RULE | {"exempt": [{"users": ["ana"]}]}),
    ),
}


def shown(world):
    coverage = world.ledger.health().coverage
    return coverage.enforceable_gpus, [(each.reason, each.gpus, each.examples) for each in coverage.excluded]


@pytest.mark.parametrize("reason", CAUSES)
def test_each_reason_is_shown_and_exported(world, reason):
    job = world.submit(0, 0)
    world.submit(0.9, user="ben", prefix="other")
    CAUSES[reason](world, job)
    world.run("130m")
    assert shown(world) == (1, [(reason, 2, ["1"])])
    assert f'unenforceable_gpus{{cluster="lab",reason="{reason}"}} 2.0'.encode() in world.health.render()


def test_every_reason_has_advice_and_a_test():
    assert set(ADVICE) == set(Exclusion) == {*CAUSES, "just_started"}


def test_a_job_without_its_first_readings_is_no_fault_yet(world):
    world.submit(0).silent_nodes.add("node1")
    world.run("1m")
    assert shown(world) == (0, [("just_started", 1, ["1"])])


@pytest.mark.parametrize("mode", ["observe", "warn"])
def test_a_milder_mode_shows_what_enforce_could_do(make_world, mode):
    world = make_world(mode=mode)
    world.submit(0)
    world.run("3h")
    assert shown(world) == (1, [])


@pytest.mark.parametrize("held_back", [{"mode": "observe"}, {"mode": "warn"}, {"cancel_after": None}])
def test_a_rule_that_does_not_cancel_covers_nothing(make_world, held_back):
    world = make_world(IDLE_RULE | held_back)
    world.submit(0)
    world.run("5m")
    assert shown(world) == (0, [("not_covered", 1, ["1"])])


def test_one_rule_that_can_cancel_is_enough(make_world):
    world = make_world(IDLE_RULE | {"name": "unused", "only_if": "never_used"}, IDLE_RULE)
    world.submit(0.9)
    world.run("5m")
    assert shown(world) == (1, [])


def test_a_shared_gpu_counts_once_and_an_unlisted_one_is_not_zero(world):
    world.submit(0.9), world.submit(0.9, protected="it comes from scrontab")
    world.submit().change(nodes=(Allocation("node2"),), unlisted_gpus=True)
    world.run("5m")
    assert shown(world) == (0, [("unproven_mapping", 1, ["3"]), ("protected", 1, ["2"])])


def test_a_failing_scheduler_is_shown_although_no_cycle_ends(world):
    world.down.add("queue")
    world.run("2m")
    assert (world.ledger.health().coverage, world.ledger.health().failing) == (None, ["scheduler"])


@pytest.mark.parametrize(("over", "spared"), [("10m", 1), ("12m", 0)])
def test_a_steady_load_that_a_cut_step_spares_is_listed(make_world, over, spared):
    world = make_world(IDLE_RULE | {"over": over})
    world.submit(0.09)
    world.run("2h")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.cancelled), reasons) == (1 - spared, ["not_confirmed"] * spared)
