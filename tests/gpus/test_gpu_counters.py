from fractions import Fraction
from itertools import combinations

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device, GpuSample

BUSY, OBSERVED, VACANT = Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_VACANT
seconds = st.floats(0, 3) | st.floats(0, 1e5)
spans = st.tuples(st.floats(0, 1), seconds).map(lambda span: (span[0] * span[1], span[1]))
ticks = st.lists(st.tuples(st.none() | spans, seconds), max_size=30)


def sample(busy, observed, **others):
    growth = {BUSY: busy, OBSERVED: observed} | {Signal(name): amount for name, amount in others.items()}
    return GpuSample(Device("GPU-1", 0, 0), growth, {}, None)


def time_of(counters):
    return counters.totals.get(BUSY, 0.0), counters.totals.get(OBSERVED, 0.0)


@given(ticks)
def test_any_two_ticks_keep_the_order_exactly_also_across_restarts(ticks):
    counters, clock = GpuCounters(), Fraction(0)
    history = [(0.0, 0.0, clock)]
    for span, elapsed in ticks:
        counters = msgspec.json.decode(msgspec.json.encode(counters), type=GpuCounters)
        counters.add(span and sample(*span), elapsed)
        clock += Fraction(elapsed)
        history.append((*time_of(counters), clock))
    for earlier, later in combinations(history, 2):
        busy, observed, elapsed = (after - before for before, after in zip(earlier, later, strict=True))
        assert 0 <= busy <= observed <= elapsed


@given(ticks)
def test_idle_time_is_never_made_up_and_busy_time_is_dropped_only_when_a_tick_is_full_of_it(ticks):
    counters = GpuCounters()
    counters.add(sample(0, 0), 1)
    idle_seen = 0.0
    for span, elapsed in ticks:
        busy, observed = span or (0, 0)
        busy_before, _ = time_of(counters)
        counters.add(span and sample(*span), elapsed)
        idle_seen += observed - busy
        busy_now, observed_now = time_of(counters)
        assert busy_now - busy_before >= min(busy, elapsed) - 1e-6
        assert observed_now - busy_now <= idle_seen + 1e-6


@given(st.sampled_from([1 / 6, 0.2, 1.0]), st.floats(0, 1), st.lists(st.floats(0.5, 1.5), min_size=1, max_size=200))
def test_jitter_costs_one_sample_period_at_most(period, share, gaps):
    counters, clock, taken = GpuCounters(), 0.0, 0
    counters.add(sample(0, 0), 0)
    for gap in gaps:
        clock += gap
        fresh = int(clock / period) - taken
        taken += fresh
        counters.add(sample(fresh * period * share, fresh * period) if fresh else None, gap)
    busy, observed = time_of(counters)
    assert observed >= clock - period - 1e-4
    assert busy >= observed * share - 1e-4


def test_a_long_drain_leaves_one_second_of_backlog():
    counters = GpuCounters()
    counters.add(sample(0, 1), 1)
    counters.add(sample(0, 12), 1)
    counters.add(None, 60)
    assert time_of(counters) == (0, 3)


def test_a_new_job_is_not_given_the_time_before_it_got_the_gpu():
    counters = GpuCounters()
    counters.add(sample(1, 1, energy=400), 0.25)
    assert counters.totals == {BUSY: 0.25, OBSERVED: 0.25, Signal.GPU_ENERGY: 100}
    counters.add(sample(0, 1, energy=60), 1)
    assert counters.totals == pytest.approx({BUSY: 0.25, OBSERVED: 1.25, Signal.GPU_ENERGY: 160})


def test_a_gpu_with_no_activity_signal_gets_no_busy_or_observed_counter():
    counters = GpuCounters()
    counters.add(None, 1)
    counters.add(GpuSample(Device("MIG-1", 0, 0), {Signal.GPU_POWER_CAPPED: 1.0}, {}, None), 1)
    assert counters.totals == {Signal.GPU_POWER_CAPPED: 1.0}


@given(st.lists(st.tuples(st.none() | spans, st.booleans(), seconds), max_size=30))
def test_vacant_time_is_never_made_up_and_fits_beside_busy_time_also_across_restarts(ticks):
    counters, history, seen = GpuCounters(), [(0.0, 0.0, 0.0)], 0.0
    for span, empty, elapsed in ticks:
        counters = msgspec.json.decode(msgspec.json.encode(counters), type=GpuCounters)
        vacant = span[1] - span[0] if span and empty else 0.0
        counters.add(span and sample(*span, vacant=vacant), elapsed)
        seen += vacant
        history.append((*time_of(counters), counters.totals.get(VACANT, 0.0)))
        assert (VACANT in counters.totals) == (OBSERVED in counters.totals)
        assert history[-1][2] <= seen + 1e-6
    for earlier, later in combinations(history, 2):
        busy, observed, vacant = (after - before for before, after in zip(earlier, later, strict=True))
        assert 0 <= vacant <= observed - busy


def test_jitter_costs_no_vacant_time():
    counters = GpuCounters()
    for observed in [1.0, *[1.25, 0.75] * 5]:
        counters.add(sample(0, observed, vacant=observed), 1)
    assert counters.totals == {BUSY: 0, OBSERVED: 11, VACANT: 11}
