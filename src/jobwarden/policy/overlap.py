"""Where several rules would warn of one job, which of them its owner hears."""

from collections.abc import Mapping

from msgspec.structs import replace

from jobwarden.model.rule import Rule
from jobwarden.model.verdict import Obstacle, Status, Step, Verdict

_ON_ITS_WAY = (None, Obstacle.DEADLINE, Obstacle.HOURS, Obstacle.LIMIT, Obstacle.RETRY)


def without_overlap(verdict: Verdict, verdicts: list[Verdict], rules: Mapping[str, Rule]) -> Verdict:
    """The verdict, without its warning or reminder if another rule's tells the owner more."""
    if verdict.step is not Step.WARN:
        return verdict
    for other in verdicts:
        told = other.rehearsal == verdict.rehearsal and (other.warned or other.step is Step.WARN)
        if told and (cause := _goes_first(other, verdict, rules)):
            withheld = replace(verdict, step=None, reason=f"{verdict.reason}; the rule {other.rule} has {cause}")
            if verdict.warned:
                return replace(withheld, obstacle=Obstacle.DEADLINE)
            return replace(withheld, obstacle=Obstacle.NOT_WARNED, deadline=None, delay=None)
    return with_earliest_deadline(verdict, verdicts)


def other_deadlines(verdict: Verdict, verdicts: list[Verdict]) -> list[Verdict]:
    """The verdicts of the other rules that have warned the owner, and may still end the job."""
    warned = (each for each in verdicts if each.warned and each.deadline is not None)
    return [each for each in warned if each.rule != verdict.rule and each.rehearsal == verdict.rehearsal]


def with_earliest_deadline(verdict: Verdict, verdicts: list[Verdict]) -> Verdict:
    """An owner goes by the latest mail, so it must not promise more time than an earlier one has left."""
    for other in other_deadlines(verdict, verdicts):
        if verdict.deadline and other.deadline and other.deadline < verdict.deadline:
            verdict = replace(verdict, deadline=other.deadline, delay=other.delay)
    return verdict


def _goes_first(other: Verdict, verdict: Verdict, rules: Mapping[str, Rule]) -> str | None:
    theirs, own = rules[other.rule], rules[verdict.rule]
    if other.status is not Status.BREACH:
        return None
    if verdict.deadline is not None:
        if other.deadline is None or other.obstacle not in _ON_ITS_WAY:
            return None
        # Of equal deadlines, the owner needs to know the highest threshold.
        first = (other.deadline, not other.warned, -theirs.below, other.rule)
        return "the earlier deadline" if first < (verdict.deadline, not verdict.warned, -own.below, own.name) else None
    if other.deadline is not None:
        return "a deadline for the job"
    # Two thresholds under one `match` are steps, and each is meant to be heard.
    alike = (theirs.metric, theirs.over, theirs.gpus) == (own.metric, own.over, own.gpus) and theirs.match != own.match
    higher = theirs.in_watts == own.in_watts and theirs.below > own.below
    return "a higher threshold for the job" if alike and higher else None
