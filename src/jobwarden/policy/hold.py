"""When many jobs go quiet together, as in a file-system outage, the fault is not their owners'."""

import math
from collections.abc import Collection

from jobwarden.model.job import State
from jobwarden.model.rule import Rule
from jobwarden.model.units import MINUTE
from jobwarden.policy.case import Hold
from jobwarden.policy.evidence import recent_span
from jobwarden.policy.situation import Situation
from jobwarden.policy.subject import Subject

FEWEST_JOBS = 5
FEWEST_USERS = 3


def update_hold(subjects: Collection[Subject], situation: Situation) -> None:
    cluster = situation.cluster
    on_gpus = [rule for rule in situation.policy.rules.values() if rule.metric == "gpu_utilization"]
    rules = [rule for rule in on_gpus if rule.cancel_after] or on_gpus
    for rule in rules:
        for subject in subjects:
            _note_activity(rule, subject, situation)
    if hold := cluster.hold or cluster.lapsed:
        _follow(hold, [rule.name for rule in rules], subjects, situation)
    for rule in rules:
        if outage := _outage(rule, subjects, situation):
            cluster.hold = cluster.hold or outage
            cluster.hold.runs.update(outage.runs)


def release(situation: Situation) -> None:
    """Ends any hold, and starts every breach clock again."""
    cluster = situation.cluster
    cluster.hold, cluster.released, cluster.stopped = None, situation.now, situation.now
    cluster.lapsed = None


def _note_activity(rule: Rule, subject: Subject, situation: Situation) -> None:
    """Looks at a span much shorter than the window, so that a hold begins before the first warning would."""
    tracks = [track for (metric, _), track in subject.history.tracks.items() if metric == rule.metric]
    if subject.job.state is not State.RUNNING or not any(track.read_at == situation.now for track in tracks):
        return
    span, quiet_since = min(rule.over / 4, 5 * MINUTE), subject.case.quiet_since
    bounds = [track.bounds(recent_span(span, track, situation.policy.interval)) for track in tracks]
    if all(each.high < rule.below for each in bounds):
        if quiet_since.get(rule.name, 0) is None:
            quiet_since[rule.name] = situation.now
    elif any(each.low >= rule.below for each in bounds):
        quiet_since[rule.name] = None


def _outage(rule: Rule, subjects: Collection[Subject], situation: Situation) -> Hold | None:
    lately = max(situation.now - rule.over, situation.cluster.released)
    busy, quiet = 0, []
    for subject in subjects:
        since = subject.case.quiet_since.get(rule.name, -math.inf)
        if since is None:
            busy += 1
        elif since >= lately:
            quiet.append(subject)
    users = {subject.job.user for subject in quiet}
    if len(quiet) <= busy or len(quiet) < FEWEST_JOBS or len(users) < FEWEST_USERS:
        return None
    reason = f"{len(quiet)} of {len(quiet) + busy} recently busy jobs, of {len(users)} users, went quiet together"
    return Hold(rule.name, {subject.id for subject in quiet}, reason)


def _follow(hold: Hold, rules: list[str], subjects: Collection[Subject], situation: Situation) -> None:
    """Ends a hold whose jobs have recovered or left. One wrong answer of the scheduler must not end it for good."""
    cluster = situation.cluster
    rule = hold.rule if hold.rule in rules or not rules else rules[0]
    held = [subject.case.quiet_since.get(rule, 0) for subject in subjects if subject.id in hold.runs]
    if held and 2 * held.count(None) <= len(held):
        cluster.hold, cluster.lapsed = hold, None
    elif held or cluster.hold:
        release(situation)
        if held:
            cluster.recovered = situation.now
        else:
            cluster.lapsed = hold
