"""Real programs with a known trouble, their fixed twins, and healthy ones. `make test-workloads` runs this.

WORKLOADS_PYTHON has the frameworks. LOAD busy processes run on the same CPUs throughout.
"""

import os

import pytest

from tests.workloads.harness import (
    Program,
    Trouble,
    check_healthy,
    check_trouble,
    load,
    work_a_cpu_second,
    work_a_second,
    work_an_unqueued_second,
)

PYTHON = os.environ["WORKLOADS_PYTHON"]


def staying_within_its_cpus(result):
    (node,) = result.report["nodes"]
    return node["cpus"] / node["wanted_cpus"]


def on_gpu(command, gpus=1):
    return Program(command, gpus=gpus)


def at_once(cause, program, twin, advice, gain):
    return Trouble(cause, program, twin, advice, gain, side_by_side=True)


def in_turn(cause, program, twin, advice, gain, measure=work_an_unqueued_second):
    return Trouble(cause, program, twin, advice, gain, measure)


TROUBLES = [
    at_once("input-bottleneck", on_gpu("remote_loader"), on_gpu("remote_loader fixed"), "more loader workers", 2),
    in_turn("input-bottleneck", on_gpu("decoding_loader"), on_gpu("decoding_loader fixed"), "num_workers=2", 1.3),
    in_turn("input-bottleneck", on_gpu("costly_samples"), on_gpu("costly_samples fixed"), "ahead of", 2, work_a_second),
    at_once("small-batch", on_gpu("small_batch"), on_gpu("small_batch fixed"), "four times", 1.5),
    at_once("running-on-cpu", on_gpu("model_on_cpu"), on_gpu("model_on_cpu fixed"), "cuda", 2),
    at_once("some-gpus-idle", on_gpu("ranks alone", 2), on_gpu("ranks", 2), "torchrun", 1.5),
    at_once("stalled", on_gpu("ranks missing"), on_gpu("ranks", 2), "never started", 1.5),
    in_turn("serial-code", Program("optuna_search"), Program("optuna_search fixed"), "processes", 1.25),
    in_turn("gil-bound", Program("optuna_search threads"), Program("optuna_search fixed"), "processes", 1.25),
    in_turn("gil-bound", Program("joblib_backends"), Program("joblib_backends fixed"), "loky", 1.25),
    in_turn("serial-code", Program("ray_tasks"), Program("ray_tasks fixed"), "Split the work", 1.25),
    in_turn(
        "exceeds-cpus",
        Program("ray_tasks threads", cpus=1),
        Program("ray_tasks one-thread", cpus=1),
        "OMP_NUM_THREADS=1",
        1.15,
        staying_within_its_cpus,
    ),
    in_turn(
        "oversubscribed", Program("torch_workers"), Program("torch_workers fixed"), "threads(1)", 2, work_a_cpu_second
    ),
    in_turn("narrow-affinity", Program("pools pinned"), Program("pools"), "inherit a binding", 1.25),
    in_turn("crowded-node", Program("pools", neighbours=6), Program("pools"), "have ended", 1.3, work_a_second),
    at_once("low-cpu", Program("polling"), Program("polling fixed"), "mostly waits", 3),
]
HEALTHY = [
    Program("torch_workers healthy"),
    Program("torch_workers single", cpus=1),
    on_gpu("decoding_loader healthy"),
    Program("joblib_backends healthy"),
    Program("pools compress"),
    Program("ray_tasks actors"),
    Program("optuna_curve", cpus=1),
    Program("short_commands"),
]


@pytest.fixture(scope="module", autouse=True)
def _load():
    with load(int(os.environ.get("LOAD") or 0)):
        yield


@pytest.fixture
def show(capsys):
    def show(program, outcome):
        with capsys.disabled():
            print(f"\n{program.command:26}{outcome} ", end="")

    return show


@pytest.mark.parametrize("trouble", TROUBLES, ids=lambda trouble: f"{trouble.program.command}:{trouble.cause}")
def test_the_top_finding_is_the_cause_and_its_advice_helps(trouble, show):
    show(trouble.program, check_trouble(trouble, PYTHON))


@pytest.mark.parametrize("program", HEALTHY, ids=lambda program: program.command)
def test_a_healthy_program_gets_no_finding(program, show):
    show(program, check_healthy(program, PYTHON))
