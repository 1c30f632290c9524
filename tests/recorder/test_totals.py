"""What a run's record holds, from the agent, from the store, and from both."""

import msgspec
import pytest

from jobwarden.ledger.unrecorded import count_owed
from jobwarden.model.job import State
from jobwarden.model.units import HOUR, MINUTE
from jobwarden.model.usage import RECENT_STEP, RECENT_STEPS


def test_a_job_of_four_seconds_between_two_cycles_and_two_scrapes(site):
    site.run("75s")
    site.submit(1, gpu=0, load=0.8, cpus=2)
    site.run("4s")
    site.finish(1)
    site.run("3m")
    report = site.report(1)
    assert (report.cpu_seconds, report.gpu_utilization) == (8, pytest.approx(0.8))
    assert report.nodes[0].observed_seconds < 4  # the cgroup was gone by the next round, and that is not idle time
    assert count_owed(site.ledger) == 0


def test_a_child_that_is_killed_for_memory_two_seconds_before_the_end(site):
    site.submit(1, cpus=2)
    site.run("615s")
    site.write(1, "memory.events", "oom_kill 1\n")
    site.run("2s")
    site.finish(1)
    site.run("3m")
    report = site.report(1)
    assert (report.cpu_seconds, report.findings[0].id) == (2 * 617, "out-of-memory")


def test_the_record_has_what_only_reports_need(site):
    site.submit(1, gpu=0, load=0.5)
    site.run("10m")
    (gpu,), (node,) = site.report(1).gpus, site.report(1).nodes
    assert (gpu.power_watts, gpu.memory_capacity_bytes, node.node_gpus) == (70.5, 80 << 30, 4)
    assert gpu.timeline == pytest.approx([0.5] * 10)


def test_it_is_known_to_a_minute_when_a_gpu_went_idle_and_back_to_work(site):
    site.submit(1, gpu=0, load=0.9)
    times = []
    for duration, load in (("1013s", 0), ("700s", 0.9), ("300s", 0), ("40s", 0.9), ("500s", 0.03)):
        site.run(duration)
        site.node.gpus.load["GPU-0"] = load
        times.append(site.clock.wall())
    site.run("10m")
    changes = site.gpu(1).changes[1:]
    assert [change.busy for change in changes] == [False, True, False]
    assert [change.at for change in changes] == pytest.approx([times[0], times[1], times[4]], abs=MINUTE)
    assert site.gpu(1).idle_since == changes[-1].at


def test_suspended_time_is_not_idle_time(site):
    site.submit(1, gpu=0, load=0.9)
    site.run("610s")
    site.change(1, state=State.SUSPENDED, last_suspend=site.clock.wall())
    site.node.gpus.load["GPU-0"] = 0
    site.run("20m")
    site.change(1, state=State.RUNNING, last_suspend=site.clock.wall())
    site.node.gpus.load["GPU-0"] = 0.9
    site.run("10m")
    site.finish(1)
    site.run("3m")
    report = site.report(1)
    assert (report.gpu_utilization, report.cpu_seconds) == (pytest.approx(0.9), 1210)
    assert report.gpus[0].observed_seconds > 1000
    assert min(filter(None, report.gpus[0].timeline)) == pytest.approx(0.9)


def test_each_run_of_a_requeued_job_has_its_own_totals(site):
    site.submit(1, gpu=0, load=0.9, submitted=1.0)
    site.run("200s")
    site.finish(1, State.REQUEUED)
    site.run("5s")
    site.submit(1, gpu=0, load=0.2, cpus=0.5, restarts=1, submitted=1.0)
    site.run("400s")
    site.finish(1)
    site.run("3m")
    first, second = site.report(1, 0), site.report(1, 1)
    assert (first.state, first.gpu_utilization, first.elapsed) == (State.REQUEUED, pytest.approx(0.9), 200)
    assert first.cpu_seconds == pytest.approx(200, abs=10)
    assert (second.run, second.gpu_utilization, second.cpu_seconds) == (1, pytest.approx(0.2), 200)


@pytest.mark.parametrize("state", ["kept", "lost"])
def test_a_restart_of_the_agent_loses_no_earlier_usage(site, state):
    site.submit(1, gpu=0, load=1)
    site.run("10m")
    if state == "lost":
        for path in (site.node.dir / "state").rglob("*"):
            if path.is_file():
                path.unlink()
    site.node.gpus.load["GPU-0"] = 0.5
    site.node.start()
    site.run("10m")
    site.finish(1)
    site.run("3m")
    report = site.report(1)
    assert report.gpu_utilization == pytest.approx(0.75, abs=0.03)
    assert (report.gpus[0].timeline[2], report.gpus[0].timeline[15]) == (1, 0.5)
    assert report.cpu_seconds == pytest.approx(1200, abs=90)


def test_an_agent_of_the_last_release_gives_what_its_scrapes_hold(site):
    site.old_agent = True
    site.submit(1, gpu=0, load=0.5)
    site.run("610s")
    site.finish(1)
    site.run("3m")
    report = site.report(1)
    assert report.cpu_seconds >= 600
    assert (report.gpus[0].timeline[:10], report.gpus[0].power_watts) == (pytest.approx([0.5] * 10), 70.5)
    assert count_owed(site.ledger) == 0


def test_a_long_run_has_a_fine_timeline_of_its_last_hours_in_bounded_size(make_site):
    site = make_site()
    site.down.add("evaluator")
    site.submit(1, gpu=0, load=0.9, cpus=0)
    site.run("9h")
    site.node.gpus.load["GPU-0"] = 0
    site.run("113m")
    site.down.clear()
    site.run("1m")
    gpu, usage = site.gpu(1), site.records(1)[0].usage
    recent = gpu.recent_load.points()
    assert (usage.step, len(recent)) == (8 * MINUTE, RECENT_STEPS)
    assert gpu.recent_from + RECENT_STEP * recent.index(0) == pytest.approx(9 * HOUR, abs=MINUTE + 1)
    assert site.clock.wall() - gpu.idle_since == pytest.approx(114 * MINUTE, abs=MINUTE)
    assert len(msgspec.msgpack.encode(usage)) < 6000


def test_a_shared_gpu_is_charged_in_parts(site):
    for jobid in (1, 2):
        site.node.write("gres.conf", "Name=gpu Type=h100 File=/dev/nvidia[0-3]\nName=shard Count=8\n")
        site.node.submit(jobid, [0], shared=True)
        site.cpus[jobid] = site._cpu_seconds[jobid] = 0
    for _ in range(5):
        site.node.wait()
    site.run("6m")
    assert site.report(1).gpu_hours == pytest.approx(0.05)
