"""Chooses where the past is read from: the ledger, or else Prometheus."""

import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import msgspec
from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.evaluator.replay.past import from_ledger, from_prometheus
from jobwarden.evaluator.replay.player import PastCycle
from jobwarden.evaluator.replay.traced_past import MOST_STEPS, TracedPast
from jobwarden.ledger.reader import Reader
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.period import Period
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import GPU_SM_ACTIVITY
from jobwarden.model.units import format_duration
from jobwarden.policy.track import LONGEST_LAG
from jobwarden.schedulers.connect import connect
from jobwarden.telemetry.exporters import EXPORTERS
from jobwarden.telemetry.history import history
from jobwarden.telemetry.survey import no_history


class Past(msgspec.Struct):
    source: str
    start: float
    step: float
    count: int
    cycles: Iterator[PastCycle]
    traced: TracedPast | None = None  # for another exporter's history


def find_past(
    config: EvaluatorConfig,
    rules: list[Rule],
    ledger: Reader | None,
    since: float | None,
    source: str | None,
    step: float,
) -> Past:
    prometheus, now = config.telemetry.prometheus, time.time()
    kept = ledger.cycles() if ledger else []
    if source is None:
        in_ledger = kept and (since or now) >= kept[0][2]
        source = "prometheus" if prometheus and (prometheus.other_exporter or not in_ledger) else "ledger"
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
    period = Period(start, now)
    if prometheus.other_exporter:
        traced = TracedPast(config, prometheus, rules, period, step)
        title = EXPORTERS[traced.exporter].title
        return Past(title, traced.tracer.period.since, step, len(traced.steps), traced.cycles(), traced)
    longest = max(LONGEST_LAG, config.interval)
    if step > longest and (on_sms := [rule.name for rule in rules if rule.metric == GPU_SM_ACTIVITY.name]):
        raise UsageError(
            f"--step may be at most {format_duration(longest)} for the rule {on_sms[0]}: longer steps leave"
            " SM activity unconfirmed, so the replay would miss jobs that the rule cancels"
        )
    status = ledger.status() if ledger else None
    cluster = config.scheduler.cluster or (status.cluster if status else connect(config.scheduler).cluster())
    signals = config.policy().signals
    played = from_prometheus(history(prometheus, cluster, signals, start, now, step), ledger)
    ours = replace(prometheus, labels={"cluster": cluster})
    return Past("Prometheus", start, step, count, _with_a_job(played, ours, period))


def _with_a_job(cycles: Iterator[PastCycle], store: PrometheusConfig, period: Period) -> Iterator[PastCycle]:
    """Raises at the end if no cycle had one, since no data is not the same as no waste."""
    found = False
    for cycle in cycles:
        found |= bool(cycle.runs)
        yield cycle
    if not found:
        raise no_history(store, period, "jobwarden")
