"""Makes the assessment, from a store's history or from the summaries in the scheduler's accounts."""

from collections import Counter
from collections.abc import Callable
from math import ceil, floor
from typing import Any

from jobwarden.assess.hours import DailyHours, hours_by, hours_of, worst_jobs
from jobwarden.assess.policies import STANDARD, advise, can_judge
from jobwarden.assess.record import Assessment, RuleOutcome
from jobwarden.assess.summaries import RuleBounds, summarise
from jobwarden.assess.trial import Trial
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.replay.trace import RunTotals, RunTrace, Unknown
from jobwarden.evaluator.replay.traced_past import TracedPast
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.period import Period
from jobwarden.model.rule import Rule
from jobwarden.model.text import counted, listed
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.past_runs import PastRuns

Advance = Callable[[float], None]  # is told the time that the work has reached


def rules_to_try(config: EvaluatorConfig) -> list[Rule]:
    rules = [rule for rule in config.rules if can_judge(rule)]
    if config.rules and not rules:
        names = listed([rule.name for rule in config.rules])
        raise UsageError(f"`assess` reads only GPU use, and every rule needs more: try `replay` for {names}")
    return rules or STANDARD


def from_store(config: EvaluatorConfig, past: TracedPast, advance: Advance, *, with_names: bool) -> Assessment:
    rules, tracer = rules_to_try(config), past.tracer
    trials = [Trial(together, past.step, config) for together in ([rules] if config.rules else [[r] for r in rules])]
    daily = DailyHours(tracer.period)
    for chunk, runs in past.chunks():
        for trial in trials:
            trial.play(chunk, runs)
        _add_days(daily, chunk, runs, past.step)
        advance(chunk[-1] * past.step)
    distrusted = tracer.distrusted()
    for id in distrusted:
        totals = tracer.totals[id]
        totals.busy, totals.observed, totals.unknown = 0.0, 0.0, Unknown.SHIFTED
    return _assessment(
        config,
        tracer.totals,
        [outcome for trial in trials for outcome in trial.outcomes(distrusted)],
        past.caveats(with_names=with_names),
        source=past.exporter,
        cluster=past.cluster,
        since=tracer.period.since,
        until=tracer.period.until,
        resolution=float(past.step),
        estimated=past.exporter != "jobwarden",
        sacct=not past.no_accounts,
        days=daily.rows(tracer.totals, tracer.shifted),
    )


def from_summaries(config: EvaluatorConfig, period: Period, advance: Advance) -> Assessment:
    rules, daily, runs, seen = rules_to_try(config), DailyHours(period), [], 0
    accounts, bounds = PastRuns(config.scheduler, rules), [RuleBounds(rule) for rule in rules]
    try:
        for reached, found in accounts.by_day(period):
            seen += len(found)
            for accounted in found:
                if summary := summarise(accounted, period):
                    totals, means = summary
                    runs.append(totals)
                    for each in bounds:
                        each.add(accounted.job, totals, means)
                    for day, since, until in daily.parts(totals.start, totals.end):
                        daily.add(day, (), sum(means) * (until - since), len(means) * (until - since))
            advance(reached)
    except SchedulerError as error:
        raise JobwardenError(f"without --prometheus URL, `assess` needs sacct: {error}") from error
    if not any(run.observed for run in runs):
        raise JobwardenError(
            f"sacct lists {counted(seen, 'job')} in that time, {len(runs):,} of them with GPUs, and none has a JS1:"
            " summary of its GPUs in AdminComment. Give --prometheus URL"
        )
    note = (
        "A summary has each GPU's mean use, and neither a timeline nor its gaps. So a run's use is spread evenly over"
        " its time, and each rule, taken alone and with no hourly limit, has a range."
    )
    return _assessment(
        config,
        runs,
        [each.outcome() for each in bounds],
        [note],
        source="sacct",
        cluster=accounts.cluster(),
        since=period.since,
        until=period.until,
        resolution=None,
        estimated=True,
        sacct=True,
        days=daily.rows(runs, set()),
    )


def _add_days(daily: DailyHours, chunk: range, runs: list[RunTrace], step: float) -> None:
    days = list(daily.parts((chunk.start - 1) * step, chunk[-1] * step))
    edges = [chunk.start - 1, *(floor(since / step) for _, since, _ in days[1:]), chunk[-1]]
    for run in runs:
        last = ceil(run.totals.end / step)
        for number, (day, _, _) in enumerate(days):
            start, end = max(edges[number], run.first) - run.first, min(edges[number + 1], last) - run.first
            for gpu in run.gpus.values() if start < end else ():
                daily.add(
                    day, run.totals.nodes, gpu.busy[end] - gpu.busy[start], gpu.observed[end] - gpu.observed[start]
                )


def _assessment(
    config: EvaluatorConfig, runs: list[RunTotals], outcomes: list[RuleOutcome], notes: list[str], **facts: Any
) -> Assessment:
    total = hours_of("all", runs)
    if others := [rule.name for rule in config.rules if not can_judge(rule)]:
        notes.append(f"Only GPU use is read, so these rules are left out, also of the suggestion: {listed(others)}.")
    return Assessment(
        **facts,
        total=total,
        measured_jobs=sum(run.observed > 0 for run in runs),
        coverage=1 - total.unmeasured_gpu_hours / total.gpu_hours if total.gpu_hours else 0.0,
        unknown_jobs=dict(Counter(run.unknown.value for run in runs if run.unknown).most_common()),
        users=hours_by(lambda run: run.user, runs),
        accounts=hours_by(lambda run: run.account, runs),
        partitions=hours_by(lambda run: run.partition, runs),
        worst_jobs=worst_jobs(runs),
        policies=outcomes,
        suggestion=advise(outcomes, own=bool(config.rules)),
        notes=notes,
    )
