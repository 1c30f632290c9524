"""Tells an owner how their job would be ended, for a warning and for `explain`."""

from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.units import format_duration
from jobwarden.policy.signal_request import SIGNAL_TOKEN, signal_request

CAME_BACK = (
    "The job was requeued when it was last signalled or cancelled for sitting idle. So that it cannot go round for"
    " ever, this run gets no signal to save: if it stays idle, it is stopped and held in the queue."
)


def ending_notes(rule: Rule, job: Job, *, came_back: bool) -> list[str]:
    if came_back:
        return [CAME_BACK]
    notes = []
    if request := signal_request(rule, job):
        notes.append(
            f"As it asked, the job first gets the signal {request.name}, and {format_duration(request.wait)} to save."
        )
    elif not rule.max_signal_wait and SIGNAL_TOKEN in job.comment:
        notes.append("The job asks for a signal, but this rule sends none.")
    if rule.action == "requeue_hold":
        notes.append("If the job can be requeued, it is stopped and held for you to release, instead of cancelled.")
    return notes
