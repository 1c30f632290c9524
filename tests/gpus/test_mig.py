import pytest

from jobwarden.model.metrics import Signal

HALVES = ["3g.40gb", "3g.40gb"]


def sliced(make_bench, count=1, **settings):
    bench = make_bench(count, **settings)
    slices = bench.gpus.partition(0, HALVES)
    bench.run(6)
    return bench, *slices


def listed(bench):
    return [sample.device.uuid for sample in bench.last.samples]


def vacant(bench, part):
    return bench.totals(part).get(Signal.GPU_VACANT)


def test_slices_stand_in_for_their_card_beside_whole_cards(make_bench):
    bench, first, second = sliced(make_bench, 2, minors=[1, 0])
    assert listed(bench) == [first, second, bench.gpus.uuids[1]]
    device = bench.sample(second).device
    assert (device.card, device.index, device.minor) == (bench.gpus.uuids[0], 0, 1)
    assert (device.gpu_instance, device.compute_instance) == (2, 0)
    assert device.model.endswith("MIG 3g.40gb")


def test_two_slices_of_one_card_are_measured_apart(make_bench):
    bench, busy, idle = sliced(make_bench, 2, gpm=True)
    bench.gpus.set(busy, utilization=90, memory=30 << 30, pids=[41])
    bench.gpus.set(1, utilization=50)
    bench.run(10)
    assert bench.time(busy) == pytest.approx((9, 10))
    assert bench.time(idle) == pytest.approx((0, 10))
    assert bench.time(1) == pytest.approx((5, 10), abs=0.01)
    assert [bench.sample(part).levels[Signal.GPU_MEMORY] for part in (busy, idle)] == [30 << 30, 0]
    assert [bench.sample(part).processes for part in (busy, idle)] == [{41: 30 << 30}, {}]


def test_a_slice_without_gpm_has_memory_but_no_activity(make_bench):
    bench, busy, idle = sliced(make_bench, gpm=False)
    bench.gpus.set(busy, utilization=90)
    bench.run(10)
    assert bench.time(busy) == bench.time(idle) == (None, None)
    assert bench.sample(idle).levels[Signal.GPU_MEMORY_TOTAL] == 40 << 30


def test_a_slice_is_not_given_its_cards_power_or_energy(make_bench):
    bench, part, _ = sliced(make_bench, gpm=True, power=300)
    signals = {*bench.totals(part), *bench.sample(part).levels}
    assert Signal.GPU_TEMPERATURE in signals
    assert not signals & {Signal.GPU_ENERGY, Signal.GPU_POWER, Signal.GPU_POWER_LIMIT}


@pytest.mark.parametrize("engine", ["nvdec", "nvjpg", "nvofa", "nvofa1", "nvenc"])
def test_any_engine_keeps_a_slice_busy(make_bench, engine):
    bench, part, _ = sliced(make_bench, gpm=True)
    bench.gpus.set(part, profile={engine: 60})
    bench.run(10)
    assert bench.time(part) == pytest.approx((6, 10))


def test_only_any_activity_can_show_a_slice_idle(make_bench):
    bench, idle, working = sliced(make_bench, gpm=True)
    bench.gpus.set(idle, profile={"any": None})
    bench.gpus.set(working, profile={"any": None, "sm": 4})
    bench.run(10)
    assert bench.time(idle) == (None, None)
    assert bench.time(working) == pytest.approx((0.4, 0.4), abs=1e-6)


def test_slices_made_anew_under_the_same_ids_inherit_nothing(make_bench):
    bench, old, _ = sliced(make_bench, gpm=True)
    bench.gpus.set(old, utilization=100)
    bench.tick()
    new = bench.gpus.partition(0, HALVES)
    bench.tick()
    assert listed(bench) == new
    assert bench.sample(new[0]).growth == {}
    bench.run(5)
    assert bench.time(new[0]) == pytest.approx((0, 5))


def test_a_card_is_never_seen_idle_while_it_turns_to_mig_and_comes_back_whole(make_bench):
    bench = make_bench(gpm=True)
    bench.gpus.partition(0, [])
    bench.run(6)
    assert bench.time() == (None, None)
    assert (bench.last.samples, bench.last.problem) == ((), None)
    bench.gpus.partition(0, None)
    bench.run(6)
    assert listed(bench) == bench.gpus.uuids


@pytest.mark.parametrize("call", ["nvmlDeviceGetMigMode", "nvmlDeviceGetMigDeviceHandleByIndex"])
def test_slices_that_cannot_be_listed_are_a_problem(make_bench, call):
    bench, *_ = sliced(make_bench, 2)
    bench.gpus.set(0, errors={call: 4})
    bench.run(6)
    assert listed(bench) == bench.gpus.uuids[1:]
    assert bench.last.problem == "GPU 0: Insufficient Permissions"


@pytest.mark.parametrize(
    "fault", [{"errors": {"metric40.": 999}}, {"profile": {"nvofa": None}}, {"jpeg": 250}], ids=str
)
def test_a_slice_with_an_engine_that_fails_is_idle_only_when_it_has_no_process(make_bench, fault):
    bench, used, empty = sliced(make_bench, gpm=True)
    bench.gpus.set(used, pids=[41], **fault)
    bench.gpus.set(empty, **fault)
    bench.run(10)
    assert bench.time(used) == (None, None)
    assert (*bench.time(empty), vacant(bench, empty)) == pytest.approx((0, 10, 10))


def test_a_slice_with_no_process_is_vacant_and_a_whole_card_never_is(make_bench):
    bench, empty, noisy = sliced(make_bench, 2, gpm=True)
    bench.gpus.set(noisy, profile={"dram": 0.1}, memory=40 << 20)
    bench.run(10)
    assert [vacant(bench, part) for part in (empty, noisy, 1)] == [pytest.approx(10), pytest.approx(9.99), None]


@pytest.mark.parametrize(
    "doubt",
    [
        {"pids": [41]},
        {"graphics_pids": [41]},
        {"mps_pids": [41]},
        {"memory": 1 << 30},
        {"utilization": 3},
        {"jpeg": 3},
        {"errors": {"nvmlDeviceGetComputeRunning": 4}},
        {"errors": {"nvmlDeviceGetComputeRunning": 3}},
        {"errors": {"nvmlDeviceGetMPSComputeRunning": 4}},
        {"errors": {"nvmlDeviceGetMemoryInfo": 4}},
    ],
    ids=str,
)
def test_a_slice_that_may_have_a_process_is_observed_but_not_vacant(make_bench, doubt):
    bench, part, _ = sliced(make_bench, gpm=True)
    bench.gpus.set(part, **doubt)
    bench.run(10)
    assert (bench.time(part)[1], vacant(bench, part)) == (pytest.approx(10), 0)


def test_a_process_that_is_listed_once_takes_the_seconds_on_both_sides_of_it(make_bench):
    bench, part, _ = sliced(make_bench, gpm=True)
    for _ in range(5):  # at every distance from a refresh
        bench.run(10)
        for pids in ([41], []):
            bench.gpus.set(part, pids=pids)
            bench.tick()
            assert bench.sample(part).growth[Signal.GPU_VACANT] == 0
        bench.tick()


def test_two_empty_lists_far_apart_prove_nothing(make_bench):
    bench, part, _ = sliced(make_bench, gpm=True)
    bench.run(30, every=30)
    assert vacant(bench, part) == 0


@pytest.mark.parametrize("division", [{"instance_size": 7}, {"errors": {"nvmlDeviceGetAttributes": 999}}], ids=str)
def test_a_compute_instance_is_not_shown_idle_by_its_gpu_instances_figure(make_bench, division):
    bench, used, empty = sliced(make_bench, gpm=True)
    bench.gpus.set(used, utilization=7, pids=[41], **division)  # half of the time, on a seventh of the instance
    bench.gpus.set(empty, **division)
    bench.run(6)
    bench.run(10)
    assert (*bench.time(used), vacant(bench, used)) == pytest.approx((0.7, 0.7, 0), abs=1e-6)
    assert vacant(bench, empty) == pytest.approx(10)


def test_a_slice_that_the_driver_names_after_its_card_still_starts_with_mig(make_bench):
    bench, *parts = sliced(make_bench, gpm=True)
    (card,) = bench.gpus.uuids
    for part in parts:
        bench.gpus[part].uuid = card
    bench.run(3)
    assert listed(bench) == [f"MIG-{card}/1/0", f"MIG-{card}/2/0"]
    assert bench.last.samples[0].growth[Signal.GPU_VACANT] == pytest.approx(1)
