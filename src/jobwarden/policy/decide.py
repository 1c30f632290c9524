"""The one function that decides. The live loop, `explain`, `replay` and the property tests all rest on it."""

from msgspec.structs import replace

from jobwarden.model.job import Job, State
from jobwarden.model.rule import Rule
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Obstacle, Status, Step, Verdict
from jobwarden.policy.case import Case, Standing, Warned
from jobwarden.policy.conditions import against_cancelling, against_warning
from jobwarden.policy.evidence import Doubt, Evidence, Part, doubt_never_used, freshness, parts_of, weigh
from jobwarden.policy.extension import extension
from jobwarden.policy.history import History
from jobwarden.policy.selection import exemption_for, matches
from jobwarden.policy.situation import Situation

_USED = Evidence(Status.CLEAR, "the job has used a GPU")


def decide(rule: Rule, job: Job, history: History, case: Case, situation: Situation) -> tuple[Verdict, Standing]:
    """The verdict, and the standing to remember. It changes none of its arguments."""
    policy, now = situation.policy, situation.now
    standing = case.standings.get(rule.name)
    if standing is None or standing.terms != policy.terms[rule.name]:
        standing = Standing(policy.terms[rule.name])
    if excuse := _excuse(rule, job, situation):
        return excuse, replace(standing, warning=None)

    cancellable = policy.cancels(rule) and not job.protected
    warning = None if cancellable and standing.no_deadline else standing.warning
    used = rule.only_if == "never_used" and case.gpu_peak >= rule.below
    parts = [] if used else _parts(rule, job, history, case, situation)
    evidence = _USED if used else _evidence(rule, job, parts, warning)
    extended_to, extension_left = extension(case.grants, rule.max_extension or 0)
    extended = max(extended_to - now, 0)

    step, doubt = None, parts if isinstance(parts, Doubt) else None
    if warning and evidence.status is Status.CLEAR:
        step, warning = Step.ALL_CLEAR, None
    elif warning:
        counting = evidence.status is Status.BREACH and not extended
        read_at = min(part.track.read_at for part in parts) if counting and not isinstance(parts, Doubt) else None
        warning = _follow(rule, warning, evidence, read_at, case, situation)

    if evidence.status is Status.BREACH and not isinstance(parts, Doubt):
        if warning:
            doubt = against_cancelling(rule, job, parts, warning, standing, extended, situation)
        else:
            doubt = against_warning(rule, job, standing, extended, situation)
        if policy.rehearses(rule) and case.rehearsed_cancel:
            doubt = Doubt(Obstacle.MODE, "it would have been cancelled already, but the mode is observe")
        step = None if doubt else Step.CANCEL if warning else Step.WARN

    deadline = None
    if rule.cancel_after and cancellable and (warning or step is Step.WARN):
        deadline = situation.wall + extended + max(rule.cancel_after - (warning.in_breach if warning else 0), 0)
    verdict = Verdict(
        rule=rule.name,
        status=evidence.status,
        reason=f"{evidence.reason}; {doubt.reason}" if doubt and doubt is not parts else evidence.reason,
        step=step,
        obstacle=doubt.obstacle if doubt else None,
        use=evidence.use,
        evidence=evidence.measurements,
        accused=warning.gpus if warning else evidence.accused if evidence.status is Status.BREACH else (),
        warned=warning is not None,
        rehearsal=policy.rehearses(rule),
        deadline=deadline,
        extended_until=situation.wall + extended if extended else None,
        extension_left=extension_left if rule.max_extension else None,
    )
    return verdict, standing if warning is standing.warning else replace(standing, warning=warning)


def _excuse(rule: Rule, job: Job, situation: Situation) -> Verdict | None:
    if rule.on_gpus and not (job.unlisted_gpus or job.gpu_count):
        return Verdict(rule=rule.name, status=Status.UNMATCHED, reason="the job holds no GPU")
    if not matches(rule, job):
        return Verdict(rule=rule.name, status=Status.UNMATCHED, reason="the rule does not cover this job")
    if exemption := exemption_for(rule, job, situation.local.date()):
        until = f" until {exemption.until}" if exemption.until else ""
        reason = f"the job is exempt{until}" + (f": {exemption.reason}" if exemption.reason else "")
        return Verdict(rule=rule.name, status=Status.EXEMPT, reason=reason, obstacle=Obstacle.EXEMPT)
    return None


def _parts(rule: Rule, job: Job, history: History, case: Case, situation: Situation) -> list[Part] | Doubt:
    """What to weigh, once the job has plainly run for a whole window after its grace."""
    if job.state is not State.RUNNING:
        return Doubt(Obstacle.NOT_RUNNING, f"the job is {job.state.lower()}, not plainly running")
    if situation.now - case.unsettled < rule.over:
        return Doubt(Obstacle.NOT_RUNNING, f"the job has not run for {rule.over} since it started or was resumed")
    parts = parts_of(rule, job, history, situation.now - freshness(rule, situation.policy.interval))
    if isinstance(parts, Doubt):
        return parts
    if (wait := rule.grace + rule.over - min(job.elapsed, *(part.track.age for part in parts))) > 0:
        return Doubt(Obstacle.NOT_WARNED, f"too early to judge: the first window is full in {format_duration(wait)}")
    return parts


def _evidence(rule: Rule, job: Job, parts: list[Part] | Doubt, warning: Warned | None) -> Evidence:
    if isinstance(parts, Doubt):
        return Evidence(Status.UNKNOWN, parts.reason)
    evidence = weigh(rule, parts, warning.gpus if warning else ())
    if rule.only_if and evidence.status is Status.BREACH and (doubt := doubt_never_used(rule, job, parts)):
        return replace(evidence, status=Status.UNKNOWN, reason=doubt)
    return evidence


def _follow(
    rule: Rule, warning: Warned, evidence: Evidence, read_at: float | None, case: Case, situation: Situation
) -> Warned | None:
    """Runs the warning's clock up to the readings of `read_at`, or stops it if that is None."""
    gpus = evidence.accused or warning.gpus
    if not set(gpus) <= set(warning.gpus):
        return None  # the owner was told of other GPUs
    in_breach, counted_to = warning.in_breach, warning.counted_to
    away = situation.now - warning.judged > max(rule.over, 3 * situation.policy.interval)
    if away or warning.judged <= max(case.unsettled, situation.cluster.stopped):
        in_breach, counted_to = 0.0, None
    if read_at is None:
        return Warned(gpus, situation.now, in_breach)
    if counted_to is None:
        return Warned(gpus, situation.now, in_breach, situation.now)
    return Warned(gpus, situation.now, in_breach + max(read_at - counted_to, 0), max(read_at, counted_to))
