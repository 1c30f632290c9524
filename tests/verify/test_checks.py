from itertools import permutations
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, JudgedGpu, Mapping, Reading
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample
from jobwarden.verify import checks, evaluator_check
from jobwarden.verify.load import LoadFacts
from jobwarden.verify.result import CheckResult, verification
from jobwarden.verify.run import verify
from jobwarden.verify.trial import CountedLoad, device_of, duties_for

OURS, OTHER = Device("GPU-a", 0, 0), Device("GPU-b", 1, 1)
DUTIES = (0, 0.05, 0.15, 0.5, 1)


def counts(busy, observed=24, clock=24, **more):
    return {Signal.GPU_BUSY: busy, Signal.GPU_OBSERVED: observed, Signal.CLOCK: clock} | more


def load(duty, neighbour=None, gpu="GPU-b"):
    """20 s of it, counted right. `neighbour` is the busy seconds of job 9."""
    own, others = counts(20 * duty), {} if neighbour is None else {("9", gpu): counts(neighbour)}
    times = {"seconds": 20, "busy": 20 * duty, "started": 0, "ended": 24}
    return CountedLoad(duty=duty, **times, by_driver=own, by_agent=own, for_others=others)


def reading(clock, busy=0, mapping=Mapping.PROVEN, gpus=("GPU-a",)):
    values = {Signal.GPU_BUSY: busy, Signal.GPU_OBSERVED: clock}
    return Reading("node1", "e", clock, {}, tuple(GpuReading(gpu, "0", values) for gpu in gpus), mapping)


@pytest.mark.parametrize(
    ("duty", "counted", "status"),
    [
        (0.5, counts(10.58), "pass"),
        (0.5, counts(9.42), "pass"),
        (0.5, counts(10.62), "fail"),
        (0.5, counts(9.38), "fail"),
        (0.05, counts(0), "fail"),
        (0, counts(0, observed=20), "skip"),
        (0, counts(0, observed=0, clock=0), "skip"),  # the agent stands still
        (0, {}, "skip"),
    ],
)
def test_a_load_passes_within_three_points_and_only_if_it_was_observed(duty, counted, status):
    assert checks.check_load(load(duty), counted).status == status


def test_a_load_that_hardly_ran_proves_nothing():
    assert checks.check_load(replace(load(1), busy=0.4), counts(0)).status == "skip"


@pytest.mark.parametrize(
    ("neighbour", "status"),
    [
        (lambda duty: 24, "pass"),
        (lambda duty: 0, "pass"),
        (lambda duty: 24 * (duty == 1), "pass"),  # it happens to work during one load
        (lambda duty: 24 - 20 * duty, "pass"),
        (lambda duty: 20 * duty, "fail"),
        (lambda duty: 12 + 20 * duty / 7, "fail"),  # a busy slice that is given a part of ours
    ],
)
def test_another_job_fails_the_check_only_if_its_count_follows_our_load(neighbour, status):
    assert checks.check_other_jobs([load(duty, neighbour(duty)) for duty in DUTIES], OURS).status == status


def test_a_job_that_is_given_our_gpu_fails_the_check_whatever_it_counts():
    assert checks.check_other_jobs([load(duty, 0, "GPU-a") for duty in DUTIES], OURS).status == "fail"


def test_jobs_that_verify_in_step_do_not_fail_each_other():
    for ours, theirs in permutations([duties_for(str(jobid)) for jobid in range(100, 124)], 2):
        loads = [load(own, 20 * other) for own, other in zip(ours, theirs, strict=True)]
        assert checks.check_other_jobs(loads, OURS).status == "pass"


@pytest.mark.parametrize(
    ("last", "device", "status"),
    [
        (reading(2), OURS, "pass"),
        (reading(2), OTHER, "fail"),
        (reading(2), None, "skip"),
        (reading(2, mapping=Mapping.STRAY), None, "fail"),
        (reading(2, mapping=Mapping.UNPROVEN), OURS, "fail"),
        (reading(2, mapping=Mapping.UNPROVEN, gpus=()), OURS, "fail"),
    ],
)
def test_the_mapping_must_be_proven_and_right(last, device, status):
    assert checks.check_mapping([last], device).status == status


@pytest.mark.parametrize(("idle", "full", "status"), [(0, 18, "pass"), (0, 0, "fail"), (20, 20, "fail")])
def test_sm_activity_must_follow_the_load(idle, full, status):
    both = counts(0, sm=idle, profiled=24), counts(20, sm=full, profiled=24)
    assert checks.check_sm_activity(load(0), load(1), both).status == status


@pytest.mark.parametrize(
    ("pids", "uuid", "problem", "found"),
    [
        ([{}, {5: 1}], "", None, OTHER),
        ([{}, None], "b", None, OTHER),
        ([{77: 1}], "", None, OURS),
        ([{}], "", "GPU 1: lost", None),
        ([{}, {}], "", None, None),
    ],
)
def test_the_load_is_found_by_its_pid_its_uuid_or_as_the_only_gpu(pids, uuid, problem, found):
    samples = tuple(GpuSample(device, {}, {}, own) for device, own in zip((OURS, OTHER), pids, strict=False))
    assert device_of(LoadFacts("2", 1, 5, uuid), GpuDrain(samples, problem)) == found


def test_a_shared_gpu_is_refused_before_any_load():
    shared = replace(reading(1), gpus=(GpuReading("GPU-a", "0", {}, shared=True),))
    agent = SimpleNamespace(jobid="7", wait_for_job=lambda: shared)
    with pytest.raises(UsageError, match="job 7 may share its GPU"):
        verify(python="/none", seconds=2, agent=agent, ask_evaluator=list, record=None, tell=print)


def evaluator_status(ask):
    agent = SimpleNamespace(history=[reading(10, 4), reading(12, 6)], refresh=lambda: None)
    return evaluator_check.check_evaluator(ask, agent, 10, print).status


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "pass"),
        ({"busy_seconds": 0}, "fail"),
        ({"busy_seconds": None}, "fail"),
        ({"observed_seconds": 22}, "fail"),
        ({"gpu": "GPU-b"}, "fail"),
        ({"proven": False}, "fail"),
        ({"epoch": "other"}, "fail"),
        ({"clock": 3}, "fail"),  # it never gets a newer one
    ],
)
def test_the_evaluator_must_have_judged_the_agents_figures(monkeypatch, change, status):
    monkeypatch.setattr(evaluator_check, "_LONGEST_WAIT", -1)
    judged = replace(JudgedGpu("node1", "GPU-a", True, "e", 11, 5, 11), **change)
    assert evaluator_status(lambda: [judged]) == status


def test_an_evaluator_that_cannot_be_asked_is_no_pass():
    def ask():
        raise JobwardenError("cannot reach it")

    assert evaluator_status(ask) == "skip"


@pytest.mark.parametrize(
    ("name", "status", "exit_code", "settings"),
    [
        ("evaluator", "skip", 3, []),
        ("evaluator", "fail", 1, []),
        ("driver", "fail", 1, []),
        ("driver", "skip", 0, ["mode: enforce"]),
        ("power", "skip", 0, ["mode: enforce"]),
        ("power", "fail", 1, ["mode: enforce"]),
    ],
)
def test_what_one_check_that_does_not_pass_leaves_justified(name, status, exit_code, settings):
    result = verification(OURS, [CheckResult("mapping", "pass", ""), CheckResult(name, status, "")])
    assert (result.exit_code, result.justifies) == (exit_code, settings)
