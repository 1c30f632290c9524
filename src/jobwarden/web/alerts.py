"""What the job page opens with: the warnings that stand, or why jobwarden ended the run."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.diagnosis.wording import named_gpus
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import ENDINGS, Action, Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.model.report import GpuReport, Phase, Report
from jobwarden.model.rule import Rule
from jobwarden.model.schedulers import DEFAULT_SCHEDULER, SCHEDULERS, SchedulerFacts
from jobwarden.model.units import shown_zone
from jobwarden.model.verdict import Status, Verdict
from jobwarden.notify.base import Notice
from jobwarden.notify.views import JobView, job_view
from jobwarden.report.ending import ending_notes
from jobwarden.report.explain import Explanation

MOST_GPUS_LISTED = 2  # with the use of each; more are named by node

_NEWS = (Kind.WARN, Kind.ALL_CLEAR, Kind.SIGNAL, *ENDINGS)


class Alert(NamedTuple):
    verdict: Verdict  # as it is now, or as it was acted on
    mail: JobView  # the figures and commands, worded as in a mail
    mails: list[Action]  # the warning and its reminders
    gpus: str
    stall: Phase | None  # since when all of those GPUs have been idle
    window: float | None  # the rule's, in seconds
    signal: Action | None  # the one that the job asked for, once it is sent
    ending: Action | None
    ending_notes: Sequence[str] = ()  # how it would be ended, as the mail says


class PastWarning(NamedTuple):
    """For someone who follows a warning's link when there is no alert."""

    mail: Action
    verdict: Verdict | None  # what its rule now makes of the job
    last: Action  # what jobwarden did last


def alerts_of(record: RunRecord, report: Report, explanation: Explanation, rules: Sequence[Rule]) -> list[Alert]:
    """The most urgent first."""
    job = record.job
    if explanation.cancelled:
        ending = next(each for each in explanation.actions if each.kind in ENDINGS and each.at == explanation.cancelled)
        return [_alert(job, report, explanation, ending.verdict, ending)] if ending.verdict else []
    warned = [verdict for verdict in explanation.verdicts if job.live and verdict.warned and not verdict.rehearsal]
    warned.sort(key=lambda verdict: verdict.deadline or float("inf"))
    alerts = [_alert(job, report, explanation, verdict, None) for verdict in warned]
    # A job that came back is ended in another way, which the explanation's notes give.
    if record.policy_state.came_back:
        return alerts
    return [_with_ending_notes(alert, job, rules, _scheduler(explanation)) for alert in alerts]


def exemption_of(explanation: Explanation) -> str | None:
    """Why a live job is spared by every rule that matches it, such as by an admin's protection."""
    matched = [verdict for verdict in explanation.verdicts if verdict.status is not Status.UNMATCHED]
    spared = explanation.live and matched and all(verdict.status is Status.EXEMPT for verdict in matched)
    return matched[0].reason if spared else None


def past_warning(explanation: Explanation) -> PastWarning | None:
    news = [each for each in explanation.actions if each.outcome not in (Outcome.FAILED, Outcome.REHEARSED)]
    news = [each for each in news if each.kind in _NEWS and not each.is_reminder]
    if (mail := next((each for each in reversed(news) if each.kind is Kind.WARN), None)) is None:
        return None
    verdict = next((each for each in explanation.verdicts if mail.verdict and each.rule == mail.verdict.rule), None)
    return PastWarning(mail, verdict, news[-1])


def as_it_stood(explanation: Explanation) -> Explanation:
    """The rules may have changed since a run ended. Only its actions keep their wording."""
    if explanation.live and not explanation.cancelled:
        return explanation
    warned = {verdict.rule for verdict in explanation.verdicts if verdict.warned}
    kept = {each.verdict.rule: each.rule_text for each in explanation.actions if each.verdict and each.rule_text}
    return replace(explanation, rules={rule: text for rule, text in kept.items() if rule in warned})


def _alert(job: Job, report: Report, explanation: Explanation, verdict: Verdict, ending: Action | None) -> Alert:
    done = _since_warning(explanation.actions, verdict.rule)
    mails = [each for each in done if each.kind is Kind.WARN]
    signal = next((each for each in reversed(done) if each.kind is Kind.SIGNAL), None)
    unmailed = Action(at=0, kind=Kind.WARN, outcome=Outcome.DONE, rule_text=explanation.rules.get(verdict.rule, ""))
    action = ending or (mails[0] if mails else unmailed)
    told = action.verdict or verdict
    # A warning can come to name fewer GPUs than its mail did.
    accused = [each for each in told.evidence if each.gpu and each.gpu in (verdict.accused or told.accused)]
    uuids = tuple(each.gpu for each in accused if each.gpu)
    worded = replace(told, accused=uuids, deadline=None, extension_left=verdict.extension_left)
    mail = job_view(Notice(job, replace(action, verdict=worded)), shown_zone(), _scheduler(explanation))
    if len(accused) > MOST_GPUS_LISTED:
        gpus = named_gpus(report, [GpuReport(node=m.node, gpu=m.gpu, index=m.index or "?") for m in accused])
    else:
        gpus = ", ".join(f"{gpu.name} at {gpu.use}" for gpu in mail.gpus)
    return Alert(verdict, mail, mails, gpus, _stall(report, uuids), (action.rule or {}).get("over"), signal, ending)


def _scheduler(explanation: Explanation) -> SchedulerFacts:
    return SCHEDULERS.get(explanation.scheduler) or SCHEDULERS[DEFAULT_SCHEDULER]


def _with_ending_notes(alert: Alert, job: Job, rules: Sequence[Rule], scheduler: SchedulerFacts) -> Alert:
    rule = next((each for each in rules if each.name == alert.verdict.rule), None)
    return (
        alert._replace(ending_notes=ending_notes(rule, job, scheduler, came_back=False))
        if rule and alert.verdict.deadline
        else alert
    )


def _since_warning(actions: list[Action], rule: str) -> list[Action]:
    """What was done under this rule from its newest warning on. A reminder is no new warning."""
    done = [each for each in actions if each.outcome is Outcome.DONE and each.verdict and each.verdict.rule == rule]
    firsts = (at for at, each in enumerate(done) if each.kind is Kind.WARN and not each.is_reminder)
    return done[max(firsts, default=0) :]


def _stall(report: Report, uuids: tuple[str, ...]) -> Phase | None:
    if not uuids:
        return report.phases[-1] if report.idle_since is not None else None
    stalls = [gpu.stall for gpu in report.gpus if gpu.gpu in uuids and gpu.stall]
    return max(stalls, key=lambda stall: stall.started) if len(stalls) == len(uuids) else None
