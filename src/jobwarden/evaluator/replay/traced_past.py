"""Reads any exporter's history in chunks, one query at a time, and joins it with the scheduler's accounts."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from math import ceil, floor

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.evaluator.replay.player import PastCycle
from jobwarden.evaluator.replay.trace import RunTrace
from jobwarden.evaluator.replay.tracer import Tracer
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.period import Period
from jobwarden.model.rule import Rule
from jobwarden.model.text import counted, listed
from jobwarden.model.units import HOUR, MINUTE
from jobwarden.notify.deadline import in_background
from jobwarden.schedulers.past_runs import PastRuns
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.exporters import SpanReader
from jobwarden.telemetry.gpu_spans import LONGEST_INTERVAL, GpuSpan
from jobwarden.telemetry.survey import find_history, no_history

MOST_STEPS = 1_000_000
SAMPLES_A_CHUNK = 500_000  # a hundredth of what Prometheus lets one query load
_FIRST_CHUNK, _LONGEST_CHUNK = 30 * MINUTE, 12 * HOUR
_TRIES = 3


class TracedPast:
    def __init__(
        self,
        config: EvaluatorConfig,
        store: PrometheusConfig,
        rules: list[Rule],
        period: Period,
        step: float,
        *,
        use_accounts: bool = True,
    ) -> None:
        if step > HOUR:
            raise UsageError("--step may be at most 1h")  # a chunk is at least one step
        accounts, named = PastRuns(config.scheduler, rules), config.scheduler.cluster
        own_cluster = accounts.cluster() if use_accounts else None
        found = find_history(store, period, named or own_cluster, insist=bool(named))
        self.exporter, self._store, self.step = found.exporter, found.config, step
        self.cluster = self._store.labels.get("cluster") or named or own_cluster or next(iter(found.clusters), None)
        period = Period(found.since, period.until)
        self.no_accounts: str | None = "it was not asked"  # why the accounts are not used
        if own_cluster in found.clusters and own_cluster != self.cluster:  # ids repeat from one cluster to the next
            self.no_accounts = f"it answers for the cluster {own_cluster}"
        elif use_accounts:
            self.no_accounts = accounts.why_unusable(period)
        self._accounts = None if self.no_accounts else accounts
        trust_mig = "mig" in config.trusted_hardware
        self._reader = SpanReader(self._store, self.exporter, trust_mig=trust_mig, find_stale=not self._accounts)
        self.tracer = Tracer(period, step, ceil((max(rule.over for rule in rules) + LONGEST_INTERVAL) / step) + 1)
        self.steps = range(floor(period.since / step) + 1, ceil(period.until / step) + 1)

    def chunks(self) -> Iterator[tuple[range, list[RunTrace]]]:
        """Each chunk of steps, with its runs. The period is moved up to the first sample. Raises if no job is found."""
        asked, begun = self.tracer.period, False
        for chunk, spans in self._fetch_ahead():
            if spans and not begun:
                begun, since = True, min(span.edges[0] + span.interval / 2 for span in spans)
                self.tracer.period = Period(min(max(since, asked.since), asked.until), asked.until)
            start, end = max((chunk.start - 1) * self.step, self.tracer.period.since), chunk[-1] * self.step
            if not begun or start >= min(end, asked.until):
                yield chunk, []
                continue
            accounts = self._accounts.during(start, min(end, asked.until)) if self._accounts else None
            yield chunk, self.tracer.trace(chunk, spans, accounts)
        if any(totals.nodes for totals in self.tracer.totals):
            return
        if labels := sorted(self.tracer.unaccounted):
            raise JobwardenError(
                f"sacct knows none of the jobs in {self._store.url}, such as {listed(labels, 3)}. They may be another"
                " cluster's, or hidden from you by PrivateData. --no-sacct reads the store alone"
            )
        raise no_history(self._store, asked, self.exporter)

    def cycles(self) -> Iterator[PastCycle]:
        """One for each of `steps`."""
        for chunk, runs in self.chunks():
            live = [(run, run.steps(chunk)) for run in runs]
            for step in chunk:
                yield cycle_at(step, self.step, (run for run, steps in live if step in steps))

    def caveats(self, *, with_names: bool = True) -> list[str]:
        notes, tracer = [], self.tracer
        if self.exporter != "jobwarden":
            notes.append(
                "These are estimates: a gauge shows a moment of each scrape, and can miss short bursts of work."
            )
        if self.no_accounts:
            why = f" ({self.no_accounts})" if with_names else ""
            notes.append(
                f"sacct was not used{why}, so each run's start, end and owner are what the store's labels say."
            )
            if self.exporter != "jobwarden":
                notes[-1] += " A label that outlives its job cannot always be told from an idle job."
        if self._accounts and not tracer.accounts_count_gpus:
            notes.append(
                "sacct does not count GPUs here, which needs gres/gpu in AccountingStorageTRES."
                " So jobs and GPUs that are missing from the store are missing from these figures too."
            )
        if labels := tracer.unaccounted - {totals.jobid for totals in tracer.totals}:
            notes.append(
                f"Left out, since sacct has no such job at that time: {counted(len(labels), 'job label')}."
                " Such a label has outlived its job, or PrivateData hides the job from you."
            )
        if tracer.shifted:
            nodes = listed(sorted(tracer.shifted), 10) if with_names else counted(len(tracer.shifted), "node")
            notes.append(
                f"On {nodes}, a GPU with no job worked while one with a job read 0."
                " The job labels there may be on the wrong GPUs, so the use of all jobs there is unknown."
            )
        return notes

    def _fetch_ahead(self) -> Iterator[tuple[range, list[GpuSpan]]]:
        """The store works on the next chunk while the caller judges this one."""
        fetch_next = partial(next, self._fetch(), None)
        pending = in_background(fetch_next)
        while fetched := pending.result():
            pending = in_background(fetch_next)
            yield fetched

    def _fetch(self) -> Iterator[tuple[range, list[GpuSpan]]]:
        left, seconds, failures = self.steps, float(_FIRST_CHUNK), 0
        while left:
            chunk, before = left[: max(floor(seconds / self.step), 1)], self._reader.samples
            try:
                spans = self._reader.read((chunk.start - 1) * self.step, chunk[-1] * self.step)
            except TelemetryError:
                if (failures := failures + 1) == _TRIES:
                    raise
                time.sleep(failures)
                seconds /= 4
                continue
            yield chunk, spans
            left, failures = left[len(chunk) :], 0
            # After an empty chunk, nothing tells how full the next will be.
            samples = self._reader.samples - before
            seconds = min(seconds * min(SAMPLES_A_CHUNK / samples, 2), _LONGEST_CHUNK) if samples else _FIRST_CHUNK


def cycle_at(step: int, length: float, runs: Iterable[RunTrace]) -> PastCycle:
    seen = [(run.id, run.job_at(step), run.readings_at(step)) for run in runs]
    # Whether jobs were waiting is not recorded, so it is assumed.
    return PastCycle(step * length, step * length, seen, waiting=frozenset(job.partition for _, job, _ in seen))
