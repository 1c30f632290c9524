"""The usage that the agent folds and keeps, and the views in which it gives it."""

import msgspec
import pytest

from jobwarden.agent import usage_files
from jobwarden.agent.job_usage import ENDED_SHOWN_FOR
from jobwarden.model.agent_views import MOST_JOBS_ASKED, ReadingsView, UsageView
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import RECORDED, Signal


def usage(node, *jobids, signals=RECORDED):
    query = {"view": ["usage"], "signals": [",".join(signals)], "job": list(map(str, jobids))}
    return msgspec.msgpack.decode(node.agent.answer(query)[1], type=UsageView).runs


def run_briefly(node, jobid):
    node.prolog(jobid, "0")
    node.submit(jobid, [0])
    node.wait(3)
    node.finish(jobid)
    node.wait()


def test_an_ended_job_leaves_the_live_series_at_once_and_its_own_after_some_minutes(node):
    node.start()
    run_briefly(node, 7)
    lines = [line for line in node.agent.scrape().decode().splitlines() if 'jobid="7"' in line]
    assert lines and all(line.startswith("jobwarden_ended_job_") for line in lines)
    assert msgspec.msgpack.decode(node.agent.answer({"view": ["readings"]})[1], type=ReadingsView).readings == {}
    node.wait(ENDED_SHOWN_FOR)
    assert b'jobid="7"' not in node.agent.scrape()


def test_an_ended_job_outlasts_a_reboot(node):
    node.start()
    run_briefly(node, 7)
    node.clock.boot_id, node.clock.uptime = "second", 10
    node.start()
    (run,) = usage(node, 7)["7"]
    assert (run.live, run.usage.gpus["GPU-0"].total(Signal.GPU_OBSERVED)) == (False, pytest.approx(2.5))


def test_a_job_that_has_a_cgroup_only_during_its_steps_is_one_run(node):
    node.gpus.load["GPU-0"] = 1
    node.allocate(7, [0])
    node.start()
    for _ in range(3):
        node.wait(70)
        node.launch(7)
        node.wait(70)
        allocation = node.scheduler.jobs["7"]
        node.finish(7)
        node.scheduler.jobs["7"] = allocation
    (run,) = usage(node, 7)["7"]
    assert run.usage.gpus["GPU-0"].utilization == 1
    assert run.usage.gpus["GPU-0"].total(Signal.GPU_OBSERVED) > 250


def test_the_views_and_the_ended_series_name_no_user_or_account(node):
    node.submit(8, [1])
    node.start()
    run_briefly(node, 7)
    query = {"signals": [",".join(Signal)], "job": ["7", "8"]}
    bodies = [node.agent.answer(query | {"view": [view]})[1] for view in ("readings", "usage")]
    bodies += [line for line in node.agent.scrape().splitlines() if b"_ended_" in line]
    assert all(b"GPU-1" in body for body in bodies[:2])
    assert not any(name in body for body in bodies for name in (b"ana", b"physics"))


def test_only_the_signals_asked_for_are_sent_and_unknown_ones_are_passed_over(node):
    node.submit(7, [0])
    node.start()
    (run,) = usage(node, 7, signals=["cpu", "of a later release"])["7"]
    assert (list(run.usage.tallies), list(run.last.values), run.usage.gpus["GPU-0"].tallies) == (["cpu"], ["cpu"], {})


def test_a_job_id_is_never_a_path(node):
    node.start()
    run_briefly(node, 7)
    assert not any(usage(node, "../usage/7", "./7", "", "7\0", "9" * 300).values())


@pytest.mark.parametrize("query", [{"view": ["other"]}, {"view": ["usage"], "job": ["1"] * (MOST_JOBS_ASKED + 1)}])
def test_a_bad_request_is_refused(node, query):
    node.start()
    with pytest.raises(UsageError):
        node.agent.answer(query)


def test_the_files_are_bounded_and_a_damaged_one_is_no_usage(node, monkeypatch):
    monkeypatch.setattr(usage_files, "MOST_FILES", 5)
    monkeypatch.setattr(usage_files, "_PRUNE_AFTER", 2)
    node.start()
    for jobid in range(1, 21):
        run_briefly(node, jobid)
    assert len(list((node.dir / "state/usage").iterdir())) <= 8
    (node.dir / "state/usage/20").write_bytes(b"\x91\x81")
    assert [len(runs) for runs in usage(node, 19, 20).values()] == [1, 0]


def test_with_no_disk_ended_jobs_are_kept_in_memory(node):
    (node.dir / "state/usage").touch()
    node.start()
    run_briefly(node, 7)
    assert len(usage(node, 7)["7"]) == 1
