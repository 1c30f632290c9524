"""A slice's vacant time, from the stand-in driver to the agent's page."""

import json

import pytest

from jobwarden.model.metrics import Signal


@pytest.fixture
def bench(node, make_bench):
    """Job 1 holds a slice, and job 2 a whole card."""
    bench = make_bench(2, gpm=True)
    (part,) = bench.gpus.partition(0, ["3g.40gb"])
    bench.run(6)
    node.gpus.drain = lambda: bench.tick() or bench.last
    node.submit(1, [0]), node.submit(2, [1])
    node.start(gpu_numbering=(part, bench.gpus.uuids[1]))
    return bench


def times(page, jobid=1):
    return [page.value(signal, jobid=jobid) for signal in (Signal.GPU_OBSERVED, Signal.GPU_VACANT)]


def test_only_slices_have_it_and_it_outlasts_a_crash(node, bench):
    page = node.wait(9)
    assert (times(page), times(page, 2)) == ([10, 10], [10, None])
    assert times(node.start()) == [11, 11]


def test_state_from_before_the_counter_begins_it_at_0_in_the_same_epoch(node, bench):
    before = node.wait(9)
    path = node.dir / "state/agent-state.json"
    state = json.loads(path.read_text())
    (held,) = state["runs"]["1"]["held"].values()
    del held["counters"]["totals"]["vacant"], held["counters"]["vacant_backlog"]
    path.write_text(json.dumps(state))
    bench.gpus.fail(999, "nvmlGpm")
    page = node.start()
    assert (page.run(1), times(page)) == (before.run(1), [10, 0])
    bench.gpus.fail(None)
    assert times(node.wait(6)) == [15, 5]
