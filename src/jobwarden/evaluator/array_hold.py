"""Holds an array's pending tasks once enough of its tasks have been cancelled."""

from msgspec.structs import replace

from jobwarden.evaluator.journal import Journal
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.policy.situation import Situation
from jobwarden.schedulers.base import Scheduler, SchedulerError


def count_toward_hold(cancel: Action, job: Job, situation: Situation, scheduler: Scheduler, journal: Journal) -> None:
    """`cancel` is the cancellation of `job`, which the scheduler has confirmed."""
    rule = situation.policy.rules.get(cancel.verdict.rule) if cancel.verdict else None
    if not (job.array and rule and rule.hold_array_after and situation.policy.modes[rule.name] == "enforce"):
        return
    if any(int(job.array) in exemption.job_ids for exemption in rule.exempt):
        return  # some of the pending tasks may be exempt
    cancels = situation.cluster.pace.array_cancels
    count = cancels.get(job.array, (0, 0))[1] + 1
    cancels[job.array] = situation.now, count
    if count < rule.hold_array_after or situation.paused or situation.cluster.hold:
        return
    del cancels[job.array]
    detail = f"{count} tasks of array {job.array} were cancelled"
    hold = replace(cancel, id=0, at=journal.time.wall(), kind=Kind.HOLD_ARRAY, outcome=Outcome.INTENDED, detail=detail)
    journal.note(hold)
    journal.commit()
    try:
        scheduler.hold_pending(job)
        hold.outcome = Outcome.DONE
    except SchedulerError as error:
        hold.outcome, hold.detail = Outcome.FAILED, str(error)
    journal.note(hold, mail=hold.outcome is Outcome.DONE, post=True)
