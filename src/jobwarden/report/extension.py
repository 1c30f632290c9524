"""What asking for time will do to a job, worked out before the evaluator has seen the token."""

import math
from collections import Counter
from collections.abc import Iterator

from jobwarden.model.errors import JobwardenError
from jobwarden.model.job import Job
from jobwarden.model.text import printable
from jobwarden.model.units import format_duration, format_time, parse_duration
from jobwarden.model.verdict import Status, Verdict
from jobwarden.policy.deadline import extended_deadline
from jobwarden.policy.extension import MOST_TOKENS, TOKEN, requested
from jobwarden.report.explain import Explanation


def token_for(seconds: float) -> str:
    """In the form that evaluators of every release read: days to seconds, each with its unit."""
    duration = format_duration(seconds)
    return TOKEN + (duration if parse_duration(duration) >= seconds else f"{math.ceil(seconds)}s")


def with_token(comment: str, seconds: float, signed: str | None = None) -> str:
    token = token_for(seconds) + (f" (by {signed})" if signed else "")
    # After `idle-ok=2` and a mere space, an older evaluator takes `jobwarden` for the unit.
    separator = "; " if TOKEN in comment.lower() and comment.rstrip()[-1].isdigit() else " "
    extended = comment + separator + token if comment else token
    if requested(extended) != requested(comment) + requested(token):
        raise JobwardenError(f"the job's comment already has {MOST_TOKENS} extensions, and no more are read")
    return extended


def forecast(explanation: Explanation, job: Job, seconds: float, now: float) -> list[str]:
    """Lines for the owner. Raises if no rule would grant any of the time."""
    if explanation.cancelled:
        raise JobwardenError(f"job {job.jobid} has been cancelled already, and is exiting")
    unseen = sum((Counter(requested(job.comment)) - Counter(explanation.extensions)).elements())
    covering = [verdict for verdict in explanation.verdicts if verdict.status not in (Status.UNMATCHED, Status.EXEMPT)]
    if not covering:
        raise JobwardenError(f"no rule applies to job {job.jobid}, so it needs no extension")
    if not any((verdict.extension_left or 0) > unseen for verdict in covering):
        if all(verdict.extension_left is None for verdict in covering):
            cause = f"no rule allows an extension for job {job.jobid}"
        else:
            cause = f"job {job.jobid} has used all the extension that the rules allow"
        deadlines = [(each.deadline, each.deadline_caveat) for each in covering if each.deadline and not each.rehearsal]
        if deadlines and not unseen:
            deadline, caveat = min(deadlines)
            cause += f"; its deadline stays {format_time(deadline)}{caveat}"
        raise JobwardenError(cause)
    # The nearest deadline comes first, since it is the one that matters.
    covering.sort(key=lambda verdict: extended_deadline(verdict, seconds + unseen, now) or float("inf"))
    return [line for verdict in covering for line in _under_rule(verdict, seconds, unseen, now)]


def _under_rule(verdict: Verdict, seconds: float, unseen: float, now: float) -> Iterator[str]:
    rule, cap = printable(verdict.rule), verdict.extension_left or 0
    left = max(cap - unseen, 0)
    granted = min(seconds, left)
    if verdict.status is Status.CLEAR and not granted:
        return
    if not granted:
        yield f"{rule}: " + ("allows no extension." if verdict.extension_left is None else "its cap is used up.")
    elif granted < seconds:
        yield f"{rule}: cut to {format_duration(granted)}, which is all that is left of its cap."
    else:
        yield f"{rule}: extended by {format_duration(granted)}; {format_duration(left - granted)} of its cap is left."
    if (deadline := extended_deadline(verdict, seconds + unseen, now)) and not verdict.rehearsal:
        yield f"  {'New deadline' if granted else 'Deadline'}: {format_time(deadline)}{verdict.deadline_caveat}"
    elif granted:
        until = max(verdict.extended_until or now, now) + min(seconds + unseen, cap)
        yield f"  No deadline is set, and no warning comes before {format_time(until)}"
