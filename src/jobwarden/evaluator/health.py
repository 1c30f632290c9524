"""The evaluator's own /metrics."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jobwarden import __version__
from jobwarden.model import evaluator_metrics as metrics
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.coverage import Coverage, Exclusion
from jobwarden.model.evaluator_metrics import EvaluatorMetric
from jobwarden.model.units import MINUTE
from jobwarden.model.verdict import Status
from jobwarden.policy.context import CycleContext, Policy
from jobwarden.policy.judged_run import JudgedRun

log = logging.getLogger(__name__)

Samples = dict[tuple[str, ...], float]  # by label values


class Health:
    """Each metric's samples are replaced whole, so that a scrape from another thread needs no lock."""

    def __init__(self) -> None:
        self.cluster = ""
        sources = (
            "scheduler",
            "telemetry",
            "ledger",
            "mail",
            "webhook",
            "config",
            "recorder",
            "accounting",
            "protections",
        )
        outcomes = (Outcome.DONE, Outcome.FAILED)  # counters start at 0, or `increase` would miss the first action
        self._samples: dict[EvaluatorMetric, Samples] = {metric: {} for metric in metrics.EVALUATOR_METRICS} | {
            metrics.CYCLES: {(): 0},
            metrics.ERRORS: {(source,): 0 for source in sources},
            metrics.ACTIONS: {(kind, outcome): 0 for kind in Kind for outcome in outcomes},
        }
        self._lock = threading.RLock()  # the cycle and the recorder both write
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def worked(self, source: str) -> None:
        self._set(metrics.SOURCE_UP, (source,), 1)

    def failed(self, source: str, error: Exception) -> None:
        log.error("%s: %s", source, error)
        self._set(metrics.SOURCE_UP, (source,), 0)
        self._add(metrics.ERRORS, (source,))

    def failing(self) -> list[str]:
        return sorted(source for (source,), up in self._samples[metrics.SOURCE_UP].items() if not up)

    def acted(self, action: Action) -> None:
        self._add(metrics.ACTIONS, (action.kind, action.outcome))

    def configured(self, policy: Policy) -> None:
        self._samples[metrics.INFO] = {(__version__, policy.mode): 1}
        self._set(metrics.INTERVAL, (), policy.interval)
        self.worked("config")

    def cycle_ended(
        self, runs: Collection[JudgedRun], coverage: Coverage, context: CycleContext, duration: float
    ) -> None:
        rules = context.policy.rules
        verdicts = [verdict for run in runs for verdict in run.verdicts]
        statuses = Counter((verdict.rule, verdict.status) for verdict in verdicts)
        warned = Counter(verdict.rule for verdict in verdicts if verdict.warned and not verdict.rehearsal)
        shown = [status for status in Status if status is not Status.UNMATCHED]
        held, unobserved = _count_gpus(runs, context.now - max(3 * context.policy.interval, 3 * MINUTE))
        self._samples[metrics.VERDICTS] = {(rule, status): statuses[rule, status] for rule in rules for status in shown}
        self._samples[metrics.WARNED] = {(rule,): warned[rule] for rule in rules}
        excluded = {each.reason: each.gpus for each in coverage.excluded}
        self._samples[metrics.UNENFORCEABLE_GPUS] = {(reason,): excluded.get(reason, 0) for reason in Exclusion}
        for metric, value in (
            (metrics.JOBS, len(runs)),
            (metrics.GPUS, held),
            (metrics.UNOBSERVED_GPUS, unobserved),
            (metrics.PAUSED, context.paused),
            (metrics.HOLD, context.cluster.hold is not None),
            (metrics.CYCLE_DURATION, duration),
            (metrics.LAST_CYCLE, context.wall + duration),
        ):
            self._set(metric, (), value)
        self._add(metrics.CYCLES, ())

    def recorder_owes(self, runs: int) -> None:
        self._set(metrics.OVERDUE_RUNS, (), runs)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for metric, samples in self._samples.items():
            kind = CounterMetricFamily if metric.counter else GaugeMetricFamily
            family = kind(metric.name, metric.help, labels=("cluster", *metric.labels))
            for labels, value in samples.items():
                family.add_metric((self.cluster, *map(str, labels)), value)
            yield family

    def _set(self, metric: EvaluatorMetric, labels: tuple[str, ...], value: float) -> None:
        with self._lock:
            self._samples[metric] = self._samples[metric] | {labels: value}

    def _add(self, metric: EvaluatorMetric, labels: tuple[str, ...]) -> None:
        with self._lock:
            self._set(metric, labels, self._samples[metric].get(labels, 0) + 1)


def _count_gpus(runs: Collection[JudgedRun], since: float) -> tuple[int, int]:
    """Those held, and those of them not observed after the tick `since`. A shared one counts once."""
    held, observed = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for run in runs:
        for allocation in run.job.nodes:
            held[allocation.node].update(allocation.gpus)
            observed[allocation.node].update(run.history.observed_gpus(allocation.node, since))
    return sum(map(len, held.values())), sum(len(gpus - observed[node]) for node, gpus in held.items())
