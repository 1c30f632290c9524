"""What `suggest` makes of a history of runs. By default a run asked for 8 CPUs, 32 GiB and a day."""

import pytest
from msgspec.structs import replace

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.job import State
from jobwarden.model.units import DAY, GIB, HOUR, MIB
from jobwarden.report.build import build_report
from jobwarden.report.suggestion import build_suggestion, render_suggestion
from tests.support.runs import Gpu, Node, idle_gpu, run_of

UNFINISHED = (State.RUNNING, State.FAILED, State.CANCELLED, State.ENDED)


def run(*nodes, state=State.COMPLETED, **fields):
    return run_of(*nodes or [small()], state=state, **{"time_limit": DAY, "tasks": max(len(nodes), 1)} | fields)


def small(gibibytes=4, **more):
    return Node(memory=gibibytes * GIB, peak=gibibytes * GIB, **more)


def suggest(*runs, scheduler="slurm"):
    settings, reports = DiagnosisSettings(), []
    for number, (job, usage) in enumerate(runs, 1):
        job = replace(job, jobid=str(number), started=job.started + number)
        reports.append(build_report(job, usage, cluster="lab", scheduler=scheduler, run=0, settings=settings))
    return build_suggestion(job, reports, settings)


def amounts(*runs):
    return {request.resource: request.amount for request in suggest(*runs).requests}


def test_it_covers_the_largest_run_of_each_resource():
    hungry, slow = run(small(16)), run(small(gpus=[Gpu(), Gpu()]), elapsed=4 * HOUR)
    assert amounts(hungry, slow, run(small(gpus=[Gpu()]))) == {
        "cpus": 8,
        "gpus": 2,
        "memory": 20 * GIB,
        "time": 6 * HOUR,
    }


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        ("slurm", ["--nodes=2", "--cpus-per-task=8", "--gres=gpu:1", "--mem=5G", "--time=1:30:00"]),
        ("lsf", ['-n 16 -R "span[ptile=8]"', '-gpu "num=1"', '-M 5GB -R "rusage[mem=5GB/host]"', "-W 1:30"]),
    ],
)
def test_every_line_is_a_comment_or_a_directive(scheduler, expected):
    nodes = [small(gpus=[Gpu()]) for _ in range(2)]
    lines = render_suggestion(suggest(run(*nodes, name="a\nrm -r x"), scheduler=scheduler)).splitlines()
    prefix = {"slurm": "#SBATCH ", "lsf": "#BSUB "}[scheduler]
    assert [line for line in lines if not line.startswith("# ")] == [prefix + each for each in expected]
    assert max(map(len, lines)) <= 80


def test_what_a_run_ran_out_of_is_raised_whatever_came_later():
    starved, late = run(state=State.OUT_OF_MEMORY), run(state=State.TIMEOUT, time_limit=HOUR)
    found = amounts(starved, late, run(), run())
    assert (found["memory"], found["time"]) == (64 * GIB, 2 * HOUR)


def test_a_script_that_outlived_its_killed_program_did_not_finish():
    found = amounts(run(small(oom=1)))
    assert (found["memory"], found["time"]) == (64 * GIB, DAY)


def test_no_more_memory_is_suggested_than_a_node_has():
    whole = Node(limit=63_000 * MIB, node_memory=64 * GIB)
    assert "#SBATCH --mem=63000M" in suggest(run(whole, state=State.OUT_OF_MEMORY)).directives
    assert 32 * GIB < amounts(run(Node(node_memory=64 * GIB), state=State.OUT_OF_MEMORY))["memory"] < 60 * GIB


def test_a_job_that_was_stuck_at_its_time_limit_keeps_it():
    stuck = Node(busy=lambda age: 7 * (age < HOUR), gpus=[Gpu(lambda age: 0.9 * (age < HOUR))])
    found = amounts(run(stuck, state=State.TIMEOUT, elapsed=4 * HOUR, time_limit=4 * HOUR), run(small(gpus=[Gpu()])))
    assert (found["time"], found["gpus"]) == (4 * HOUR, 1)


@pytest.mark.parametrize("state", UNFINISHED)
def test_a_run_that_did_not_finish_lowers_nothing(state):
    unfinished = run(small(busy=1, gpus=[idle_gpu()]), state=state, elapsed=2 * HOUR)
    asked = {"cpus": 8, "gpus": 1, "memory": 32 * GIB, "time": DAY}
    assert amounts(unfinished) == asked
    assert amounts(run(), unfinished) == asked  # it has gone further than the one that completed


@pytest.mark.parametrize("state", UNFINISHED)
def test_a_later_run_that_got_further_speaks_for_one_that_did_not_finish(state):
    assert amounts(run(state=state, elapsed=HOUR // 2), run()) == amounts(run())


def test_the_time_that_a_run_spent_stalled_is_not_asked_for_again():
    def stalled(busy):
        node = small(busy=lambda age: 7 if age <= HOUR / 2 else busy, gpus=[Gpu(lambda age: 0.9 * (age <= HOUR / 2))])
        return run(node, state=State.CANCELLED, elapsed=5 * HOUR)

    healthy = run(small(gpus=[Gpu()]))
    assert amounts(stalled(0), healthy) == amounts(healthy)
    assert amounts(stalled(7), healthy)["time"] == DAY  # that may have been a stage on the CPUs
    assert amounts(healthy, stalled(0)) == {"cpus": 8, "gpus": 1, "memory": 32 * GIB, "time": DAY}


def test_gpus_that_only_exclusive_took_are_not_asked_for():
    whole = run(small(gpus=[Gpu(), idle_gpu(), idle_gpu()]), unasked_gpus=2, state=State.CANCELLED)
    assert "#SBATCH --gres=gpu:1" in suggest(whole).directives
    assert "--exclusive" in render_suggestion(suggest(whole))


def test_an_earlier_run_speaks_for_a_running_one_unless_the_work_may_have_grown():
    def memory(node, state=State.RUNNING):
        return amounts(run(), run(node, state=state, elapsed=HOUR // 2))["memory"] / GIB

    assert memory(small()) == 5
    assert (memory(small(12)), memory(small(limit=48 * GIB)), memory(small(), State.FAILED)) == (32, 48, 32)


@pytest.mark.parametrize("seen", [0, HOUR / 2])
def test_a_run_that_was_not_observed_keeps_its_request(seen):
    job, _ = run(small(gpus=[Gpu(), Gpu()]), memory_bytes=32 * GIB)
    _, usage = run(small(busy=1, gpus=[idle_gpu(), idle_gpu()], read=bool(seen)), elapsed=int(seen) or HOUR)
    found = amounts((job, usage), run(small(busy=1, gpus=[Gpu()])))
    assert found == {"cpus": 8, "gpus": 2, "memory": 32 * GIB, "time": 1.5 * HOUR}


def test_a_tight_fit_gets_room_and_a_fair_one_stays():
    tight, fair = (amounts(run(small(size), time_limit=limit)) for size, limit in ((31, HOUR), (25, 1.25 * HOUR)))
    assert (tight["memory"], tight["time"]) == (39 * GIB, 1.25 * HOUR)
    assert (fair["memory"], fair["time"]) == (32 * GIB, 1.25 * HOUR)


@pytest.mark.parametrize(
    ("gpu", "kept"),
    [(idle_gpu(), 0), (idle_gpu(vram=10 * GIB), 1), (Gpu(lambda age: 0.1 * (age == 600), vram=0), 1), (Gpu(None), 1)],
    ids=["untouched", "model loaded", "used once", "unknown"],
)
def test_only_a_gpu_that_was_never_touched_is_dropped(gpu, kept):
    assert amounts(run(small(gpus=[gpu])))["gpus"] == kept


def test_a_gpu_that_the_owner_dropped_does_not_come_back():
    assert "gpus" not in amounts(run(small(gpus=[idle_gpu()]), state=State.CANCELLED, elapsed=2 * HOUR), run())


def test_a_part_of_a_gpu_is_not_turned_into_a_whole_one():
    for gpu in (Gpu(shared=True), Gpu(model="NVIDIA H100 MIG 1g.10gb")):
        assert not [line for line in suggest(run(small(gpus=[gpu]))).directives if "gpu" in line]


def test_cpus_cover_the_busiest_stretch_and_leave_ranks_alone():
    assert amounts(run(Node(16, lambda age: 4 if age < 600 else 2)))["cpus"] == 5
    assert amounts(run(Node(16, 1)))["cpus"] == 1
    assert amounts(run(Node(16, 4), tasks=16))["cpus"] is None
    assert amounts(run(Node(16, 0.2), tasks=16))["cpus"] is None  # ranks that wait
    assert amounts(run(Node(16, 1), tasks=16))["cpus"] == 1  # a serial program
    assert amounts(run(Node(2, 1), asked_cpus=1, threads_per_core=2, state=State.FAILED))["cpus"] == 1


def test_no_memory_is_suggested_where_none_is_scheduled():
    for state in (State.COMPLETED, State.OUT_OF_MEMORY):
        assert not [line for line in suggest(run(state=state, memory_unscheduled=True)).directives if "mem" in line]
