"""One card fails; the others go on."""

import pytest


def indexes(drain):
    return [sample.device.index for sample in drain.samples]


@pytest.mark.parametrize(
    ("fault", "problem"),
    [({"lost": True}, "GPU 1: GPU is lost"), ({"errors": {"nvml": 16}}, "GPU 1: GPU requires restart")],
)
def test_a_failed_card_is_unknown_at_once_and_the_others_keep_their_indexes(make_bench, fault, problem):
    bench = make_bench(3, utilization=50)
    bench.gpus.set(1, **fault)
    for _ in range(10):
        bench.tick()
        assert (indexes(bench.last), bench.last.problem) == ([0, 2], problem)
    assert bench.time(1) == (None, None)
    assert bench.time(2) == pytest.approx((5, 10), abs=0.01)

    bench.gpus.set(1, lost=False, errors={})
    bench.run(5)
    assert (indexes(bench.last), bench.last.problem) == ([0, 1, 2], None)


def test_a_card_that_we_may_not_open_is_a_problem(make_bench):
    bench = make_bench(2)
    bench.gpus.set(0, errors={"nvmlDeviceGetHandleByIndex": 4})
    bench.run(5)
    assert (indexes(bench.last), bench.last.problem) == ([1], "GPU 0: Insufficient Permissions")


@pytest.mark.parametrize("code", [2, 3, 4, 6, 7, 10, 13, 15, 17, 999])
def test_no_error_makes_a_busy_card_look_idle(make_bench, code):
    bench = make_bench(utilization=100, gpm=True)
    calls = ["Samples", "UtilizationRates", "Encoder", "Decoder", "Memory", "Power", "Total", "Current", "Name", "Mig"]
    for call in ["nvml", "nvmlGpm", *(f"nvmlDeviceGet{call}" for call in calls)]:
        bench.gpus.set(0, errors={call: code})
        for _ in range(6):
            bench.tick()
    busy, observed = bench.time()
    assert busy == observed > 0
