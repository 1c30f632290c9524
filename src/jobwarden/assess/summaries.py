"""What Jobstats' `JS1:` summaries allow to be said. They have each GPU's mean use over a run, and no timeline."""

from datetime import date
from statistics import fmean

from jobwarden.assess.policies import outcome_of
from jobwarden.assess.record import Estimate, RuleOutcome
from jobwarden.evaluator.replay.trace import RunTotals, Unknown
from jobwarden.model.job import Job
from jobwarden.model.period import Period
from jobwarden.model.rule import Rule
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.policy.selection import exemption_for, matches
from jobwarden.report.js1 import gpu_means
from jobwarden.schedulers.base import AccountedRun

_ROUNDING = 0.0005  # of a mean, which is stored to a tenth of a percent


def summarise(accounted: AccountedRun, period: Period) -> tuple[RunTotals, list[float]] | None:
    """The run's totals, and its GPUs' means if they can be trusted. None for a run without GPUs in the period."""
    job, means = accounted.job, gpu_means(accounted.admin_comment)
    start, end = max(job.started, period.since), min(job.ended or period.until, period.until)
    if start >= end or not (accounted.gpus or accounted.shares_gpus or means):
        return None
    totals = RunTotals(
        jobid=job.jobid, user=job.user, account=job.account, partition=job.partition, start=start, end=end
    )
    totals.gpus = accounted.gpus or (0 if accounted.shares_gpus else len(means))
    if accounted.shares_gpus:
        totals.unknown = Unknown.SHARED
    elif not means or job.live:
        totals.unknown = Unknown.NO_SAMPLES
    elif job.last_suspend is not None:
        totals.unknown = Unknown.SUSPENDED
    elif len(means) != totals.gpus:
        totals.unknown = Unknown.OTHER_GPUS
    else:
        totals.busy, totals.observed = sum(means) * (end - start), len(means) * (end - start)
    return totals, [] if totals.unknown else means


class RuleBounds:
    """The least and the most that one rule, by itself, would have done."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._warned, self._cancelled, self._freed, self._regret = [0, 0], [0, 0], [0.0, 0.0], 0

    def add(self, job: Job, totals: RunTotals, means: list[float]) -> None:
        rule, length = self._rule, job.elapsed
        if not means or not matches(rule, job) or exemption_for(rule, job, date.fromtimestamp(job.started)):
            return
        # The run's mean as the rule takes it: the least that it can be in breach with, and the most that can spare it.
        least = {"all": max(means), "any": min(means), "mean": fmean(means)}[rule.gpus]
        most = sum(means) if rule.gpus == "all" else least
        busy = (most + _ROUNDING * len(means)) * length if most else 0.0  # a mean of 0.0 all but proves no work
        idle = (1 - least + _ROUNDING) * length
        breach = rule.over + (rule.cancel_after or 0)

        def possible(span: float) -> bool:
            return length > rule.grace + span and idle > (1 - rule.below) * span

        latest_warning, latest_end = _latest(rule, busy)
        self._warned[0] += latest_warning < length
        self._warned[1] += possible(rule.over)
        if not rule.cancel_after or not possible(breach):
            return
        certain = latest_end < length and not rule.cancel_hours and not rule.cancel_only_if_waiting
        self._cancelled[0] += certain
        self._cancelled[1] += 1
        self._regret += busy > 0
        for bound, ended_after in enumerate((latest_end if certain else length, rule.grace + breach)):
            self._freed[bound] += totals.gpus * max(totals.end - max(job.started + ended_after, totals.start), 0) / HOUR

    def outcome(self) -> RuleOutcome:
        figures = (Estimate(*bounds) for bounds in (self._warned, self._cancelled, self._freed, (0, self._regret)))
        return outcome_of(self._rule, *figures)


def _latest(rule: Rule, busy: float) -> tuple[float, float]:
    """The ages by which a run with so many busy seconds is surely warned, and cancelled, however it spreads them."""
    warning, wait = rule.grace + rule.over + MINUTE, (rule.cancel_after or 0) + MINUTE
    if not busy:
        return warning, warning + wait
    if rule.only_if:
        return float("inf"), float("inf")
    # Work enough to fill a window to the threshold hides the breach for up to two windows. If it comes just before
    # the deadline, the next warning waits twice as long as the last, up to a day. Less work only delays the end.
    bursts = int(busy / (rule.below * rule.over))
    waits = sum(min(2 * rule.over * 2**n, max(DAY, 2 * rule.over)) + wait for n in range(min(bursts, 1000)))
    return warning + 2 * busy / rule.below, warning + wait + waits + 2 * busy / rule.below
