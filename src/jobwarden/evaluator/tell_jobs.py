"""Writes warnings and the reason for an ending into the job's own terminal or output file."""

import logging
from collections.abc import Iterable

from jobwarden.evaluator.tick_clock import TickClock
from jobwarden.evaluator.wiring import Wiring
from jobwarden.model.action import Action, Kind
from jobwarden.model.job import Job
from jobwarden.model.units import format_time
from jobwarden.schedulers.base import SchedulerError

log = logging.getLogger(__name__)

TIME_A_CYCLE = 5  # seconds
MOST_FAILURES = 3  # in a cycle; without the right to do it, each try leaves an error in the scheduler's log


def tell_jobs(news: Iterable[tuple[Job, Action]], wiring: Wiring, time: TickClock) -> None:
    """One try each: the mail is what counts."""
    stop, failures = time.tick() + TIME_A_CYCLE, 0
    for job, action in news if wiring.config.notify_jobs else ():
        if time.tick() > stop or failures == MOST_FAILURES:
            return
        try:
            wiring.scheduler.notify(job, _text(job, action, wiring))
        except SchedulerError as error:
            log.debug("job %s was not told: %s", job.jobid, error)
            failures += 1


def _text(job: Job, action: Action, wiring: Wiring) -> str:
    verdict, email = action.verdict, wiring.config.email
    if action.kind is not Kind.WARN:
        # It is written first, and the scheduler or an admin may still spare the job.
        done = {Kind.SIGNAL: "sent the signal that it asked for", Kind.REQUEUE_HOLD: "stopped"}
        news = f"is due to be {done.get(action.kind, 'cancelled')} now"
    elif verdict and verdict.deadline is not None:
        news = f"may be cancelled from {format_time(verdict.deadline, email.zone if email else None)}"
    else:
        news = "uses little of what it holds"
    why = f"The site's rule applies when {action.rule_text}"
    return f"jobwarden: job {job.jobid} {news}. {why}. See: jobwarden explain {job.jobid}"
