"""Gives each span of a GPU's samples to the run that held the GPU. Where that is in doubt, the use is unknown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.evaluator.replay.trace import RunTotals, RunTrace, Unknown
from jobwarden.model.hosts import short_host
from jobwarden.model.job import Job, State
from jobwarden.model.period import Period
from jobwarden.model.units import DAY
from jobwarden.schedulers.base import AccountedRun
from jobwarden.telemetry.gpu_spans import FREE, LATE, GpuSpan

_WORKS, _IDLES = 0.1, 0.01  # shares
_SHIFT_SAMPLES = 4
_LINGERING_SAMPLES = 2  # for which a gauge may still show the work of a job that has ended
_JITTER = 0.1  # of a scrape interval


class _Claim(NamedTuple):
    start: float
    end: float
    span: GpuSpan
    run: RunTrace


class Tracer:
    """Takes one chunk of steps after another, and remembers `memory` steps before each."""

    def __init__(self, period: Period, step: float, memory: int) -> None:
        self.period, self._step, self._memory = period, step, memory
        self.totals: list[RunTotals] = []  # by run id
        self.shifted: set[str] = set()  # nodes whose job labels seem to be on the wrong GPUs
        self.unaccounted: set[str] = set()  # job labels that fit no run in the accounts
        self.accounts_count_gpus = False
        self._open: dict[tuple[str, float | str], RunTrace] = {}  # by raw id, and start or count of restarts
        self._accounted: dict[int, AccountedRun] = {}  # by run id
        self._nodes: set[str] = set()  # that the accounts have named
        self._holders: dict[str, str] = {}  # each GPU's last job label

    def trace(self, chunk: range, spans: list[GpuSpan], accounts: list[AccountedRun] | None) -> list[RunTrace]:
        """The runs of this chunk that have GPUs in the store. Without accounts, the labels alone tell the runs."""
        start = max((chunk.start - 1) * self._step, self.period.since)
        end = min(chunk[-1] * self._step, self.period.until)
        self._close(start - DAY if accounts is None else start)
        spans = sorted((s for s in spans if s.edges[0] < end and s.edges[-1] > start), key=lambda span: span.edges[0])
        by_gpu: defaultdict[str, list[_Claim]] = defaultdict(list)
        runs: dict[int, RunTrace] = {}
        for span, run in self._by_labels(spans) if accounts is None else self._by_accounts(spans, accounts):
            runs[run.id] = run
            run.claim(span.labels)
            bounds = max(span.edges[0], run.totals.start, start), min(span.edges[-1], run.totals.end, end)
            by_gpu[span.labels.gpu].append(_Claim(*bounds, span, run))
        self.shifted |= _shifted_nodes(spans, (claim.span for claims in by_gpu.values() for claim in claims))
        # A run with no sample in this chunk is still live, if the accounts say so.
        runs |= {run.id: run for run in self._open.values() if run.gpus and run.totals.end > start}
        for run in runs.values():
            run.forget(chunk.start - 1 - self._memory)
        doubted = {run.id for run in runs.values() if self._count_and_doubt(run)}
        for claims in by_gpu.values():
            _add(sorted(claims, key=lambda claim: claim.start), doubted)
        for run in runs.values():
            run.fill(chunk[-1])
        return [runs[id] for id in sorted(runs)]

    def distrusted(self) -> set[int]:
        """The runs on nodes with a shifted mapping, also those from before it showed."""
        return {id for id, totals in enumerate(self.totals) if not self.shifted.isdisjoint(totals.nodes)}

    def _close(self, ended_by: float) -> None:
        self._open = {key: run for key, run in self._open.items() if run.totals.end > ended_by}
        self._accounted = {run.id: self._accounted[run.id] for run in self._open.values() if run.id in self._accounted}

    def _new(self, job: Job, end: float) -> RunTrace:
        start, end = max(job.started, self.period.since), min(end, self.period.until)
        self.totals.append(
            RunTotals(
                jobid=job.jobid,
                user=job.user,
                account=job.account,
                partition=job.partition,
                start=start,
                end=end,
                unknown=Unknown.NO_SAMPLES,
            )
        )
        return RunTrace(len(self.totals) - 1, job, self.totals[-1], self._step)

    def _by_accounts(self, spans: list[GpuSpan], accounts: list[AccountedRun]) -> Iterator[tuple[GpuSpan, RunTrace]]:
        by_label: defaultdict[str, list[AccountedRun]] = defaultdict(list)
        for accounted in accounts:
            self._nodes |= _hosts(accounted.job)
            for label in {accounted.job.raw_id, accounted.job.jobid}:
                by_label[label].append(accounted)
            if accounted.gpus or accounted.shares_gpus:
                self.accounts_count_gpus = True
                self._run_of(accounted)
        for span in spans:
            jobid, node = span.labels.jobid, short_host(span.labels.node)
            if jobid != FREE and jobid not in by_label:
                self.unaccounted.add(jobid)
            for accounted in by_label.get(jobid, ()):
                job = accounted.job
                # The store may call a node something else than the scheduler does, such as by its address.
                on_its_nodes = node in _hosts(job) or node not in self._nodes
                if on_its_nodes and span.edges[1] <= (job.ended or inf) and span.edges[-1] > job.started:
                    yield span, self._run_of(accounted)

    def _run_of(self, accounted: AccountedRun) -> RunTrace:
        job = accounted.job
        if (run := self._open.get((job.raw_id, job.started))) is None:
            job = replace(job, protected="it is part of a heterogeneous job") if "+" in job.jobid else job
            run = self._open[job.raw_id, job.started] = self._new(job, job.ended or inf)
            run.totals.gpus = accounted.gpus or 0
            if accounted.shares_gpus:
                run.totals.unknown = Unknown.SHARED
        run.totals.end = min(job.ended or inf, self.period.until)
        self._accounted[run.id] = accounted
        return run

    def _by_labels(self, spans: list[GpuSpan]) -> Iterator[tuple[GpuSpan, RunTrace]]:
        """A label that returns is the same run only on a GPU that was not seen free, or with another job, meanwhile."""
        for span in spans:
            labels, start = span.labels, span.edges[0]
            holder, self._holders[labels.gpu] = self._holders.get(labels.gpu), labels.jobid
            if labels.jobid == FREE:
                continue
            run = self._open.get((labels.jobid, labels.restarts))
            if run is None or (holder != labels.jobid and start - run.totals.end > (LATE - 1) * span.interval):
                job = Job(
                    jobid=labels.jobid,
                    raw_id=labels.jobid,
                    user=labels.user,
                    owner_unknown=not labels.user or labels.user.isdecimal(),
                    account=labels.account,
                    partition=labels.partition,
                    state=State.RUNNING,
                    started=start,
                    elapsed=0,
                )
                run = self._open[labels.jobid, labels.restarts] = self._new(job, start)
                run.unseen_age = DAY if start < self.period.since else 0
            run.totals.end = max(run.totals.end, min(span.edges[-1], self.period.until))
            yield span, run

    def _count_and_doubt(self, run: RunTrace) -> bool:
        """Sets the run's number of GPUs. True if none of its samples can be trusted."""
        accounted, totals = self._accounted.get(run.id), run.totals
        totals.gpus = (accounted and accounted.gpus) or len(run.gpus)
        doubt = None
        if accounted and accounted.shares_gpus:
            totals.gpus, doubt = accounted.gpus or 0, Unknown.SHARED  # part of a GPU is no GPU-hour
        elif accounted and accounted.job.last_suspend is not None:
            doubt = Unknown.SUSPENDED  # the accounts do not say when
        elif totals.gpus != len(run.gpus) or (
            accounted and not accounted.gpus and len(totals.nodes) != len(accounted.job.nodes)
        ):
            doubt = Unknown.OTHER_GPUS
        elif not self.shifted.isdisjoint(totals.nodes):
            doubt = Unknown.SHIFTED
        if doubt or totals.unknown is Unknown.NO_SAMPLES:
            totals.unknown = doubt
        return doubt is not None


def _hosts(job: Job) -> set[str]:
    return {short_host(held.node) for held in job.nodes}


def _add(claims: list[_Claim], doubted: set[int]) -> None:
    """Adds one GPU's samples to their runs, but for the time in which two of them claim it."""
    shared, reach = [], -inf
    for claim in claims:
        if min(claim.end, reach) - claim.start > _JITTER * claim.span.interval:
            shared.append((claim.start, min(claim.end, reach)))
        reach = max(reach, claim.end)
    added_to: dict[int, float] = {}
    for start, end, span, run in claims:
        if run.id in doubted:
            continue
        if span.shares is None and min(end, span.edges[-1]) - start > 2 * LATE * span.interval:
            run.totals.unknown = run.totals.unknown or Unknown.UNTRUSTED
        start, added_to[run.id] = max(start, added_to.get(run.id, start)), max(end, added_to.get(run.id, end))
        for since, until in shared:
            if since < end and until > start:
                run.totals.unknown = Unknown.SHARED
                if since > start:
                    run.add(span, start, since)
                start = until
        if start < end:
            run.add(span, start, end)


def _shifted_nodes(spans: list[GpuSpan], held: Iterable[GpuSpan]) -> set[str]:
    """Those on which a GPU with no job works while one with a job reads 0."""
    unowned_work: defaultdict[str, set[float]] = defaultdict(set)
    for labels, edges, shares, _ in spans:
        if labels.jobid == FREE and shares and max(shares) >= _WORKS:
            samples = list(zip(edges[1:], shares, strict=True))[_LINGERING_SAMPLES:]
            unowned_work[labels.node].update(time for time, share in samples if share >= _WORKS)
    shifted = set()
    for labels, edges, shares, _ in held:
        if shares and (times := unowned_work.get(labels.node)):
            idle = (time for time, share in zip(edges[1:], shares, strict=True) if share < _IDLES)
            if len(times.intersection(idle)) >= _SHIFT_SAMPLES:
                shifted.add(labels.node)
    return shifted
