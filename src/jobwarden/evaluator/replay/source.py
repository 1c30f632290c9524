"""Chooses where the past is read from: the ledger, or else Prometheus."""

import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import msgspec

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.replay.past import from_ledger, from_prometheus
from jobwarden.evaluator.replay.player import PastCycle
from jobwarden.ledger.reader import Reader
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.schedulers.connect import connect
from jobwarden.telemetry.history import history

MOST_STEPS = 1_000_000


class Past(msgspec.Struct):
    source: str
    start: float
    step: float
    count: int
    cycles: Iterator[PastCycle]


def find_past(
    config: EvaluatorConfig, ledger: Reader | None, since: float | None, source: str | None, step: float
) -> Past:
    prometheus, now = config.telemetry.prometheus, time.time()
    kept = ledger.cycles() if ledger else []
    if source is None:
        source = "prometheus" if prometheus and (not kept or (since or now) < kept[0][2]) else "ledger"
    if source == "ledger":
        cycles = [cycle for cycle in kept if since is None or cycle[2] >= since]
        if ledger is None or len(cycles) < 2:
            raise JobwardenError(f"the ledger in {config.state_dir} has no readings of that time")
        step = median(after[1] - before[1] for before, after in pairwise(cycles))
        return Past("the ledger", cycles[0][2], step, len(cycles), from_ledger(ledger, [cycle[0] for cycle in cycles]))
    if prometheus is None:
        raise UsageError("the file has no `telemetry.prometheus`")
    start = since or now - config.retention.readings
    if not 0 < (count := int((now - start) / step) + 1) <= MOST_STEPS:
        raise UsageError(f"--since must be in the past, and at most {MOST_STEPS:,} times --step ago")
    status = ledger.status() if ledger else None
    cluster = config.scheduler.cluster or (status.cluster if status else connect(config.scheduler).cluster())
    return Past(
        "Prometheus", start, step, count, from_prometheus(history(prometheus, cluster, start, now, step), ledger)
    )
