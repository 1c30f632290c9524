"""An outage cancels nothing, whatever the metric, the site's timing and the jobs' distance from the threshold."""

from random import Random

import pytest

from tests.support.world import IDLE_RULE

# Each threshold is met at a load of 10%.
THRESHOLDS = [
    ("gpu_utilization", "10%"),
    ("cpu_utilization", "10%"),
    ("gpu_power", "133W"),
    ("gpu_power", "19%"),
    ("gpu_sm_activity", "10%"),
]


@pytest.mark.parametrize(("metric", "below"), THRESHOLDS)
@pytest.mark.parametrize("seed", range(16))
def test_jobs_that_fall_under_the_threshold_together_are_not_cancelled(make_world, metric, below, seed):
    rng = Random(seed)
    interval = rng.choice([45, 60, 120, 200, 420])
    over = interval * rng.choice([8, 10, 12, 17, 32])
    work, rest = rng.choice([0.105, 0.12, 0.9]), rng.choice([0, 0.06, 0.09, 0.097])
    jitter, gpus = rng.choice([0, 0.2]), 0 if metric == "cpu_utilization" else rng.choice([1, 2])
    rule = IDLE_RULE | {"metric": metric, "below": below, "over": f"{over}s", "cancel_after": f"{over}s"}
    world = make_world(rule, interval=f"{interval}s")
    jobs = [world.submit(*[work] * gpus, user=f"user{number}") for number in range(6)]
    for load, seconds in (work, 1.5 * over), (rest, 3 * over):
        for job in jobs:
            job.loads, job.cpu_load, job.spins = [load] * gpus, load, metric != "gpu_utilization"
        for _ in range(int(seconds / interval)):
            world.advance(interval * (1 + jitter * rng.random()))
            world.evaluator.run_once()
    assert (len(world.mailed("hold")), world.cancelled) == (1, [])
