"""The sysfs reader on a stepped clock, so that figures are exact."""

import random
import shutil
import struct
from collections import Counter, defaultdict
from itertools import product

import pytest
from pytest import approx

from jobwarden.model.metrics import Signal
from jobwarden.probes.amd import inventory
from jobwarden.probes.amd.sampler import AmdSampler
from jobwarden.probes.amd.table import Table, parse_table
from jobwarden.probes.gpus import POWER_SIGNALS, for_holder
from tests.support.amd import FakeAmdGpus
from tests.support.clock import FakeClock


class Bench:
    def __init__(self, directory, count=1, **settings):
        clock = FakeClock()
        self.gpus = FakeAmdGpus(directory, count, clock=clock, **settings)
        self.sampler = AmdSampler(str(directory), clock.monotonic)
        self.run(1, every=1)

    def run(self, seconds, every=1.0):
        """Starts the totals afresh. Polls when the child would."""
        self.totals = defaultdict(Counter)
        for _ in range(round(seconds / every)):
            polls = 9 * self.sampler.needs_polling
            for _ in range(polls):
                self.gpus.advance(every / 10)
                self.sampler.poll()
            self.gpus.advance(every - polls * every / 10)
            self.last = self.sampler.drain().drain
            for sample in self.last.samples:
                self.totals[sample.device.index].update(sample.growth)
        return self.totals[0]

    def time(self, seconds, every=1.0):
        totals = self.run(seconds, every)
        return approx((totals[Signal.GPU_BUSY], totals[Signal.GPU_OBSERVED]), abs=0.01)


@pytest.mark.parametrize("version", range(3, 10))
def test_each_table_gives_the_work_that_the_snapshots_miss(tmp_path, version):
    bench = Bench(tmp_path, version=version, utilization=30, snapshot=0, memory_activity=12, power=300, memory=5 << 30)
    assert bench.run(10) == approx(
        {Signal.GPU_BUSY: 3, Signal.GPU_OBSERVED: 10, Signal.GPU_MEMORY_BUSY: 1.2, Signal.GPU_MEMORY_OBSERVED: 10}
        | {Signal.GPU_ENERGY: 3000, Signal.GPU_POWER_USED: 4, Signal.GPU_POWER_OBSERVED: 10}
    )
    assert bench.last.samples[0].levels == {
        Signal.GPU_MEMORY: 5 << 30,
        Signal.GPU_MEMORY_TOTAL: 192 << 30,
        Signal.GPU_POWER: 300,
        Signal.GPU_POWER_LIMIT: 750,
        Signal.GPU_TEMPERATURE: 45,
    }


def test_an_accumulator_that_stands_still_hides_no_work(tmp_path):
    bench = Bench(tmp_path, utilization=0, snapshot=80)
    assert bench.time(10) == (8, 10)
    assert bench.sampler.needs_polling


@pytest.mark.parametrize("settings", [{"model": "MI100"}, {"version": 12}])
def test_with_no_accumulator_the_card_is_polled_and_its_power_is_added_up(tmp_path, settings):
    bench = Bench(tmp_path, utilization=50, power=200, **settings)
    assert bench.time(1) == (1 / 12, 1 / 6)
    assert bench.time(10) == (5, 10)
    assert bench.totals[0][Signal.GPU_ENERGY] == approx(2000)
    assert Signal.GPU_POWER_USED not in bench.totals[0]


@pytest.mark.parametrize("version", [3, 7, 9])
def test_days_of_work_are_counted_over_every_wrap(tmp_path, version):
    bench = Bench(tmp_path, version=version, utilization=90, snapshot=0, ticks=2**32 - 10**8)
    assert bench.time(3 * 86400, every=1800) == (0.9 * 3 * 86400, 3 * 86400)


@pytest.mark.parametrize("version", [3, 7, 9])
def test_a_reset_is_unobserved_and_adds_no_energy(tmp_path, version):
    bench = Bench(tmp_path, 2, version=version, utilization=100, power=400, busy=10**9)
    bench.gpus.set(0, resetting=True)
    assert bench.time(3) == (0, 0)
    assert bench.last.problem.startswith("GPU 0: ")
    assert bench.totals[1][Signal.GPU_BUSY] == approx(3)
    bench.gpus.set(0, resetting=False)
    assert bench.time(3) == (2, 2)

    bench.gpus.set(0, ticks=1, busy=1, joules=1, snapshot=0)  # between two drains
    totals = bench.run(1)
    assert totals[Signal.GPU_OBSERVED] <= 1 / 6
    assert (totals[Signal.GPU_ENERGY], totals[Signal.GPU_POWER_OBSERVED]) == (400, 0)


@pytest.mark.parametrize(
    "settings", [{"model": "MI100"}, {"model": "MI250X", "second_die": True}, {"version": 5}, {}, {"version": 9}]
)
def test_firmware_that_has_stopped_does_not_read_as_idle(tmp_path, settings):
    bench = Bench(tmp_path, **settings)
    bench.gpus.set(0, frozen=True, utilization=100)
    assert bench.run(10) == {}
    bench.gpus.set(0, frozen=False)
    bench.run(1)
    assert bench.time(10) == (10, 10)


def test_a_percentage_that_cannot_be_is_dropped(tmp_path):
    assert Bench(tmp_path, model="MI100", snapshot=65535).time(5) == (0, 0)


def test_a_sensor_that_fails_or_a_missing_list_of_processes_costs_only_itself(tmp_path):
    bench = Bench(tmp_path, utilization=50)
    bench.gpus.path(0, "hwmon/hwmon3/power1_cap").unlink()
    bench.gpus.path(0, "hwmon/hwmon3/power1_cap").mkdir()
    (tmp_path / "class/kfd/kfd/proc").rmdir()
    assert bench.time(10) == (5, 10)
    (sample,) = bench.last.samples
    assert (sample.processes, sample.levels.get(Signal.GPU_POWER_LIMIT)) == (None, None)


@pytest.mark.parametrize(("engine", "version"), [*product(["video"], range(3, 10)), *product(["jpeg"], range(5, 10))])
def test_video_and_jpeg_work_counts(tmp_path, engine, version):
    assert Bench(tmp_path, version=version, **{engine: 60}).time(5) == (3, 5)


def test_a_sleeping_card_is_idle_and_is_not_woken(tmp_path):
    bench = Bench(tmp_path, suspended=True, resetting=True)
    assert bench.time(5) == (0, 5)
    assert bench.last.problem is None


def test_the_power_of_two_dies_is_only_for_who_holds_both(tmp_path):
    bench = Bench(tmp_path, 4, model="MI250X", power=280)
    bench.gpus.set(1, utilization=70)
    bench.run(10)
    assert [bench.totals[n][Signal.GPU_BUSY] for n in range(4)] == approx([0, 7, 0, 0])
    assert [bench.totals[n][Signal.GPU_ENERGY] for n in range(4)] == approx([1400] * 4)
    second, uuids = bench.last.samples[1], bench.gpus.uuids
    assert for_holder(second, uuids[:2]).levels[Signal.GPU_POWER] == 140
    alone = for_holder(second, uuids[1:3])
    assert POWER_SIGNALS.isdisjoint(alone.growth | alone.levels) and Signal.GPU_BUSY in alone.growth


def test_half_of_the_power_of_two_dies_is_no_figure_for_a_rule(tmp_path):
    bench = Bench(tmp_path, 2, model="MI250X", power=280)  # as 235 W and 45 W, which halves would put under 150 W
    bench.run(10)
    for die in range(2):
        assert {Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}.isdisjoint(bench.totals[die])


def test_dies_that_cannot_be_paired_have_no_power(tmp_path):
    bench = Bench(tmp_path, 4, model="MI250X", buses=[1, 3, 2, 4])
    bench.run(2)
    assert all(POWER_SIGNALS.isdisjoint(sample.growth | sample.levels) for sample in bench.last.samples)


def test_an_mi300a_has_no_memory_of_its_own(tmp_path):
    (sample,) = Bench(tmp_path, model="MI300A", pids={7: 0}).last.samples
    assert Signal.GPU_MEMORY not in sample.levels
    assert sample.processes == {7: None}


def test_partitions_are_listed_apart_and_are_unknown(tmp_path):
    bench = Bench(tmp_path, 2, utilization=12)
    bench.gpus.set(0, mode="CPX")
    bench.run(6)
    *parts, whole = bench.last.samples
    assert [part.device.minor for part in parts] == list(range(128, 136))
    assert len({part.device.uuid for part in parts} - set(bench.gpus.uuids)) == 8
    assert {part.device.model for part in parts} == {"AMD Instinct MI300X CPX partition"}
    assert not any(part.growth or part.levels for part in parts)
    assert whole.growth[Signal.GPU_BUSY] == approx(0.12)


@pytest.mark.parametrize(("mode", "node", "minor"), [("SPX", 4, 136), ("CPX", 3, 128), ("CPX", 5, 130)])
def test_inside_a_job_only_its_gpu_shows(tmp_path, monkeypatch, mode, node, minor):
    def read_number(path, read=inventory.read_number):
        if f"/nodes/{node}/" not in path:
            raise PermissionError(1, "Operation not permitted")
        return read(path)

    monkeypatch.setattr(inventory, "read_number", read_number)
    drain = Bench(tmp_path, 2, mode=mode).last
    (device,) = (sample.device for sample in drain.samples)
    assert (device.index, device.minor, bool(device.card), drain.problem) == (0, minor, mode == "CPX", None)
    assert drain.denied


def test_a_process_uses_a_gpu_once_it_has_memory_or_a_queue_there(tmp_path):
    bench = Bench(tmp_path, 3, open_to=(7,))
    bench.gpus.set(1, pids={7: 0, 8: 4096})
    bench.run(1)
    assert [sample.processes for sample in bench.last.samples] == [{}, {7: 0, 8: 4096}, {}]
    assert [sample.open_to for sample in bench.last.samples] == [(7,), (7, 8), (7,)]
    (tmp_path / "class/kfd/kfd/proc/8/vram_1").mkdir()  # cannot be read
    bench.run(1)
    assert [sample.processes for sample in bench.last.samples] == [None] * 3


def test_names_differ_without_a_serial_and_a_display_card_only_takes_a_number(tmp_path):
    bench = Bench(tmp_path, 9, serial=0, buses=range(9, 0, -1))
    bench.gpus.set(1, model="Radeon")
    bench.run(6)
    devices = [sample.device for sample in bench.last.samples]
    assert [(one.index, one.bus_position) for one in devices] == [(n, 8 - n) for n in range(9) if n != 1]
    assert len({one.uuid for one in devices}) == 8


def test_a_driver_that_is_not_loaded_is_a_problem(tmp_path):
    bench = Bench(tmp_path)
    shutil.rmtree(tmp_path / "class")
    assert bench.sampler.drain().drain.problem == "the amdgpu driver is not loaded"


@pytest.mark.parametrize("version", [3, 8, 9])
def test_a_table_that_is_cut_or_damaged_raises_nothing(tmp_path, version):
    table, chance = FakeAmdGpus(tmp_path, 1, version=version)[0].table(), random.Random(version)
    assert not any(parse_table(table[:length]).counts for length in range(len(table)))
    assert parse_table(struct.pack("<H", len(table) + 8) + table[2:] + bytes(8)) == (
        parse_table(table) if version == 9 else Table()
    )
    for _ in range(500):
        damaged = bytearray(table)
        damaged[chance.randrange(120)] = chance.randrange(256)
        assert all(count.width in (4, 8) for count in parse_table(bytes(damaged)).counts.values())


def test_firmware_that_stops_between_drains_does_not_read_as_low_power(tmp_path):
    bench = Bench(tmp_path, version=7, utilization=100, power=600)
    bench.gpus.advance(0.1)
    bench.gpus.set(0, frozen=True)
    totals = bench.run(0.9, every=0.9)
    assert totals[Signal.GPU_POWER_USED] / totals[Signal.GPU_POWER_OBSERVED] == approx(600 / 750, rel=0.1)
