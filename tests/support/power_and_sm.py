"""Rules on power and SM activity, and jobs that spin under them."""

import pytest

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.model.metrics import Signal
from jobwarden.report.status import build_status
from tests.support.world import IDLE_RULE

POWER = IDLE_RULE | {"name": "power", "metric": "gpu_power", "below": "150W"}
SHARE = POWER | {"below": "20%"}
SM = IDLE_RULE | {"name": "sm", "metric": "gpu_sm_activity"}
HUNG = 40 / 630  # the load at which a GPU draws 110 W
each_rule = pytest.mark.parametrize("rule", [POWER, SHARE, SM], ids=["watts", "share", "sm"])
near_the_threshold = pytest.mark.parametrize(
    "rule", [POWER | {"below": "120W"}, SHARE | {"below": "17%"}, SM | {"below": "7%"}], ids=["watts", "share", "sm"]
)


def spinning(world, *loads, facts=(), **fields):
    job = world.submit(*loads, **fields)
    vars(job).update(facts, spins=True)
    return job


def config_of(*rules):
    return convert({"rules": list(rules)}, EvaluatorConfig, "test")


def status_notes(world):
    return build_status(world.ledger.status(), world.ledger.health(), world.clock.wall()).notes


def with_memory_activity(job, share_at):
    """`share_at` gives the GPU's memory activity at each load."""
    sample = job._sample

    def sampled(totals, load, seconds):
        sample(totals, load, seconds)
        totals[Signal.GPU_MEMORY_BUSY] += (share_at[load] - load) * seconds

    job._sample = sampled
    return job


def scraped_every(seconds, job):
    readings, scrapes = job.readings, {}
    job.readings = lambda: scrapes.setdefault(job.clock // seconds, readings())
    return job
