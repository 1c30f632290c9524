"""One cycle's thinking, over the whole cluster."""

from collections.abc import Collection, Iterator

from jobwarden.model.units import DAY, HOUR
from jobwarden.model.verdict import Step, Verdict
from jobwarden.policy.hold import update_hold
from jobwarden.policy.situation import Situation
from jobwarden.policy.subject import Subject


def review(subjects: Collection[Subject], situation: Situation) -> None:
    """Leaves each subject with its verdicts."""
    cluster, now = situation.cluster, situation.now
    update_hold(subjects, situation)
    if situation.paused or (cluster.hold and not cluster.hold.minor):
        cluster.stopped = now
    for pace in (cluster.pace, cluster.rehearsal_pace):
        pace.cancels = {key: tick for key, tick in pace.cancels.items() if now - tick < HOUR}
        pace.array_warnings = {key: tick for key, tick in pace.array_warnings.items() if tick > now}
        pace.array_cancels = {key: last for key, last in pace.array_cancels.items() if now - last[0] < DAY}
    for subject in subjects:
        subject.judge(situation)


def rehearse(subjects: Collection[Subject], situation: Situation) -> Iterator[tuple[Subject, Verdict]]:
    """Takes, on paper, the steps that rules in observe mode have due. Yields each."""
    rules = situation.policy.rules
    for subject in subjects:
        if not any(verdict.step and verdict.rehearsal for verdict in subject.verdicts):
            continue
        for verdict in subject.due(Step.ALL_CLEAR, rehearsal=True):
            yield subject, verdict
        for verdict in subject.due(Step.WARN, rehearsal=True):
            subject.warned(rules[verdict.rule], verdict, situation.now, situation)
            yield subject, verdict
        if subject.due(Step.CANCEL, rehearsal=True):
            subject.judge(situation)  # the jobs before it may have used up the hourly limit
            for verdict in subject.due(Step.CANCEL, rehearsal=True)[:1]:
                subject.try_cancelling(rules[verdict.rule], situation)
                yield subject, verdict
