"""What the rules make of the cluster right now."""

from typing import NamedTuple

from jobwarden.model.job import Job
from jobwarden.model.verdict import Status, Verdict

LiveRuns = list[tuple[int, Job, list[Verdict]]]


class Flagged(NamedTuple):
    run_id: int
    job: Job
    verdict: Verdict


def idle_jobs(live: LiveRuns, gpu_rules: frozenset[str]) -> list[Flagged]:
    """Jobs in breach of a rule on GPU utilization, most idle GPUs first."""
    found = []
    for run_id, job, verdicts in live:
        if breaches := [each for each in verdicts if each.status is Status.BREACH and each.rule in gpu_rules]:
            found.append(Flagged(run_id, job, max(breaches, key=lambda verdict: len(verdict.accused))))
    return sorted(found, key=lambda flagged: (-len(flagged.verdict.accused), flagged.run_id))


def count_idle_gpus(idle: list[Flagged]) -> int:
    """A GPU that several jobs share counts once."""
    return len({gpu for flagged in idle for gpu in flagged.verdict.accused})


def count_unjudged_jobs(live: LiveRuns, gpu_rules: frozenset[str]) -> int:
    """The number of jobs that are unknown under a GPU rule, and in breach of none."""
    statuses = ({verdict.status for verdict in verdicts if verdict.rule in gpu_rules} for _, _, verdicts in live)
    return sum(Status.UNKNOWN in each and Status.BREACH not in each for each in statuses)


def warned_jobs(live: LiveRuns) -> list[Flagged]:
    """The warned jobs, each with its most urgent warning, sorted by deadline."""
    found = []
    for run_id, job, verdicts in live:
        if warnings := [verdict for verdict in verdicts if verdict.warned and not verdict.rehearsal]:
            found.append(Flagged(run_id, job, min(warnings, key=_urgency)))
    return sorted(found, key=lambda flagged: _urgency(flagged.verdict))


def _urgency(verdict: Verdict) -> float:
    return verdict.deadline or float("inf")
