"""The mails that a config's rules would send, about a made-up job."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Job, State
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import GPU_POWER
from jobwarden.model.schedulers import SchedulerFacts
from jobwarden.model.units import MINUTE
from jobwarden.model.verdict import Measurement, Status, Verdict
from jobwarden.notify.base import Notice
from jobwarden.notify.compose import Composer, Letter
from jobwarden.notify.samples import SAMPLE_HANG
from jobwarden.notify.views import job_view
from jobwarden.policy.context import Policy
from jobwarden.policy.describe import describe_test
from jobwarden.policy.signal_request import USUAL_WAIT
from jobwarden.report.ending import ending_notes

_GPU = "GPU-00000000-1111-2222-3333-444444444444"
_POWER_LIMIT = 700.0
_JOB = Job(
    jobid="1234",
    raw_id="1234",
    user="ana",
    account="physics",
    partition="main",
    name="train",
    state=State.RUNNING,
    started=0,
    elapsed=0,
)
_HOLD = "12 jobs of 5 of the 6 owners who were recently at work went quiet together"


def preview(
    policy: Policy, composer: Composer, scheduler: SchedulerFacts, now: float, *, hangs: bool
) -> Iterator[tuple[str, Letter]]:
    """Each mail with a line that says what it is."""
    for rule in policy.rules.values():
        for what, notice in _notices(rule, policy.cancels(rule), scheduler, now):
            jobs = [job_view(notice, composer.zone, scheduler)]
            yield f"{rule.name}: {what}", composer.write(notice.action.kind, user=_JOB.user, jobs=jobs)
    if hangs:
        hang = replace(SAMPLE_HANG, since=int(now - 30 * MINUTE))
        yield "a likely hang", composer.write("hang", user=_JOB.user, hangs=[hang])
    yield "a hold, to the admins", composer.write(Kind.HOLD, detail=_HOLD, at=now)
    yield "the end of a hold, to the admins", composer.write(Kind.HOLD_END, detail="an admin resumed", at=now)


def _notices(rule: Rule, cancels: bool, scheduler: SchedulerFacts, now: float) -> Iterator[tuple[str, Notice]]:
    def notice(kind: Kind, deadline: float | None = None, *, warned: bool = True) -> Notice:
        limit = max(_POWER_LIMIT, 2 * rule.below) if rule.metric == GPU_POWER.name else None
        use = 1.0 if kind is Kind.ALL_CLEAR else 0.75 * rule.below / rule.scale(limit) if limit else 0.0
        verdict = Verdict(
            rule=rule.name,
            status=Status.CLEAR if kind is Kind.ALL_CLEAR else Status.BREACH,
            reason="",
            use=use,
            evidence=(Measurement("node01", _GPU, "0", use, use, use, limit),) if rule.on_gpus else (),
            accused=(_GPU,) if rule.on_gpus else (),
            warned=warned,
            deadline=deadline,
            extension_left=rule.max_extension,
        )
        action = Action(
            at=now, kind=kind, outcome=Outcome.DONE, verdict=verdict, rule=rule.as_json(), rule_text=describe_test(rule)
        )
        job = replace(_JOB, jobid="1234_5", array="1234") if kind is Kind.HOLD_ARRAY else _JOB
        return Notice(job, action, notes=ending_notes(rule, job, scheduler, came_back=False) if deadline else [])

    deadline = now + rule.cancel_after if cancels and rule.cancel_after else None
    if deadline and rule.cancel_hours:
        deadline = rule.cancel_hours.first_from(deadline)
    yield "the warning", notice(Kind.WARN, deadline, warned=False)
    if deadline:
        if rule.remind_before:
            yield "the reminder", notice(Kind.WARN, deadline)
        if rule.max_signal_wait:
            wait = min(USUAL_WAIT, rule.max_signal_wait)
            yield "the signal, if the job asks for one", notice(Kind.SIGNAL, deadline + wait)
        if rule.action == "requeue_hold":
            yield "the job is requeued and held", notice(Kind.REQUEUE_HOLD)
        yield "the cancellation", notice(Kind.CANCEL)
        if rule.hold_array_after:
            yield "an array is held", notice(Kind.HOLD_ARRAY)
    yield "the all-clear", notice(Kind.ALL_CLEAR)
