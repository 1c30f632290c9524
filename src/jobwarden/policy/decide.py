"""Judges one run under one rule. The live cycle, `replay` and the simulation all call `decide`."""

from msgspec.structs import replace

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import RULE_METRICS
from jobwarden.model.units import format_duration
from jobwarden.model.verdict import Obstacle, Status, Step, Verdict
from jobwarden.policy.conditions import against_cancelling, against_reminding, against_warning, protection
from jobwarden.policy.context import CycleContext
from jobwarden.policy.deadline import awaits_reminder, deadline_of
from jobwarden.policy.evidence import Evidence
from jobwarden.policy.excuses import doubt_never_used, ended_by_use, weigh_with_excuses
from jobwarden.policy.extension import total_extension
from jobwarden.policy.history import History
from jobwarden.policy.parts import Doubt, Part, parts_of, unmeasured
from jobwarden.policy.protections import Protection, protection_for
from jobwarden.policy.selection import Models, exemption_for, matches, may_be_exempt, models_of
from jobwarden.policy.state import RuleState, RunPolicyState
from jobwarden.policy.warning import Ending, renew_proof, run_clock

_WORKED = Evidence(Status.UNKNOWN, "the job worked after its warning, during a gap in its readings")
_NO_FIGURES = (Exclusion.NO_SIGNAL, Exclusion.OLD_READINGS)


def decide(
    rule: Rule, job: Job, history: History, state: RunPolicyState, context: CycleContext
) -> tuple[Verdict, RuleState]:
    """Returns the verdict and the new rule state. It changes none of its arguments."""
    policy = context.policy
    rule_state = state.rule_states.get(rule.name)
    if rule_state is None or rule_state.terms != policy.terms[rule.name]:
        rule_state = RuleState(policy.terms[rule.name])
    if not_covered := _verdict_if_not_covered(rule, job, history.models, context):
        return not_covered, rule_state.without_warning()
    if context.protections and (spared := protection_for(job, context.protections)):
        return _protected(rule, spared, rule_state, context), rule_state.without_warning()
    protected = protection(rule, job, state, policy)
    cancellable = policy.cancels(rule) and not protected
    if cancellable and rule_state.no_deadline:
        rule_state = rule_state.without_warning()

    extended_to, extension_left = total_extension(state.extensions, rule.max_extension or 0)
    extended = max(extended_to - context.now, 0)
    parts: list[Part] = []
    doubt = None
    if not (evidence := ended_by_use(rule, job, state)):
        found = parts_of(rule, job, history, context)
        parts, doubt = ([], found) if isinstance(found, Doubt) else (found, _too_early(rule, job, found))
        doubt = _not_running(rule, job, state, context) or doubt
        evidence, rule_state = _examine(rule, job, parts, doubt, history, state, rule_state, context)

    step, reason, warning = None, evidence.reason, rule_state.warning
    if (warning or rule_state.lapsed) and (evidence.status is Status.CLEAR or evidence is _WORKED):
        step, warning, rule_state = Step.ALL_CLEAR, None, rule_state.without_warning()
    elif warning:
        counting = evidence.status is Status.BREACH and not extended and not context.cluster.hold
        warning = run_clock(warning, min(part.track.taken_at for part in parts) if counting else None, state, context)
        rule_state = replace(rule_state, warning=warning)
    elif rule_state.lapsed:
        proven = "to break the rule" if rule.sampled else "idle"
        reason += f"; its last warning no longer counts, since the job was not proven {proven} all the time after it"

    if evidence.status is Status.BREACH:
        if warning and cancellable and awaits_reminder(rule, warning):
            step, doubt = Step.WARN, against_reminding(rule, warning, rule_state, extended, context)
        elif warning:
            doubt = against_cancelling(rule, job, parts, warning, rule_state, extended, protected, context)
            step, doubt = Step.CANCEL, doubt or _saving(state, context)
        else:
            step, doubt = Step.WARN, against_warning(rule, job, rule_state, extended, context)
        if policy.rehearses(rule) and state.rehearsed_cancel:
            doubt = Doubt(Obstacle.MODE, "it would have been cancelled already, but the mode is observe")
        step = None if doubt else step
        reason += f"; {doubt.reason}" if doubt else ""

    failing = rule_state if rule_state.attempts and not policy.rehearses(rule) else None
    deadline = delay = None
    if cancellable and (warning or step is Step.WARN):
        deadline, delay = deadline_of(rule, warning, extended, state, context)
    exclusion = _exclusion(rule, parts, evidence, protected or doubt, failing) if rule.cancel_after else None
    only_protected = protected and evidence.status is Status.BREACH
    if rule.sampled and not only_protected and (lack := _exclusion(rule, parts, evidence, doubt, None)) in _NO_FIGURES:
        exclusion = lack  # also where it only warns, since `status` names each such rule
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
        delay=delay,
        extended_until=context.wall + extended if extended else None,
        extension_left=extension_left if rule.max_extension else None,
        exclusion=exclusion,
    )
    return verdict, rule_state


def _verdict_if_not_covered(rule: Rule, job: Job, models: Models, context: CycleContext) -> Verdict | None:
    if rule.on_gpus and not job.holds_gpus:
        return _unmatched(rule, "the job holds no GPU")
    if job.memory_unscheduled and RULE_METRICS[rule.metric].capacity is Signal.MEMORY_LIMIT:
        return _unmatched(rule, "the site does not schedule memory, so the job holds none")
    if rule.unless_default_memory and job.default_memory:
        return _unmatched(rule, "the job did not ask for memory, and has the default")
    if not matches(rule, job, models):
        return _unmatched(rule, "the rule does not cover this job")
    exemption = exemption_for(rule, job, context.local.date(), models)
    if (exemption or rule.match).gpu_models and models_of(job, models) is None:
        return Verdict(
            rule=rule.name,
            status=Status.UNKNOWN,
            reason="the rule names GPU models, and no reading has told those of this job",
            obstacle=Obstacle.UNACCOUNTED,
            exclusion=Exclusion.UNOBSERVED,
        )
    if exemption:
        until = f" until {exemption.until}" if exemption.until else ""
        reason = f"the job is exempt{until}" + (f": {exemption.reason}" if exemption.reason else "")
        return Verdict(
            rule=rule.name, status=Status.EXEMPT, reason=reason, obstacle=Obstacle.EXEMPT, exclusion=Exclusion.EXEMPT
        )
    if may_be_exempt(rule, job, context.local.date(), models):
        return Verdict(
            rule=rule.name,
            status=Status.UNKNOWN,
            reason="the owner's name cannot be looked up, and the rule exempts some users",
            obstacle=Obstacle.EXEMPT,
            exclusion=Exclusion.OWNER_UNKNOWN,
        )
    return None


def _protected(rule: Rule, spared: Protection, rule_state: RuleState, context: CycleContext) -> Verdict:
    return Verdict(
        rule=rule.name,
        status=Status.EXEMPT,
        reason=str(spared),
        step=Step.ALL_CLEAR if rule_state.warning or rule_state.lapsed else None,
        obstacle=Obstacle.EXEMPT,
        rehearsal=context.policy.rehearses(rule),
        exclusion=Exclusion.EXEMPT,
    )


def _saving(state: RunPolicyState, context: CycleContext) -> Doubt | None:
    if (wait := state.saving_until - context.now) > 0:
        return Doubt(Obstacle.DEADLINE, f"it asked for a signal, and has another {format_duration(wait)} to save")
    return None


def _unmatched(rule: Rule, reason: str) -> Verdict:
    return Verdict(rule=rule.name, status=Status.UNMATCHED, reason=reason, exclusion=Exclusion.NOT_COVERED)


def _not_running(rule: Rule, job: Job, state: RunPolicyState, context: CycleContext) -> Doubt | None:
    if job.state is not State.RUNNING:
        return Doubt(
            Obstacle.NOT_RUNNING,
            f"the job is {job.state.lower()}, and only a running job is judged",
            Exclusion.SUSPENDED,
        )
    if context.now - state.unsettled < rule.over:
        reason = f"the job has not run for {rule.over} since it started or was resumed"
        return Doubt(Obstacle.NOT_RUNNING, reason, Exclusion.SUSPENDED if job.elapsed > rule.over else None)
    return None


def _too_early(rule: Rule, job: Job, parts: list[Part]) -> Doubt | None:
    if (wait := rule.grace + rule.over - min(job.elapsed, *(part.track.age for part in parts))) > 0:
        return Doubt(Obstacle.NOT_WARNED, f"too early to judge: that takes another {format_duration(wait)}")
    return None


def _examine(
    rule: Rule,
    job: Job,
    parts: list[Part],
    doubt: Doubt | None,
    history: History,
    state: RunPolicyState,
    rule_state: RuleState,
    context: CycleContext,
) -> tuple[Evidence, RuleState]:
    """Returns the evidence, and the rule state without its warning if the readings no longer support that."""
    warning = rule_state.warning
    if doubt and not (warning and parts):
        return Evidence(Status.UNKNOWN, doubt.reason), rule_state
    evidence = weigh_with_excuses(rule, job, parts, warning.gpus if warning else (), history, state)
    if warning and not rule_state.no_deadline:
        match renew_proof(rule, job, warning, parts, evidence, context):
            case Ending.WORKED if evidence.status is not Status.CLEAR:
                return _WORKED, rule_state
            case Ending():
                warning, rule_state = None, rule_state.without_warning(lapsed=True)
            case renewed:
                warning = renewed
    if warning:
        gpus = evidence.accused or warning.gpus
        if set(gpus) <= set(warning.gpus):
            rule_state = replace(rule_state, warning=replace(warning, gpus=gpus))
        else:
            rule_state = rule_state.without_warning()  # the owner was told of other GPUs
    if doubt:
        return Evidence(Status.UNKNOWN, doubt.reason), rule_state
    if rule.only_if and evidence.status is Status.BREACH and (reason := doubt_never_used(rule, job, parts, state)):
        return replace(evidence, status=Status.UNKNOWN, reason=reason), rule_state
    return evidence, rule_state


def _exclusion(
    rule: Rule, parts: list[Part], evidence: Evidence, doubt: Doubt | None, failing: RuleState | None
) -> Exclusion | None:
    """Why this rule would not cancel the job however long it sat idle, or None if it could."""
    if evidence.spared:
        return Exclusion.NOT_COVERED
    if failing and evidence.status is Status.BREACH:
        told = failing.warning and not awaits_reminder(rule, failing.warning)
        return Exclusion.CANCEL_FAILED if told else Exclusion.OWNER_UNREACHABLE
    if doubt and doubt.exclusion:
        return doubt.exclusion
    if evidence.status is Status.BREACH:
        return None
    if any(part.untrusted and part.track.last_observed < part.track.last_step / 2 for part in parts):
        return Exclusion.UNTRUSTED_MIG
    # Sampled counters are followed from their first reading on, so the first step is never observed.
    unobserved = any(not (part.track.observing or (rule.sampled and part.track.is_first_step)) for part in parts)
    if (evidence.status is Status.UNKNOWN and not doubt) or unobserved:
        return unmeasured(rule)
    return None
