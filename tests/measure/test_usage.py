import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.measure.usage import fold
from jobwarden.model.job import Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Reading
from jobwarden.model.usage import MOST_STEPS, Usage


class Run:
    def __init__(self, step=60):
        self.usage = Usage(step=step)

    def read(self, clock, cpu=0, busy=0, observed=None, epoch="a", more=None, **fields):
        fields = {"state": State.RUNNING, "elapsed": clock, "restarts": 0} | fields
        job = Job(jobid="1", raw_id="1", user="ana", started=0, **fields)
        gpu = GpuReading(
            "G", "0", {Signal.GPU_BUSY: busy, Signal.GPU_OBSERVED: clock if observed is None else observed}
        )
        fold(self.usage, job, [Reading("n", epoch, clock, {Signal.CPU: cpu} | (more or {}), (gpu,), restarts=0)], clock)
        return self

    @property
    def node(self):
        return self.usage.nodes["n"]

    @property
    def gpu(self):
        return self.node.gpus["G"]


def test_the_first_reading_counts_from_the_origin():
    run = Run().read(60, cpu=120, busy=30).read(120, cpu=180, busy=90)
    assert run.node.total(Signal.CPU) == 180
    assert run.node.load.points() == [2, 1]
    assert run.gpu.utilization == 0.75
    assert run.gpu.load.points() == [0.5, 1]


def test_a_reading_that_has_not_advanced_changes_nothing():
    run = Run().read(60, cpu=60).read(120, cpu=120)
    before = msgspec.msgpack.encode(run.usage)
    run.read(120, cpu=125).read(60, cpu=60)
    assert msgspec.msgpack.encode(run.usage) == before


def test_a_reading_of_the_run_before_a_requeue_is_ignored():
    assert Run().read(5000, cpu=5000, restarts=1, elapsed=10).usage.nodes == {}


def test_counters_older_than_the_run_are_only_a_baseline():
    run = Run().read(5000, cpu=9, elapsed=60).read(5060, cpu=69, busy=60, elapsed=120)
    assert (run.node.mean(Signal.CPU), run.gpu.utilization) == (1, 1)


@pytest.mark.parametrize("clock", [120, 30], ids=["clock goes on", "clock starts again"])
def test_a_new_epoch_counts_nothing_twice(clock):
    run = Run().read(60, cpu=60, busy=60).read(clock, cpu=120, busy=5, observed=5, epoch="b", elapsed=120)
    run.read(clock + 60, cpu=180, busy=65, observed=65, epoch="b", elapsed=180)
    assert (run.node.total(Signal.CPU), run.gpu.total(Signal.GPU_OBSERVED)) == (120, 120)
    assert run.gpu.load.points() == [1, None, 1]


@pytest.mark.parametrize(("busy", "observed"), [(10, 120), (100, 100), (30, 500), (30, 50), (math.nan, 120)])
def test_an_impossible_difference_is_dropped(busy, observed):
    run = Run().read(60, busy=30).read(120, busy=busy, observed=observed)
    assert (run.gpu.total(Signal.GPU_BUSY), run.gpu.total(Signal.GPU_OBSERVED)) == (30, 60)


def test_signals_that_come_every_fifth_cycle():
    run = Run()
    for clock in range(60, 601, 60):
        run.read(clock, more={Signal.IO_WAIT: 2 * clock, Signal.AFFINITY: clock / 150} if clock % 300 == 0 else None)
    assert run.node.mean(Signal.IO_WAIT) == 2
    assert run.node.mean(Signal.AFFINITY) == 3


@pytest.mark.parametrize("seen", [True, False], ids=["seen suspended", "between two queries"])
def test_suspended_time_is_not_idle_time(seen):
    run, mark = Run().read(60, cpu=60, busy=60), None if seen else 99.0
    if seen:
        run.read(120, cpu=90, busy=90, elapsed=90, state=State.SUSPENDED)
    run.read(3720, cpu=120, busy=120, elapsed=120, last_suspend=mark)
    run.read(3780, cpu=180, busy=180, elapsed=180, last_suspend=mark)
    assert run.gpu.utilization == 1
    assert (run.node.total(Signal.CPU), run.node.mean(Signal.CPU)) == (180, 1)
    assert run.gpu.load.points() == [1, None, 1]


def test_a_job_first_read_after_a_suspension():
    run = Run().read(3720, cpu=120, busy=120, elapsed=120, last_suspend=99.0)
    assert (run.node.mean(Signal.CPU), run.gpu.utilization) == (1, None)


def test_long_unread_and_unobserved_spans_are_gaps_but_the_totals_hold():
    run = Run().read(60, cpu=60, busy=60).read(360, cpu=360, busy=360).read(420, cpu=420, busy=361, observed=361)
    run.read(480, cpu=480, busy=421, observed=421)
    assert run.node.load.points() == [1, *[None] * 5, 1, 1]
    assert run.gpu.load.points() == [1, *[None] * 6, 1]
    assert (run.node.total(Signal.CPU), run.gpu.utilization) == (480, 1)


def test_a_week_stays_small_and_survives_storage():
    run = Run()
    for clock in range(60, 7 * 86400 + 1, 60):
        run.read(clock, cpu=clock, busy=min(clock, 7680 * 40))
        if clock % 6000 == 0:
            run.usage = msgspec.msgpack.decode(msgspec.msgpack.encode(run.usage), type=Usage)
    assert run.usage.step == 7680
    assert run.gpu.load.points() == [1] * 40 + [0] * 39
    assert len(msgspec.msgpack.encode(run.usage)) < 3500


@given(
    st.lists(st.tuples(st.floats(0.01, 100), st.floats(0, 1)), min_size=1, max_size=60), st.sampled_from([0.3, 1, 60])
)
def test_the_timeline_holds_as_much_work_as_the_counter(spans, step):
    run, clock, busy = Run(step), 0, 0
    for seconds, share in spans:
        clock, busy = clock + seconds, busy + seconds * share
        run.read(clock, busy=busy)
    *whole, last = run.gpu.load.points()
    assert len(whole) < MOST_STEPS
    assert sum(whole) * run.usage.step + last * run.gpu.load.weight == pytest.approx(busy, rel=1e-3, abs=1e-3)
