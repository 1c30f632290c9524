"""The only caller of `Scheduler.cancel`: ask again, decide again, write the intent, act, read the outcome back."""

import logging
from collections.abc import Iterable

from jobwarden.evaluator.array_hold import count_toward_hold
from jobwarden.evaluator.journal import Journal
from jobwarden.evaluator.pause import read_switch
from jobwarden.evaluator.runs import Run
from jobwarden.evaluator.wiring import Wiring
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Job, State
from jobwarden.model.text import counted
from jobwarden.model.units import MINUTE
from jobwarden.model.verdict import Obstacle, Step, Verdict
from jobwarden.policy.evidence import Doubt, freshness
from jobwarden.policy.situation import Situation
from jobwarden.schedulers.base import SchedulerError

log = logging.getLogger(__name__)

ACCEPTED = "the scheduler took the request"
LONGEST_DYING = 10 * MINUTE


class Canceller:
    def __init__(self, situation: Situation, wiring: Wiring, journal: Journal) -> None:
        self._situation, self._wiring, self._journal = situation, wiring, journal
        self._open: dict[int | None, Action] = {}  # by run: the cancellations whose outcome is not known yet
        self._too_late: set[Run] = set()

    def settle_intents(self) -> None:
        """Finds the outcome of what earlier cycles began, also if they crashed."""
        intents = self._journal.ledger.actions_where("outcome = 'intended'")
        for action in intents:
            record = self._journal.ledger.run(action.run_id or 0)
            if action.kind is Kind.CANCEL and record:
                self._settle(action, record.job, wanted=any(verdict.warned for verdict in record.verdicts))
            else:
                action.outcome, action.detail = Outcome.UNKNOWN, "interrupted; it counts as not done"
                self._journal.note(action)
        if intents:
            self._journal.commit()

    def cancel_due(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if run.due(Step.CANCEL) and (verdict := self._confirmed(run)):
                self._cancel(run, verdict)
        if self._too_late:
            log.warning("this cycle has taken too long to cancel %s", counted(len(self._too_late), "job"))
            self._journal.commit(self._too_late)

    def _confirmed(self, run: Run) -> Verdict | None:
        run.judge(self._situation)  # the jobs before it may have used up the hourly limit
        if not any(self._may_act(run, verdict) for verdict in run.due(Step.CANCEL)):
            return None
        job = self._wiring.scheduler.lookup(run.job.jobid)
        if job is None or not job.live or _identity(job) != _identity(run.job):
            log.info("job %s is spared: the scheduler no longer shows the same run", run.job.jobid)
            return None
        for grant in run.observe(job, [], self._situation):
            self._journal.note_extension(run, grant)
        run.judge(self._situation)
        if not (due := run.due(Step.CANCEL)):
            self._journal.commit([run])
        return due[0] if due else None

    def _may_act(self, run: Run, verdict: Verdict) -> bool:
        """No admin has paused, and the readings have not aged, since the cycle began."""
        policy, time = self._situation.policy, self._journal.time
        if time.tick() - self._situation.now > min(freshness(policy.rules[verdict.rule], policy.interval), MINUTE):
            run.withhold(verdict, Doubt(Obstacle.STALE, "the evaluator's cycle took too long to act on its readings"))
            self._too_late.add(run)
            return False
        return not read_switch(self._wiring.config.state_path).stops(time.wall())

    def _cancel(self, run: Run, verdict: Verdict) -> None:
        journal, scheduler, rule = self._journal, self._wiring.scheduler, self._situation.policy.rules[verdict.rule]
        if not self._may_act(run, verdict):
            return
        action = self._open.get(run.id) or journal.action_on(run, rule, verdict, Outcome.INTENDED)
        run.try_cancelling(rule, self._situation)
        journal.note(action)
        journal.commit([run])
        try:
            scheduler.cancel(run.job, f"jobwarden: {rule.name}: GPU use under {rule.below} for {rule.over}", 120)
            action.detail = ACCEPTED
        except SchedulerError as error:
            action.detail = action.detail or str(error)
            journal.health.failed("scheduler", error)
        journal.note(action)
        journal.commit()
        if (job := scheduler.lookup(run.job.jobid)) and job.key == run.job.key:
            self._settle(action, job, wanted=True)
        else:
            # A cancelled run stays listed for a while. One that is gone at once was requeued, or never hit.
            action.outcome, action.detail = Outcome.UNKNOWN, "the scheduler no longer shows this run"
            journal.note(action, post=True)
        journal.commit()

    def _settle(self, action: Action, job: Job, *, wanted: bool) -> None:
        """A cancellation is `wanted` for as long as the job's warning stands."""
        accepted, overdue = action.detail == ACCEPTED, self._journal.time.wall() - action.at > LONGEST_DYING
        if job.state is State.CANCELLED or (accepted and job.state in (State.ENDED, State.FAILED)):
            action.outcome, action.detail = Outcome.DONE, f"the scheduler shows {job.state}"
        elif not job.live:
            action.outcome = Outcome.UNKNOWN if job.state is State.ENDED else Outcome.FAILED
            action.detail = f"the job ended as {job.state}"
        elif job.state is not State.CHANGING and (overdue or (not accepted and (action.detail or not wanted))):
            action.outcome, action.detail = Outcome.FAILED, f"{action.detail or 'interrupted'}; the job still runs"
        else:
            self._open[action.run_id] = action
            return
        self._journal.note(action, mail=action.outcome is Outcome.DONE, post=True)
        if action.outcome is Outcome.DONE:
            count_toward_hold(action, job, self._situation, self._wiring.scheduler, self._journal)


def _identity(job: Job) -> object:
    return job.key, job.jobid, job.user, job.nodes
