"""Tells an owner how their job would be ended, for a warning and for `explain`."""

from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.schedulers import SchedulerFacts
from jobwarden.model.units import format_duration
from jobwarden.policy.signal_request import SIGNAL_TOKEN, SignalRequest, signal_request

CAME_BACK = (
    "The job was requeued when it was last signalled or cancelled under a rule. So that it cannot go round for"
    " ever, this run gets no signal to save: if it still breaks the rule, it is stopped and held in the queue."
)
ON_AMD = "The job runs on AMD GPUs. The site does not yet trust their readings, so jobwarden only warns such a job."


def ending_notes(rule: Rule, job: Job, scheduler: SchedulerFacts, *, came_back: bool) -> list[str]:
    if came_back:
        return [CAME_BACK]
    notes = []
    if request := signal_request(rule, job):
        notes.append(
            f"As it asked, the job first gets the signal {request.name}, and {format_duration(request.wait)} to save. "
            + _who_gets(request, job, scheduler)
        )
    elif not rule.max_signal_wait and SIGNAL_TOKEN in job.comment:
        notes.append("The job asks for a signal, but this rule sends none.")
    if rule.action == "requeue_hold":
        notes.append("If the job can be requeued, it is stopped and held for you to release, instead of cancelled.")
    return notes


def other_warning_note(rule: Rule, other: Rule, job: Job, *, came_back: bool) -> str:
    """For a warning under `rule`, while one under `other` stands. Either may end the job, each in its own way."""
    notes = [f"The warning under the rule {other.name} stands too, so the job must meet both rules to keep running."]
    if came_back:
        return notes[0]
    promised, given = signal_request(rule, job), signal_request(other, job)
    if promised and not given:
        notes.append("That rule sends no signal.")
    elif promised and given and given.wait < promised.wait:
        notes.append(f"That rule gives only {format_duration(given.wait)} to save.")
    if rule.action == "requeue_hold" and other.action != "requeue_hold":
        notes.append("That rule cancels the job, and does not hold it.")
    return " ".join(notes)


def _who_gets(request: SignalRequest, job: Job, scheduler: SchedulerFacts) -> str:
    """The scheduler reports success even if the signal reaches nothing, or ends a process that does not handle it."""
    if not scheduler.signals_steps:
        return "Every process of the job gets it, and one that does not handle it may end at once."
    if request.script_only:
        return "Only the batch script gets it, and not the programs that the script has started."
    script = "" if job.interactive else f" For the batch script, ask for B:{request.name}."
    return f"Only what srun has started gets it.{script}"
