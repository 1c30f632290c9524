import errno
import shutil
from pathlib import Path

import pytest

from jobwarden.agent import state
from jobwarden.model.metrics import COUNTERS, METRICS, Signal
from tests.support.paper_node import SCOPE

FIRST_FORMAT = Path(__file__).parents[1] / "data/agent/state-v1.json"


def counters(page):
    names = {METRICS[signal].name for signal in COUNTERS}
    return {(sample.name, sample.labels.get("gpu")): sample.value for sample in page.samples if sample.name in names}


@pytest.fixture
def served(node):
    node.gpus.load["GPU-0"] = 0.5
    node.submit(1, [0], age=100)
    node.start()
    return node.wait(9)


def test_counters_outlast_a_crash_and_the_time_away_is_unobserved(node, served):
    for thread in (node.dir / "proc").glob("*/task/*/schedstat"):
        thread.write_text("1000 1000 1\n")  # the threads that waited have ended
    node.clock.advance(60)
    node.scheduler.down = True
    page = node.start()
    assert page.run(1) == served.run(1)
    assert all(counters(page)[series] >= value for series, value in counters(served).items())
    assert [page.value(signal, jobid=1) for signal in (Signal.CLOCK, Signal.GPU_OBSERVED)] == [170.5, 11]


def test_a_job_with_no_cgroup_keeps_its_counters_too(node):
    node.allocate(1, [0], elapsed=50)
    node.start()
    served = node.wait(5)
    page = node.start()
    assert page.run(1) == served.run(1)
    assert page.value(Signal.GPU_OBSERVED, jobid=1) == served.value(Signal.GPU_OBSERVED, jobid=1) + 1


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00", b'{"version":2,"boot":"first"}', b'{"version":1,"boot":"fi', None]
)
def test_damaged_state_or_a_reboot_starts_a_new_epoch(node, served, content):
    if content is None:
        node.clock.boot_id = "second"
    else:
        (node.dir / "state/agent-state.json").write_bytes(content)
    page = node.start()
    assert page.run(1)["epoch"] != served.run(1)["epoch"]
    assert page.value(Signal.GPU_OBSERVED, jobid=1) == 1


def test_a_requeue_into_the_same_cgroup_while_the_agent_is_away_starts_a_new_epoch(node, served):
    node.finish(1, keep_cgroup=True)
    node.clock.advance(30)
    node.launch(1, age=5)
    page = node.start()
    assert (page.gpus(1), page.value(Signal.CLOCK, jobid=1)) == ({}, 5.5)
    assert page.run(1)["epoch"] != served.run(1)["epoch"]


def test_a_kernel_counter_that_goes_back_starts_a_new_epoch(node, served):
    node.write(f"cgroup/{SCOPE}/job_1/cpu.stat", "usage_usec 5\n")
    epochs = [page.run(1)["epoch"] for page in (served, node.wait(), node.wait())]
    assert epochs[0] != epochs[1] == epochs[2]


@pytest.mark.parametrize("removable", [True, False])
def test_when_the_state_cannot_be_saved_a_restart_never_takes_a_counter_back(node, served, monkeypatch, removable):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(state, "write_atomically", refuse)
        if not removable:
            patch.setattr(state.StateFile, "discard", lambda _: False)
        node.wait()
        unsaved = node.wait(20)
    assert unsaved.value(Signal.SOURCE_UP, source="state") == 0
    assert unsaved.value(Signal.GPU_OBSERVED, jobid=1) == 31
    page = node.start()
    assert page.run(1)["epoch"] != unsaved.run(1)["epoch"]
    assert page.value(Signal.SOURCE_UP, source="state") == 1


def test_the_first_format_is_still_read(node):
    shutil.copy(FIRST_FORMAT, node.dir / "state/agent-state.json")
    node.allocate(2, [1], started=1_799_999_950.0)
    node.clock.advance(20)
    page = node.start()
    assert page.run(2)["epoch"] == "5f0c2a9e41b7"
    assert [page.value(signal, jobid=2) for signal in (Signal.CLOCK, Signal.GPU_BUSY)] == [71, 2.5]
    with_cgroup = state.StateFile(FIRST_FORMAT.parent, "first")
    with_cgroup._path = FIRST_FORMAT
    run = with_cgroup.load().runs["1"]
    assert (run.used, run.grant.uuids, run.published[Signal.CPU]) == ({"GPU-0"}, {"0": "GPU-0"}, 3.873454)
