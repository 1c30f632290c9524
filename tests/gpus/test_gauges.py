"""Memory, power, energy, throttling and processes."""

import pytest

from jobwarden.model.metrics import Signal

THROTTLES = (Signal.GPU_POWER_CAPPED, Signal.GPU_THERMAL_THROTTLED, Signal.GPU_HARDWARE_THROTTLED)
POWER = (Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED)
LISTS = [f"nvmlDeviceGet{kind}RunningProcesses" for kind in ("Compute", "Graphics", "MPSCompute")]


def test_levels_are_in_base_units_and_memory_leaves_out_the_drivers_reserve(make_bench):
    assert make_bench(memory=3 << 30, power=250.5, temperature=61).sample().levels == {
        Signal.GPU_MEMORY: 3 << 30,
        Signal.GPU_MEMORY_TOTAL: 80 << 30,
        Signal.GPU_POWER: pytest.approx(250.5, abs=0.01),
        Signal.GPU_POWER_LIMIT: 400,
        Signal.GPU_TEMPERATURE: 61,
    }


def test_unified_memory_has_no_memory_figure(make_bench):
    bench = make_bench(unified_memory=True, utilization=50, errors={"nvmlDeviceGetEnforcedPowerLimit": 3})
    bench.run(2)
    assert set(bench.sample().levels) == {Signal.GPU_POWER, Signal.GPU_TEMPERATURE}
    assert bench.time() == pytest.approx((1, 2), abs=0.01)


def test_a_slow_figure_is_repeated_only_until_the_next_look(make_bench):
    bench = make_bench(temperature=61, pids=[7])
    bench.gpus.set(0, errors={"nvmlDeviceGetTemperature": 999, LISTS[0]: 999})
    bench.run(2)
    assert (bench.sample().levels[Signal.GPU_TEMPERATURE], bench.sample().processes) == (61, {7: 0})
    bench.run(3)
    assert Signal.GPU_TEMPERATURE not in bench.sample().levels
    assert bench.sample().processes is None


def test_energy_follows_the_cards_counter_between_drains(make_bench):
    bench = make_bench(power=100)
    bench.gpus.set(0, power=700)
    bench.gpus.advance(0.5)
    bench.gpus.set(0, power=100)
    bench.tick(0.5)
    assert bench.sample().growth[Signal.GPU_ENERGY] == pytest.approx(400, abs=0.01)


def test_a_reset_of_the_energy_counter_is_bridged(make_bench):
    bench = make_bench(power=200)
    bench.gpus.set(0, energy_since=bench.gpus.now())
    bench.run(10)
    assert bench.totals()[Signal.GPU_ENERGY] == pytest.approx(2000, abs=0.1)


def test_without_a_counter_energy_comes_from_power_or_is_unknown(make_bench):
    bench = make_bench(2, power=200, errors={"nvmlDeviceGetTotalEnergyConsumption": 3})
    bench.gpus.set(1, errors={"nvmlDeviceGetTotalEnergyConsumption": 3, "nvmlDeviceGetPowerUsage": 3})
    bench.run(5)
    bench.run(10)
    assert bench.totals(0)[Signal.GPU_ENERGY] == pytest.approx(2000, abs=0.1)
    assert Signal.GPU_ENERGY not in bench.totals(1)


def test_power_is_counted_as_a_share_of_the_limit_in_force(make_bench):
    bench = make_bench(power=100)
    bench.run(10)
    assert [bench.totals()[signal] for signal in POWER] == pytest.approx([2.5, 10], abs=0.01)
    bench.gpus.set(0, power_limit=200)
    bench.run(5)
    assert bench.totals()[Signal.GPU_POWER_OBSERVED] == pytest.approx(4)
    bench.run(10)
    assert [bench.totals()[signal] for signal in POWER] == pytest.approx([5, 10], abs=0.01)


@pytest.mark.parametrize(
    "fault",
    [
        {"errors": {"nvmlDeviceGetTotalEnergyConsumption": 3}},
        {"errors": {"nvmlDeviceGetEnforcedPowerLimit": 3}},
        {"power_limit": 0},
        {"power": 0},
    ],
    ids=["no counter", "no limit", "a limit of 0", "a counter that stands still"],
)
def test_the_share_of_the_power_limit_is_unknown(make_bench, fault):
    bench = make_bench(**{"power": 100} | fault)
    bench.run(10)
    assert not bench.totals().keys() & set(POWER)


def test_memory_activity_is_counted_and_its_zero_differs_from_missing(make_bench):
    bench = make_bench(3, utilization=100, memory_activity=0)
    bench.gpus.set(1, memory_activity=30)
    bench.gpus.set(2, errors={"buffer2": 3})
    bench.run(5)
    bench.run(20)
    signals = Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED
    found = [bench.totals(card).get(signal) for card in range(3) for signal in signals]
    assert found == pytest.approx([0, 20, 6, 20, None, None], abs=0.01)


@pytest.mark.parametrize(
    ("bits", "seconds"),
    [
        (0x1 | 0x2 | 0x10 | 0x100, [0, 0, 0]),
        (0x4, [3, 0, 0]),
        (0x20, [0, 3, 0]),
        (0x8 | 0x40, [0, 3, 3]),
        (0x80, [0, 0, 3]),
    ],
)
def test_throttle_reasons_become_seconds(make_bench, bits, seconds):
    bench = make_bench(throttle=bits)
    bench.run(3)
    assert [bench.totals()[signal] for signal in THROTTLES] == pytest.approx(seconds, rel=1e-4)


def test_processes_are_the_union_of_three_lists(make_bench):
    bench = make_bench(pids={1: 100, 2: None, 3: None}, graphics_pids={1: 100, 3: 30, 4: 40}, mps_pids={5: 50})
    assert bench.sample().processes == {1: 100, 2: None, 3: 30, 4: 40, 5: 50}


@pytest.mark.parametrize("call", LISTS)
@pytest.mark.parametrize("code", [4, 7], ids=["no permission", "grew meanwhile"])
def test_a_partial_process_list_is_unknown(make_bench, call, code):
    assert make_bench(pids=[1], errors={call: code}).sample().processes is None


def test_an_old_driver_is_read_through_its_older_calls(make_bench):
    missing = [
        *(f"{call}_v3" for call in LISTS),
        f"{LISTS[2]}_v2",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetCurrentClocksEventReasons",
        "nvmlDeviceGetMigMode",
        "nvmlDeviceGetSamples",
        "nvmlGpmQueryDeviceSupport",
    ]
    bench = make_bench(missing=missing, utilization=60, memory=1 << 30, pids=[9], throttle=0x4)
    bench.run(6)
    assert bench.last.problem is None
    assert bench.time() == pytest.approx((0.6, 1), abs=0.01)
    assert bench.sample().levels[Signal.GPU_MEMORY] == (1 << 30) + bench.gpus[0].memory_reserved
    assert bench.sample().processes == {9: 1 << 30}
    assert bench.totals()[Signal.GPU_POWER_CAPPED] == pytest.approx(6)
