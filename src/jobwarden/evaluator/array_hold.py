"""Holds an array's pending tasks once enough of its tasks have been ended."""

from msgspec.structs import replace

from jobwarden.evaluator.action_log import ActionLog
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.policy.context import CycleContext
from jobwarden.schedulers.base import Scheduler, SchedulerError


def count_toward_hold(
    cancel: Action, job: Job, context: CycleContext, scheduler: Scheduler, action_log: ActionLog
) -> None:
    """`cancel` is the cancellation, requeue or signal that has ended `job`."""
    rule = context.policy.rules.get(cancel.verdict.rule) if cancel.verdict else None
    if not (job.array and rule and rule.hold_array_after and context.policy.modes[rule.name] == "enforce"):
        return
    exemptions = (*rule.exempt, *(each.selector for each in context.protections))
    if any(int(job.array) in exemption.job_ids for exemption in exemptions):
        return  # some of the pending tasks may be exempt
    cancels = context.cluster.pace.array_cancels
    count = cancels.get(job.array, (0, 0))[1] + 1
    cancels[job.array] = context.now, count
    if count < rule.hold_array_after or context.paused or context.cluster.hold:
        return
    del cancels[job.array]
    detail = f"{count} tasks of array {job.array} were stopped"
    hold = replace(
        cancel, id=0, at=action_log.time.wall(), kind=Kind.HOLD_ARRAY, outcome=Outcome.INTENDED, detail=detail
    )
    action_log.note(hold)
    action_log.commit()
    try:
        scheduler.hold_pending(job)
        hold.outcome = Outcome.DONE
    except SchedulerError as error:
        hold.outcome, hold.detail = Outcome.FAILED, str(error)
    action_log.note(hold, mail=hold.outcome is Outcome.DONE, post=True)
