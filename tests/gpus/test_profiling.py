import pytest

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device, GpuSample

PERCENTAGES = {"sm": 70, "occupancy": 35, "tensor": 50, "fp16": 4, "fp32": 12, "fp64": 1, "dram": 25}
MIB_PER_SECOND = {"pcie_tx": 100, "pcie_rx": 2000, "nvlink_tx": 30000, "nvlink_rx": 40000}
PROFILE = PERCENTAGES | MIB_PER_SECOND
TEN_SECONDS = {
    Signal.GPU_PROFILED: 10,
    **{Signal(name): percent / 10 for name, percent in PERCENTAGES.items()},
    **{Signal(name): rate * 2**20 * 10 for name, rate in MIB_PER_SECOND.items()},
}


def profiled(bench):
    return {signal: total for signal, total in bench.totals().items() if signal in TEN_SECONDS}


@pytest.mark.parametrize("every", [1, 10])
def test_each_metric_becomes_a_counter(make_bench, every):
    bench = make_bench(gpm=True, utilization=90, profile=PROFILE)
    bench.run(10, every)
    assert profiled(bench) == pytest.approx(TEN_SECONDS)


@pytest.mark.parametrize(
    ("name", "figure"),
    [*((name, None) for name in PROFILE), ("sm", 180), ("tensor", -5), ("dram", float("nan")), ("pcie_tx", -1)],
)
def test_a_metric_that_fails_is_left_out_alone(make_bench, name, figure):
    bench = make_bench(gpm=True, utilization=90, profile=PROFILE | {name: figure})
    bench.run(10)
    assert profiled(bench) == pytest.approx({signal: n for signal, n in TEN_SECONDS.items() if signal != name})


def test_a_metric_that_fails_for_a_while_keeps_its_true_share(make_bench):
    bench = make_bench(gpm=True, utilization=90, profile=PROFILE)
    for profile in (PROFILE, PROFILE | {"tensor": None}, PROFILE):
        bench.gpus.set(0, profile=profile)
        bench.tick()
    assert bench.totals()[Signal.GPU_TENSOR] / bench.totals()[Signal.GPU_PROFILED] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "card",
    [
        {"gpm": False},
        {"gpm": True, "missing": ["nvmlGpmQueryDeviceSupport"]},
        {"gpm": True, "missing": ["nvmlGpmSampleAlloc"]},
        {"gpm": True, "errors": {"nvmlGpmSampleGet": 4}},
        {"gpm": True, "errors": {"nvmlGpmMetricsGet": 999}},
    ],
    ids=str,
)
def test_without_gpm_there_are_no_profiling_counters_and_the_rest_works(make_bench, card):
    bench = make_bench(utilization=90, **card)
    bench.run(10)
    assert profiled(bench) == {}
    assert bench.time() == pytest.approx((9, 10), abs=0.01)


def test_a_failed_snapshot_is_not_paired_with_the_next(make_bench):
    bench = make_bench(gpm=True, utilization=90)
    for errors in ({}, {"nvmlGpmSampleGet": 999}, {}, {}):
        bench.gpus.set(0, errors=errors)
        bench.tick()
    assert bench.totals()[Signal.GPU_PROFILED] == pytest.approx(2)


@pytest.mark.parametrize("name", PERCENTAGES)
def test_a_metric_that_a_restarted_reader_lacks_keeps_its_true_share(name):
    counters, lost = GpuCounters(), {signal: n for signal, n in TEN_SECONDS.items() if signal != name}
    for growth in (TEN_SECONDS, lost, TEN_SECONDS):
        counters.add(GpuSample(Device("GPU-0", 0, 0), growth, {}, {}), 10)
    share = counters.totals[Signal(name)] / counters.totals[Signal.GPU_PROFILED]
    assert share == pytest.approx(PERCENTAGES[name] / 100)


@pytest.mark.parametrize("name", PROFILE)
def test_a_metric_that_fails_at_first_is_unknown_and_not_low(make_bench, name):
    bench = make_bench(gpm=True, utilization=90, profile=PROFILE | {name: None})
    bench.run(5)
    bench.gpus.set(0, profile=PROFILE)
    for _ in range(5):
        bench.tick()
    assert profiled(bench) == pytest.approx({signal: n for signal, n in TEN_SECONDS.items() if signal != name})


@pytest.mark.parametrize("lost", [{Signal.GPU_FP64}, {Signal.GPU_PROFILED, *map(Signal, PERCENTAGES)}])
def test_traffic_stops_with_the_time_that_it_is_divided_by(lost):
    counters = GpuCounters()
    for growth in (TEN_SECONDS, {signal: n for signal, n in TEN_SECONDS.items() if signal not in lost}):
        counters.add(GpuSample(Device("GPU-0", 0, 0), growth, {}, {}), 10)
    assert counters.totals == TEN_SECONDS
