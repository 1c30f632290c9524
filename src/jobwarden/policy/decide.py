"""The one function that decides. The live loop, `explain`, `replay` and the property tests all rest on it."""

from msgspec.structs import replace

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job, State
from jobwarden.model.rule import Rule
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Obstacle, Status, Step, Verdict
from jobwarden.policy.case import Case, Standing
from jobwarden.policy.conditions import against_cancelling, against_warning, protection
from jobwarden.policy.evidence import Evidence, doubt_never_used, weigh
from jobwarden.policy.extension import extension
from jobwarden.policy.history import History
from jobwarden.policy.parts import Doubt, Part, parts_of
from jobwarden.policy.selection import exemption_for, matches, may_be_exempt
from jobwarden.policy.situation import Situation
from jobwarden.policy.warning import Ending, renew_proof, run_clock

_USED = Evidence(Status.CLEAR, "the job has used a GPU")
_WORKED = Evidence(Status.UNKNOWN, "the job worked after its warning, while it could not be judged")


def decide(rule: Rule, job: Job, history: History, case: Case, situation: Situation) -> tuple[Verdict, Standing]:
    """The verdict, and the standing to remember. It changes none of its arguments."""
    policy = situation.policy
    standing = case.standings.get(rule.name)
    if standing is None or standing.terms != policy.terms[rule.name]:
        standing = Standing(policy.terms[rule.name])
    if excuse := _excuse(rule, job, situation):
        return excuse, standing.without_warning()
    cancellable = policy.cancels(rule) and not protection(job)
    if cancellable and standing.no_deadline:
        standing = standing.without_warning()

    extended_to, extension_left = extension(case.grants, rule.max_extension or 0)
    extended = max(extended_to - situation.now, 0)
    parts: list[Part] = []
    doubt = None
    if rule.only_if == "never_used" and case.gpu_peak >= rule.below:
        evidence = _USED
    else:
        found = parts_of(rule, job, history, situation)
        parts, doubt = ([], found) if isinstance(found, Doubt) else (found, _too_early(rule, job, found))
        doubt = _not_running(rule, job, case, situation) or doubt
        evidence, standing = _examine(rule, job, parts, doubt, standing, situation)

    step, reason, warning = None, evidence.reason, standing.warning
    if (warning or standing.lapsed) and (evidence.status is Status.CLEAR or evidence is _WORKED):
        step, warning, standing = Step.ALL_CLEAR, None, standing.without_warning()
    elif warning:
        counting = evidence.status is Status.BREACH and not extended and not situation.cluster.hold
        warning = run_clock(warning, min(part.track.taken_at for part in parts) if counting else None, case, situation)
        standing = replace(standing, warning=warning)
    elif standing.lapsed:
        reason += "; its last warning no longer counts, since the job was not proven idle all the time after it"

    if evidence.status is Status.BREACH:
        if warning:
            doubt = against_cancelling(rule, job, parts, warning, standing, extended, situation)
        else:
            doubt = against_warning(rule, job, standing, extended, situation)
        if policy.rehearses(rule) and case.rehearsed_cancel:
            doubt = Doubt(Obstacle.MODE, "it would have been cancelled already, but the mode is observe")
        step = None if doubt else Step.CANCEL if warning else Step.WARN
        reason += f"; {doubt.reason}" if doubt else ""

    failing = standing if standing.attempts and not policy.rehearses(rule) else None
    deadline = None
    if rule.cancel_after and cancellable and (warning or step is Step.WARN):
        deadline = situation.wall + extended + max(rule.cancel_after - (warning.in_breach if warning else 0), 0)
    verdict = Verdict(
        rule=rule.name,
        status=evidence.status,
        reason=reason,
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
        exclusion=_exclusion(job, parts, evidence, doubt, failing) if rule.cancel_after else None,
    )
    return verdict, standing


def _excuse(rule: Rule, job: Job, situation: Situation) -> Verdict | None:
    if rule.on_gpus and not (job.unlisted_gpus or job.gpu_count):
        return _unmatched(rule, "the job holds no GPU")
    if not matches(rule, job):
        return _unmatched(rule, "the rule does not cover this job")
    if exemption := exemption_for(rule, job, situation.local.date()):
        until = f" until {exemption.until}" if exemption.until else ""
        reason = f"the job is exempt{until}" + (f": {exemption.reason}" if exemption.reason else "")
        return Verdict(
            rule=rule.name, status=Status.EXEMPT, reason=reason, obstacle=Obstacle.EXEMPT, exclusion=Exclusion.EXEMPT
        )
    if may_be_exempt(rule, job, situation.local.date()):
        return Verdict(
            rule=rule.name,
            status=Status.UNKNOWN,
            reason="the owner's name cannot be looked up, and the rule exempts some users",
            obstacle=Obstacle.EXEMPT,
            exclusion=Exclusion.OWNER_UNKNOWN,
        )
    return None


def _unmatched(rule: Rule, reason: str) -> Verdict:
    return Verdict(rule=rule.name, status=Status.UNMATCHED, reason=reason, exclusion=Exclusion.NOT_COVERED)


def _not_running(rule: Rule, job: Job, case: Case, situation: Situation) -> Doubt | None:
    if job.state is not State.RUNNING:
        return Doubt(Obstacle.NOT_RUNNING, f"the job is {job.state.lower()}, not plainly running", Exclusion.SUSPENDED)
    if situation.now - case.unsettled < rule.over:
        reason = f"the job has not run for {rule.over} since it started or was resumed"
        return Doubt(Obstacle.NOT_RUNNING, reason, Exclusion.SUSPENDED if job.elapsed > rule.over else None)
    return None


def _too_early(rule: Rule, job: Job, parts: list[Part]) -> Doubt | None:
    if (wait := rule.grace + rule.over - min(job.elapsed, *(part.track.age for part in parts))) > 0:
        return Doubt(Obstacle.NOT_WARNED, f"too early to judge: the first window is full in {format_duration(wait)}")
    return None


def _examine(
    rule: Rule, job: Job, parts: list[Part], doubt: Doubt | None, standing: Standing, situation: Situation
) -> tuple[Evidence, Standing]:
    """The evidence, and the standing with a warning that the readings no longer bear out taken away."""
    warning = standing.warning
    if doubt and not (warning and parts):
        return Evidence(Status.UNKNOWN, doubt.reason), standing
    evidence = weigh(rule, job, parts, warning.gpus if warning else ())
    if warning and not standing.no_deadline:
        match renew_proof(rule, job, warning, parts, evidence, situation):
            case Ending.WORKED if evidence.status is not Status.CLEAR:
                return _WORKED, standing
            case Ending():
                warning, standing = None, standing.without_warning(lapsed=True)
            case renewed:
                warning = renewed
    if warning:
        gpus = evidence.accused or warning.gpus
        if set(gpus) <= set(warning.gpus):
            standing = replace(standing, warning=replace(warning, gpus=gpus))
        else:
            standing = standing.without_warning()  # the owner was told of other GPUs
    if doubt:
        return Evidence(Status.UNKNOWN, doubt.reason), standing
    if rule.only_if and evidence.status is Status.BREACH and (reason := doubt_never_used(rule, job, parts)):
        return replace(evidence, status=Status.UNKNOWN, reason=reason), standing
    return evidence, standing


def _exclusion(
    job: Job, parts: list[Part], evidence: Evidence, doubt: Doubt | None, failing: Standing | None
) -> Exclusion | None:
    """Why this rule would not cancel the job however long it sat idle, if anything says so now."""
    if evidence is _USED:
        return Exclusion.NOT_COVERED
    if failing and evidence.status is Status.BREACH:
        return Exclusion.CANCEL_FAILED if failing.warning else Exclusion.OWNER_UNREACHABLE
    if (doubt := protection(job) or doubt) and doubt.exclusion:
        return doubt.exclusion
    if evidence.status is Status.BREACH:
        return None
    if any(part.untrusted and part.track.last_observed < part.track.last_step / 2 for part in parts):
        return Exclusion.UNTRUSTED_MIG
    if (evidence.status is Status.UNKNOWN and not doubt) or not all(part.track.observing for part in parts):
        return Exclusion.UNOBSERVED
    return None
