"""Adds up which allocated GPUs can be enforced."""

from collections import defaultdict
from collections.abc import Collection

from jobwarden.model.coverage import ADVICE, Coverage, Excluded, Exclusion
from jobwarden.model.job import Job
from jobwarden.policy.context import Policy
from jobwarden.policy.judged_run import JudgedRun

MOST_EXAMPLES = 10

_RANK = {exclusion.value: rank for rank, exclusion in enumerate(Exclusion)}


def coverage_of(runs: Collection[JudgedRun], policy: Policy) -> Coverage:
    """A shared GPU counts once, and is enforceable only if all of its jobs are."""
    jobs: dict[str | None, list[Job]] = defaultdict(list)
    for run in runs:
        if run.job.gpu_count or run.job.unlisted_gpus:
            jobs[_exclusion(run, policy)].append(run.job)
    counted: set[tuple[str, str]] = set()
    excluded = []
    for reason in Exclusion:
        if reason in jobs:
            gpus, examples = _gpus(jobs[reason]) - counted, jobs[reason][:MOST_EXAMPLES]
            counted |= gpus
            nodes = sorted({held.node for job in examples for held in job.nodes})[:MOST_EXAMPLES]
            jobids = [job.jobid for job in examples]
            excluded.append(Excluded(reason, ADVICE[reason], len(gpus), len(jobs[reason]), jobids, nodes))
    enforceable = len(_gpus(jobs[None]) - counted)
    return Coverage(len(counted) + enforceable, enforceable, sorted(excluded, key=lambda each: -each.gpus))


def _exclusion(run: JudgedRun, policy: Policy) -> str | None:
    """None if any rule could cancel the job."""
    reasons = [verdict.exclusion for verdict in run.verdicts if verdict.rule in policy.cancelling_rules]
    if None in reasons:
        return None
    return min(filter(None, reasons), key=_RANK.__getitem__, default=Exclusion.NOT_COVERED)


def _gpus(jobs: list[Job]) -> set[tuple[str, str]]:
    """A job whose GPUs the scheduler does not name holds at least one."""
    named = {(held.node, index) for job in jobs for held in job.nodes for index in held.gpus}
    return named | {("", job.jobid) for job in jobs if not job.gpu_count}
