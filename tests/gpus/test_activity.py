"""Busy and observed seconds of a whole card."""

import pytest

UNKNOWN_ERROR, INVALID_ARGUMENT, NOT_SUPPORTED = 999, 2, 3
NO_UTILIZATION = {"nvmlDeviceGetSamples": NOT_SUPPORTED, "nvmlDeviceGetUtilizationRates": NOT_SUPPORTED}
NEWER_ENGINES = ["nvmlDeviceGetJpgUtilization", "nvmlDeviceGetOfaUtilization"]
NO_NEWER_BUFFERS = {"buffer8": INVALID_ARGUMENT, "buffer9": INVALID_ARGUMENT}
OPTIONAL = [
    *(f"nvmlDeviceGet{name}" for name in ("Samples", "EncoderUtilization", "DecoderUtilization", "MigMode")),
    *NEWER_ENGINES,
    "nvmlGpmQueryDeviceSupport",
]


def about(*seconds, within=0.01):
    return pytest.approx(seconds, abs=within)


@pytest.mark.parametrize("percent", [0, 5, 15, 50, 100])
def test_a_steady_load_is_measured(make_bench, percent):
    bench = make_bench(utilization=percent)
    bench.run(20)
    assert bench.time() == about(percent / 5, 20)


def test_the_first_drain_lists_the_devices_and_counts_nothing_from_before(make_bench):
    first = make_bench(3, minors=[2, 0, 1], utilization=100).first
    assert [(sample.device.index, sample.device.minor) for sample in first.samples] == [(0, 2), (1, 0), (2, 1)]
    assert all(sample.levels and not sample.growth for sample in first.samples)
    assert first.problem is None


def test_bursts_between_drains_do_not_alias(make_bench):
    bench = make_bench()
    for _ in range(20):
        bench.gpus.set(0, utilization=100)
        bench.gpus.advance(0.15)
        bench.gpus.set(0, utilization=0)
        bench.gpus.advance(0.85)
        bench.tick(0)
        assert (bench.sample().growth["busy"], bench.sample().growth["observed"]) == about(0.15, 1)


@pytest.mark.parametrize("period", [1 / 6, 0.2, 1])
@pytest.mark.parametrize("every", [0.05, 0.3, 1.01, 5])
def test_coverage_is_whole_at_any_sample_period_and_pace(make_bench, period, every):
    bench = make_bench(utilization=40, period=period, gpm=True)
    bench.run(every * 40, every)
    busy, observed = bench.time()
    assert every * 40 - period - every * (every < period) - 0.01 <= observed <= every * 40
    assert busy == pytest.approx(observed * 0.4, abs=period * 0.6)


def test_time_beyond_the_buffer_is_unobserved(make_bench):
    bench = make_bench(utilization=50)
    bench.run(30, every=30)
    assert bench.time() == about(6, 12)


@pytest.mark.parametrize("percent", [0, 80])
def test_with_an_empty_buffer_a_snapshot_covers_one_sample_period(make_bench, percent):
    bench = make_bench(utilization=percent, empty_buffer=True)
    bench.run(12)
    assert bench.time() == about(2 * percent / 100, 2)


def test_an_empty_buffer_with_no_snapshot_is_unknown(make_bench):
    bench = make_bench(empty_buffer=True, errors={"nvmlDeviceGetUtilizationRates": UNKNOWN_ERROR})
    bench.run(5)
    assert bench.time() == (None, None)


def test_a_buffer_that_fills_later_gives_its_period(make_bench):
    bench = make_bench(utilization=100, period=1, empty_buffer=True)
    bench.gpus.set(0, empty_buffer=False)
    bench.run(5)
    bench.run(10)
    assert bench.time() == about(10, 10)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_stamps_clock_costs_a_moment_only(make_bench, step):
    bench = make_bench(utilization=50)
    bench.gpus.set(0, stamp_offset=step)
    bench.run(2)
    bench.run(10)
    assert bench.time() == about(5, 10)


@pytest.mark.parametrize("empty_buffer", [False, True])
@pytest.mark.parametrize("percent", [101, 250, -1])
def test_values_outside_0_to_100_are_dropped_and_not_clamped(make_bench, percent, empty_buffer):
    bench = make_bench(utilization=percent, empty_buffer=empty_buffer)
    bench.run(5)
    assert bench.time() == (None, None)


def test_valid_samples_count_beside_invalid_ones(make_bench):
    bench = make_bench(utilization=4000)
    bench.gpus.advance(0.5)
    bench.gpus.set(0, utilization=60)
    bench.tick(0.5)
    assert bench.time() == about(0.3, 0.5)


@pytest.mark.parametrize(
    "work",
    [
        {"encoder": 70},
        {"decoder": 70},
        {"encoder": 30, "decoder": 70},
        {"jpeg": 70},
        {"optical_flow": 70},
        {"jpeg": 70, "errors": NO_NEWER_BUFFERS},
        {"optical_flow": 70, "errors": NO_NEWER_BUFFERS},
        *({"gpm": True, "profile": {engine: 70}} for engine in ("nvdec", "nvjpg", "nvofa", "nvofa1", "nvenc")),
        {"gpm": True, "profile": {"any": 70}},
        {"gpm": True, "profile": {"any": 0, "tensor": 70}},
    ],
    ids=str,
)
def test_the_highest_signal_decides(make_bench, work):
    bench = make_bench(utilization=2, **work)
    bench.run(10)
    assert bench.time() == about(7, 10)


def test_video_work_shows_without_a_sample_buffer(make_bench):
    bench = make_bench(decoder=90, empty_buffer=True)
    bench.run(6)
    assert bench.time() == about(0.9, 1)


def test_a_card_without_video_engines_can_be_seen_idle(make_bench):
    absent = {"nvmlDeviceGetEncoder": NOT_SUPPORTED, "nvmlDeviceGetDecoder": NOT_SUPPORTED}
    bench = make_bench(empty_buffer=True, errors=absent)
    bench.run(6)
    assert bench.time() == about(0, 1)


@pytest.mark.parametrize(
    "card",
    [
        {"decoder": 999},
        {"jpeg": 999},
        {"errors": {"buffer9": UNKNOWN_ERROR, "nvmlDeviceGetOfa": UNKNOWN_ERROR}},
        {"gpm": True, "missing": NEWER_ENGINES, "errors": NO_NEWER_BUFFERS | {"metric40.": UNKNOWN_ERROR}},
    ],
    ids=str,
)
def test_a_card_with_an_engine_that_cannot_be_read_is_never_seen_idle(make_bench, card):
    bench = make_bench(utilization=5, **card)
    bench.run(20)
    assert bench.time() == about(1, 1)


def test_an_engine_that_has_answered_is_not_taken_for_absent(make_bench):
    bench = make_bench()
    bench.gpus.set(0, errors={"buffer8": NOT_SUPPORTED, "nvmlDeviceGetJpg": NOT_SUPPORTED})
    bench.run(5)
    assert bench.time() == (None, None)
    bench.gpus.set(0, errors={})
    bench.run(5)
    assert bench.time() == about(0, 5)


@pytest.mark.parametrize(
    "card",
    [
        {"missing": NEWER_ENGINES, "errors": NO_NEWER_BUFFERS},
        {"missing": NEWER_ENGINES, "errors": NO_NEWER_BUFFERS, "gpm": True},
        {"errors": dict.fromkeys([*NO_NEWER_BUFFERS, *NEWER_ENGINES], NOT_SUPPORTED)},
        {"gpm": True, "errors": {"metric40.": UNKNOWN_ERROR}},
    ],
    ids=str,
)
def test_an_engine_that_is_absent_or_is_read_another_way_leaves_the_card_known(make_bench, card):
    bench = make_bench(**card)
    bench.run(10)
    assert bench.time() == about(0, 10)


def test_profiling_that_reads_0_on_a_busy_card_changes_nothing(make_bench):
    bench = make_bench(utilization=90, gpm=True, profile={"any": 0, "sm": 0})
    bench.run(10)
    assert bench.time() == about(9, 10)


def test_low_profiling_figures_alone_never_show_a_card_idle(make_bench):
    bench = make_bench(utilization=0, gpm=True, errors=NO_UTILIZATION)
    bench.run(10)
    assert bench.time() == (None, None)
    bench.gpus.set(0, utilization=3)
    bench.run(10)
    assert bench.time() == about(0.3, 0.3)


def test_gpm_covers_the_time_between_snapshots(make_bench):
    bench = make_bench(utilization=5, gpm=True, empty_buffer=True)
    bench.run(12)
    assert bench.time() == about(0.6, 12)
    bench.gpus.set(0, profile={"any": None})
    bench.run(12)
    assert bench.time() == about(0.1, 2)


@pytest.mark.parametrize("percent", [0, 5, 80])
@pytest.mark.parametrize("card", [{"empty_buffer": True}, {"missing": OPTIONAL}, {"empty_buffer": True, "gpm": True}])
def test_without_samples_polls_between_drains_cover_all_the_time(make_bench, card, percent):
    bench = make_bench(utilization=percent, **card)
    bench.run(2, glancing=True)
    bench.run(20, glancing=True)
    assert bench.time() == about(percent / 5, 20)


@pytest.mark.parametrize("engine", ["utilization", "decoder"])
def test_polls_see_work_that_keeps_step_with_the_drains(make_bench, engine):
    bench = make_bench(empty_buffer=True)
    bench.run(0)
    for _ in range(10):
        for percent in [100] * 4 + [0] * 5:
            bench.gpus.set(0, **{engine: percent})
            bench.poll(0.1)
        bench.tick(0.1)
    assert bench.time() == about(4, 10, within=0.5)


def test_a_late_poll_covers_one_sample_period_only(make_bench):
    bench = make_bench(empty_buffer=True)
    bench.run(1)
    bench.run(0)
    bench.poll(2)
    bench.tick(2)
    assert bench.time() == about(0, 2 / 6)


def test_polls_stop_when_samples_flow(make_bench):
    bench = make_bench(empty_buffer=True, utilization=50)
    assert bench.sampler.needs_polling
    bench.gpus.set(0, empty_buffer=False)
    bench.run(3, glancing=True)
    assert not bench.sampler.needs_polling
