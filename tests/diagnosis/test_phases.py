"""Jobs that change over time: the story that is told of them, and the findings of each phase."""

import pytest
from msgspec.structs import replace

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.measure.usage import fold
from jobwarden.model.job import State
from jobwarden.model.progress import Progress, Suspension
from jobwarden.model.readings import Mapping
from jobwarden.model.settings import Duration
from jobwarden.model.units import DAY, GIB, HOUR, MINUTE, format_minute
from jobwarden.model.usage import PackedTimeline, Usage
from jobwarden.report.build import build_report
from jobwarden.report.text import plain_report
from tests.diagnosis.test_findings import gpu_node, ids, told
from tests.support.runs import Gpu, Node, idle_gpu, reading_of, report_of, run_of

START = 1_800_000_000


def until(age, before, after):
    return lambda now: before if now <= age else after


def kinds(report):
    return [phase.kind for phase in report.phases]


def test_twelve_days_of_work_and_then_nothing():
    stop = 12 * DAY + 7 * MINUTE
    node = gpu_node(*(Gpu(until(stop, 0.9, 0), vram=30 * GIB) for _ in "ab"), busy=until(stop, 3, 0))
    report = report_of(node, elapsed=stop + 2 * HOUR, state=State.CANCELLED)
    assert (ids(report), kinds(report), report.idle_since) == (["stalled"], ["work", "stall"], START + stop)
    idle = f"Both GPUs had been idle since {format_minute(START + stop)} (2h), with 60 GiB still loaded in all."
    assert report.story == f"Worked at 90% on 2 GPUs for 12d. {idle}"
    assert report.findings[0].evidence == f"{idle} Its CPUs did next to nothing either."
    assert plain_report(report).split("\n\n")[1].startswith("Worked at 90%")


@pytest.mark.parametrize("idle_for", [6 * MINUTE, 114 * MINUTE, 7 * HOUR + 13 * MINUTE, 9 * HOUR])
def test_a_long_jobs_stall_is_timed_to_a_minute(idle_for):
    stop = 14 * DAY - idle_for
    report = report_of(gpu_node(Gpu(until(stop, 0.9, 0))), elapsed=14 * DAY, interval=120)
    assert report.idle_since == pytest.approx(START + stop, abs=MINUTE)
    assert (ids(report), report.phases[-1].gpu_utilization) == (["stalled"], 0)
    assert report.phases[0].gpu_utilization == pytest.approx(0.9, abs=0.01)
    assert "`jobwarden why 42`" in report.findings[0].advice


def test_work_that_falls_to_a_trickle():
    report = report_of(gpu_node(Gpu(until(5 * HOUR, 0.9, 0.03))), elapsed=7 * HOUR)
    assert (ids(report), report.idle_since) == (["stalled"], START + 5 * HOUR)
    assert "nearly idle (3%)" in report.story
    assert "kept 3 CPUs busy" in report.findings[0].evidence


def test_one_gpu_of_four_stops_late():
    report = report_of(gpu_node(Gpu(), Gpu(), Gpu(until(DAY, 0.9, 0)), Gpu()), elapsed=DAY + 2 * HOUR)
    assert (ids(report), report.idle_since) == (["stalled"], None)
    assert report.findings[0].evidence.startswith(f"GPU 2 has been idle since {format_minute(START + DAY)} (2h)")


def test_idle_gpus_on_several_nodes_are_all_named():
    stops = until(HOUR, 0.9, 0)
    report = report_of(gpu_node(Gpu(), Gpu(stops)), gpu_node(Gpu(stops), idle_gpu()), elapsed=2 * HOUR)
    assert told(report, "stalled").evidence.startswith("GPU 1 on gpu01; GPUs 0, 1 on gpu02 have been idle")
    report = report_of(gpu_node(Gpu(), idle_gpu()), gpu_node(idle_gpu(), Gpu()))
    assert told(report, "some-gpus-idle").evidence.startswith("GPU 1 on gpu01; GPU 0 on gpu02 stayed at 0%")


@pytest.mark.parametrize("state", [State.RUNNING, State.COMPLETED])
@pytest.mark.parametrize(("busy", "finding"), [(until(60, 0.3, 0), "stalled"), (0, "stalled"), (1, "gpu-unused")])
def test_a_job_that_loaded_a_model_is_never_told_to_drop_its_gpu(state, busy, finding):
    report = report_of(gpu_node(Gpu(0, vram=39 * GIB, power=80), busy=busy), state=state)
    assert ids(report) == [finding]
    assert "39 GiB still loaded" in report.findings[0].evidence
    assert "jobwarden why" in report.findings[0].advice
    assert "--gres" not in report.findings[0].advice


def test_a_rank_that_polls_for_the_others_has_stalled():
    assert ids(report_of(gpu_node(Gpu(0, vram=39 * GIB, power=80), busy=0.03))) == ["stalled"]


def test_exiting_does_not_end_a_stall():
    node = gpu_node(Gpu(0, vram=39 * GIB, power=80), busy=until(58, 0.001, 0.6))
    short = {"elapsed": 60, "interval": 1, "settings": DiagnosisSettings(min_runtime=Duration(10))}
    assert ids(report_of(node, state=State.CANCELLED, **short)) == ["stalled"]


@pytest.mark.parametrize("trained", [HOUR, 3 * DAY])
def test_a_hang_after_training(trained):
    gpu = Gpu(until(trained, 0.97, 1), power=until(trained, 600, 110), power_limit=700, profiled=1, sm=0.8)
    report = report_of(gpu_node(gpu), elapsed=trained + 40 * MINUTE)
    assert (ids(report), report.idle_since) == (["gpu-hang"], START + trained)
    since = format_minute(START + trained)
    assert report.findings[0].evidence == f"The GPU has shown 100% use at only 110 W of 700 W since {since} (40m)."


def test_a_hang_that_leaves_the_other_ranks_idle_names_them_too():
    spins, waits = Gpu(1, power=until(HOUR, 380, 90)), Gpu(until(HOUR, 1, 0))
    (finding,) = report_of(gpu_node(spins, waits), elapsed=2 * HOUR).findings
    assert finding.id == "gpu-hang"
    assert "GPU 0 has shown 100%" in finding.evidence
    assert "GPU 1 has been idle" in finding.evidence


def test_low_power_that_is_over_is_no_hang():
    assert ids(report_of(gpu_node(Gpu(1, power=until(50 * MINUTE, 70, 350))))) == []


def test_a_job_that_waits_and_then_runs_two_processes():
    node = Node(2, until(30 * MINUTE, 0, 2), runnable=until(30 * MINUTE, 0, 2))
    report = report_of(node, state=State.COMPLETED)
    assert (ids(report), kinds(report)) == (["long-wait"], ["start-up", "work"])
    assert report.story == "Worked on 2 CPUs for 30m, after 30m of start-up."


def test_each_phase_is_diagnosed_by_its_own_figures():
    def paused(use):
        gpu = Gpu(lambda age: 0 if 4 * HOUR < age <= 7 * HOUR else use, vram=10 * GIB)
        return report_of(gpu_node(gpu), elapsed=10 * HOUR)

    assert (ids(paused(0.65)), kinds(paused(0.65))) == (["long-wait"], ["work", "pause", "work"])
    assert "3h of 10h: a pause of 3h. Meanwhile it kept 3 CPUs busy." in paused(0.65).findings[0].evidence
    assert "averaged 30%" in told(paused(0.3), "small-batch").evidence


def test_work_is_not_diagnosed_before_it_has_lasted():
    report = report_of(gpu_node(Gpu(until(240, 0, 0.3))), elapsed=420)
    assert (report.findings, report.diagnosed) == ([], False)


@pytest.mark.parametrize(
    "use",
    [
        lambda age: 0.9 * (age % HOUR <= 50 * MINUTE),
        lambda age: 0.7 if age <= 120 else 0.08,
        lambda age: 0.02 + 0.1 * (age % 1500 < 700),
        until(4 * HOUR - 4 * MINUTE, 0.9, 0),
    ],
    ids=["its usual pause", "a warm-up, then slow work", "low and uneven", "a short pause"],
)
def test_what_is_no_stall(use):
    report = report_of(gpu_node(Gpu(use)), elapsed=4 * HOUR - MINUTE)
    assert "stalled" not in ids(report)
    assert report.idle_since is None


def test_a_job_that_completed_after_a_cpu_stage_was_not_stuck():
    report = report_of(gpu_node(Gpu(until(HOUR, 0.9, 0))), elapsed=2 * HOUR, state=State.COMPLETED)
    assert ids(report) == ["long-wait"]
    assert "1h at the end" in report.findings[0].evidence


def test_a_completed_job_whose_gpus_finished_at_different_times():
    def stops_at(seconds):
        return report_of(gpu_node(Gpu(), Gpu(until(seconds, 0.9, 0))), elapsed=4 * HOUR, state=State.COMPLETED)

    assert (ids(stops_at(3.5 * HOUR)), ids(stops_at(HOUR))) == ([], ["stalled"])


def test_a_flicker_of_the_gpu_does_not_hide_that_the_work_runs_on_the_cpu():
    assert ids(report_of(gpu_node(Gpu(lambda age: 0.02 * (age == 1800), vram=0)))) == ["running-on-cpu"]


def test_a_job_that_stalled_until_its_time_limit_is_not_told_to_ask_for_more():
    assert ids(report_of(Node(busy=until(HOUR, 7, 0)), elapsed=3 * HOUR, state=State.TIMEOUT)) == ["stalled"]


@pytest.mark.parametrize(
    "node",
    [
        gpu_node(Gpu(until(HOUR, 0.9, None), observed=until(HOUR, 1, None)), busy=until(HOUR, 3, 0)),
        gpu_node(Gpu(None), busy=until(HOUR, 3, 0)),
        gpu_node(Gpu(until(HOUR, 0.9, 0)), busy=until(HOUR, 3, 0), mapping=Mapping.UNPROVEN),
    ],
    ids=["no longer observed", "never observed", "unproven"],
)
def test_an_unknown_gpu_has_not_stalled(node):
    report = report_of(node, elapsed=2 * HOUR)
    assert (report.findings, report.idle_since, kinds(report)) == ([], None, ["work", "unknown"])
    assert report.story.endswith("For 1h, some readings are missing.")


def report_with(job, usage, **more):
    return build_report(job, usage, cluster="lab", scheduler="slurm", run=0, settings=DiagnosisSettings(), **more)


def test_a_stall_is_not_said_to_go_on_when_the_readings_have_stopped():
    job, usage = run_of(gpu_node(Gpu(until(HOUR, 0.9, 0))), elapsed=70 * MINUTE)
    report = report_with(replace(job, elapsed=5 * HOUR), usage)
    assert (kinds(report), report.idle_since) == (["work", "pause", "unknown"], None)


def test_clock_times_allow_for_suspensions():
    job, usage = run_of(Node(busy=until(HOUR, 7, 0)), elapsed=2 * HOUR)
    progress = Progress(suspensions=(Suspension(START + 600, START + 600 + DAY, 600),))
    assert report_with(job, usage, progress=progress).idle_since == START + DAY + HOUR


@pytest.mark.parametrize("busy", [0, until(60, 0.1, 0)])
def test_a_pool_that_waits_for_its_killed_worker(busy):
    report = report_of(Node(2, busy, oom=until(60, 1 / 60, 0)))
    assert ids(report) == ["out-of-memory", "stalled"]
    assert "waits for a dead worker" in report.findings[0].evidence


def test_memory_that_grows_towards_its_limit():
    def growing(memory, **fields):
        return report_of(Node(busy=3, memory=memory), elapsed=9 * HOUR, **fields)

    def leak(age):
        return 3.2 * GIB * age / HOUR

    assert ids(growing(leak))[0] == "memory-growing"
    assert (
        "rising by 3.2 GiB an hour. At that rate it runs out in about 1h."
        in told(growing(leak), "memory-growing").evidence
    )
    for harmless in (
        growing(leak, time_limit=9.5 * HOUR),
        growing(leak, state=State.COMPLETED),
        growing(lambda age: min(leak(2 * age), 29 * GIB)),
        growing(lambda age: 20 * GIB + leak(age % (3 * HOUR + 1))),
        growing(lambda age: leak(age) / 2),
    ):
        assert "memory-growing" not in ids(harmless)


def test_a_kernel_peak_that_is_mostly_cache_is_explained():
    assert "30 GiB. It also counts file cache" in "".join(report_of(Node(memory=2 * GIB, peak=30 * GIB)).notes)
    assert "cache" not in "".join(report_of(Node(peak=24 * GIB)).notes)


def with_gaps(node, elapsed, is_read, interval=60):
    job, usage = run_of(node, elapsed=0)[0], Usage(step=interval)
    for age in range(interval, elapsed + 1, interval):
        reading = reading_of("gpu01", node, age, interval)
        fold(usage, replace(job, elapsed=age), [reading] if is_read(age) else [], START + age)
    return report_with(replace(job, elapsed=elapsed), usage)


def test_a_gap_in_a_stall_does_not_hide_it():
    node = gpu_node(Gpu(until(HOUR, 0.9, 0)))
    report = with_gaps(node, 6 * HOUR, lambda age: not 5 * HOUR < age < 5 * HOUR + 20 * MINUTE)
    assert (ids(report), report.idle_since) == (["stalled"], START + 5 * HOUR + 20 * MINUTE)


@pytest.mark.parametrize("read_for", [HOUR, 6 * HOUR])
@pytest.mark.parametrize("gap", [2 * HOUR, 4 * DAY])
def test_a_stall_does_not_reach_back_into_a_gap(gap, read_for):
    back = 4 * DAY + 2 * HOUR
    node = gpu_node(Gpu(until(back - 10 * MINUTE, 0.9, 0)))
    report = with_gaps(node, back + read_for, lambda age: not back - gap < age < back, interval=120)
    assert (ids(report), report.idle_since) == (["stalled"], START + back)


def test_a_run_that_the_first_release_began_to_record_has_no_gap_and_no_hang_from_its_start():
    node = gpu_node(Gpu(1, power=until(HOUR, 380, 90)))
    job, usage = run_of(node, elapsed=20 * HOUR)
    (gpu,) = usage.nodes["gpu01"].gpus.values()
    gpu.power_highs, gpu.changes = [], []
    for measured in (usage.nodes["gpu01"], gpu):
        measured.recent_load, measured.recent_from = PackedTimeline(), 0.0
    for age in range(20 * HOUR + 60, 21 * HOUR + 1, 60):
        job = replace(job, elapsed=age)
        fold(usage, job, [reading_of("gpu01", node, age, 60)], START + age)
    assert report_with(job, usage).story == "Worked at 100% for 21h."


def test_no_hang_is_claimed_of_a_job_that_completed_or_whose_power_is_no_longer_read():
    assert ids(report_of(gpu_node(Gpu(1, power=100)), state=State.COMPLETED)) == []
    assert ids(report_of(gpu_node(Gpu(1, power=until(600, 100, None))))) == []


def test_the_story_tells_the_gpus_apart():
    report = report_of(gpu_node(Gpu(until(HOUR, 0.9, 0)), Gpu(until(5 * HOUR, 0.9, 0)), idle_gpu()), elapsed=6 * HOUR)
    assert report.story.startswith("Worked at 90% on 2 of 3 GPUs for 5h. All 3 GPUs have been idle since")
    assert f"GPU 0 stopped first, on {format_minute(START + HOUR)}." in told(report, "stalled").evidence


def test_work_that_is_shorter_than_a_step_still_counts():
    gpu = Gpu(until(20 * MINUTE, 0.9, 0), vram=until(20 * MINUTE, 60 * GIB, 0))
    report = report_of(gpu_node(gpu), elapsed=3 * DAY, interval=120)
    assert ids(report) == ["stalled"]
    assert report.story.startswith("Worked for 20m.")


def test_the_step_in_which_work_stopped_does_not_lower_its_figure():
    report = report_of(gpu_node(Gpu(until(100 * MINUTE, 0.55, 0))), elapsed=3 * DAY, interval=120)
    assert ids(report) == ["stalled"]
    assert report.story.startswith("Worked at 55% for 1h40m.")


def test_a_trickle_before_the_gpu_goes_idle_belongs_to_the_stall():
    gpu = Gpu(lambda age: 0.9 if age <= 3 * DAY else 0.07 if age <= 3 * DAY + 30 * MINUTE else 0)
    assert report_of(gpu_node(gpu), elapsed=3 * DAY + HOUR, interval=120).idle_since == START + 3 * DAY


@pytest.mark.parametrize("use", [0.9, until(HOUR, 0.9, 0.05)], ids=["a neighbour works", "a neighbour leaves"])
def test_the_load_of_a_shared_gpu_is_not_told_as_the_jobs(use):
    report = report_of(gpu_node(Gpu(use, shared=True)), elapsed=3 * HOUR)
    assert (ids(report), report.story) == ([], "Worked on 3 CPUs for 3h.")


def test_gpus_that_are_not_read_are_not_said_to_go_on():
    lost = Gpu(until(HOUR, 0.9, None), observed=until(HOUR, 1, None))
    report = report_of(gpu_node(Gpu(until(HOUR, 0.9, 0)), lost), elapsed=3 * HOUR)
    assert "other GPUs" not in told(report, "stalled").advice


def test_a_cpu_job_that_holds_gpus_can_stall_too():
    report = report_of(gpu_node(idle_gpu(), busy=until(HOUR, 7, 0)), elapsed=3 * HOUR, state=State.TIMEOUT)
    assert ids(report) == ["running-on-cpu"]
    assert report.story.endswith(f"next to no CPU time since {format_minute(START + HOUR)} (2h).")


def test_a_job_that_timed_out_in_a_cpu_stage_hears_of_its_limit():
    def advice(busy):
        node = gpu_node(Gpu(until(3 * HOUR, 0.9, 0)), busy=until(3 * HOUR, 3, busy))
        return told(report_of(node, elapsed=190 * MINUTE, state=State.TIMEOUT), "stalled").advice

    assert "longer time limit" in advice(7)
    assert "longer time limit" not in advice(0)


def test_a_session_in_its_usual_pause():
    node = gpu_node(Gpu(lambda age: 0.8 * (0 < age % HOUR <= 10 * MINUTE)), busy=0.1)
    report = report_of(node, elapsed=4 * HOUR, interactive=True)
    assert report.story.endswith(f"The last pause has gone on since {format_minute(START + 190 * MINUTE)} (50m).")
    assert told(report, "long-wait").advice.startswith("End a session")


def test_a_job_whose_cpus_work_on_after_a_kill_is_not_said_to_do_nothing():
    report = report_of(gpu_node(Gpu(until(HOUR, 0.9, 0)), busy=7, oom=until(60, 1 / 60, 0)), elapsed=2 * HOUR)
    assert "no work" not in told(report, "out-of-memory").evidence
