"""Adds up which allocated GPUs can be enforced."""

from collections import Counter, defaultdict
from collections.abc import Collection

from jobwarden.model.coverage import ADVICE, Coverage, Excluded, Exclusion
from jobwarden.model.job import Job
from jobwarden.model.verdict import Status, Verdict
from jobwarden.policy.context import Policy
from jobwarden.policy.judged_run import JudgedRun

MOST_EXAMPLES = 10

_RANK = {exclusion.value: rank for rank, exclusion in enumerate(Exclusion)}
_AS_INTENDED = (None, Exclusion.JUST_STARTED, Exclusion.EXEMPT, Exclusion.NOT_COVERED)


def coverage_of(runs: Collection[JudgedRun], policy: Policy) -> Coverage:
    """A shared GPU counts once, and is enforceable only if all of its jobs are. Jobs with no GPU only show faults."""
    jobs: dict[str | None, list[Job]] = defaultdict(list)
    cancels_on_cpus = any(not policy.rules[name].on_gpus for name in policy.cancelling_rules)
    for run in runs:
        if run.job.holds_gpus:
            jobs[_exclusion(run, policy)].append(run.job)
        elif cancels_on_cpus and (exclusion := _exclusion(run, policy)) not in _AS_INTENDED:
            jobs[exclusion].append(run.job)
    counted: set[tuple[str, str]] = set()
    excluded = []
    for reason in Exclusion:
        if reason in jobs:
            gpus, examples = _gpus(jobs[reason]) - counted, jobs[reason][:MOST_EXAMPLES]
            counted |= gpus
            nodes = sorted({held.node for job in examples for held in job.nodes})[:MOST_EXAMPLES]
            jobids = [job.jobid for job in examples]
            no_gpus = not any(job.holds_gpus for job in jobs[reason])
            excluded.append(Excluded(reason, ADVICE[reason], len(gpus), len(jobs[reason]), jobids, nodes, no_gpus))
    enforceable = len(_gpus(jobs[None]) - counted)
    blind = Counter(each.rule for run in runs for each in run.verdicts if _is_blind(each, run, policy))
    return Coverage(len(counted) + enforceable, enforceable, sorted(excluded, key=lambda each: -each.gpus), dict(blind))


def _exclusion(run: JudgedRun, policy: Policy) -> str | None:
    """None if any rule could cancel the job. One that it does not break cannot stand in for one that is stuck."""
    verdicts = [verdict for verdict in run.verdicts if verdict.rule in policy.cancelling_rules]
    stuck = any(verdict.status is Status.BREACH and verdict.exclusion not in _AS_INTENDED for verdict in verdicts)
    reasons = [verdict.exclusion for verdict in verdicts if verdict.status is Status.BREACH or not stuck]
    if None in reasons:
        return None
    return min(filter(None, reasons), key=_RANK.__getitem__, default=Exclusion.NOT_COVERED)


def _is_blind(verdict: Verdict, run: JudgedRun, policy: Policy) -> bool:
    """Whether a rule on power or SM activity lacks figures. Those that do for a longer window may be too old for it."""
    if verdict.exclusion == Exclusion.OLD_READINGS and (rule := policy.rules.get(verdict.rule)) and rule.sampled:
        return _exclusion(run, policy) != Exclusion.OLD_READINGS
    return verdict.exclusion == Exclusion.NO_SIGNAL


def _gpus(jobs: list[Job]) -> set[tuple[str, str]]:
    """A job whose GPUs the scheduler does not name holds at least one."""
    named = {(held.node, index) for job in jobs for held in job.nodes for index in held.gpus}
    return named | {("", job.jobid) for job in jobs if job.unlisted_gpus and not job.gpu_count}
