"""The rules that `assess` tries, and the one that it suggests."""

from typing import Any

import msgspec
import yaml

from jobwarden.assess.record import Estimate, RuleAdvice, RuleOutcome
from jobwarden.assess.wording import estimate_text
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import GPU_UTILIZATION
from jobwarden.model.settings import Duration, Percent
from jobwarden.model.text import counted
from jobwarden.model.units import HOUR
from jobwarden.policy.describe import describe_test
from jobwarden.report.jobs import format_hours

MOST_REGRET = 0.05  # of a rule's cancellations
FEW = 20  # cancellations, among which that much regret can be missed
_NEED_CANCELLING = (
    *("cancel_after", "remind_before", "cancel_only_if_waiting", "cancel_hours"),
    *("hold_array_after", "action", "max_signal_wait"),
)


def _idle(name: str, hours: float, **more: Any) -> Rule:
    span = Duration(hours * HOUR)
    return Rule(name=name, metric=GPU_UTILIZATION.name, below=Percent(0.1), over=span, cancel_after=span, **more)


USUAL = _idle("idle-1h", 1)
STANDARD = [_idle("never-used", 1, only_if="never_used"), _idle("idle-30m", 0.5), USUAL, _idle("idle-2h", 2)]


def can_judge(rule: Rule) -> bool:
    """Only the GPUs' activity is read."""
    return rule.metric == GPU_UTILIZATION.name and not rule.unless_gpu_memory_above


def outcome_of(rule: Rule, warned: Estimate, cancelled: Estimate, freed: Estimate, regret: Estimate) -> RuleOutcome:
    then = f", and cancels {rule.cancel_after} later" if rule.cancel_after else ""
    return RuleOutcome(
        name=rule.name,
        description=f"Warns when {describe_test(rule)}{then}.",
        rule=msgspec.json.decode(msgspec.json.encode(rule, enc_hook=str)),
        warned=warned,
        cancelled=cancelled,
        gpu_hours_freed=freed,
        regret=regret,
    )


def advise(outcomes: list[RuleOutcome], *, own: bool) -> RuleAdvice:
    """Of the standard rules, the one that frees most with little regret. The site's `own` stay, or only warn."""
    unwise = [each for each in outcomes if each.regret.high > MOST_REGRET * each.cancelled.low]
    wise = [each for each in outcomes if each.cancelled.low and each not in unwise]
    if own:
        chosen = outcomes
    elif wise:
        chosen = [max(wise, key=lambda each: each.gpu_hours_freed.low)]
    else:
        chosen = [each for each in outcomes if each.name == USUAL.name]
    cancelling = [each for each in chosen if each in wise]
    reasons = [_why(each) for each in cancelling] + [_why_not(each) for each in unwise]
    if not any(each.cancelled.high for each in outcomes):
        reasons.append("No rule would have cancelled a job, so this history cannot tell whether cancelling is safe.")
    if cancelling:
        reasons.append("Run it with `mode: observe` first, then `warn`, before you enforce it.")
    else:
        reasons.append("Warn the owners, and cancel nothing for now.")
    rules = [each.rule if each in cancelling or (own and each not in unwise) else _warning(each) for each in chosen]
    text = yaml.safe_dump({"rules": rules}, sort_keys=False)
    return RuleAdvice(cancels=any("cancel_after" in rule for rule in rules), reasons=reasons, yaml=text)


def _warning(outcome: RuleOutcome) -> dict[str, Any]:
    return {key: value for key, value in outcome.rule.items() if key not in _NEED_CANCELLING}


def _why(outcome: RuleOutcome) -> str:
    freed, regret = estimate_text(outcome.gpu_hours_freed, format_hours), estimate_text(outcome.regret)
    text = f"The rule {outcome.name} would have freed {freed} GPU-hours by cancelling {_jobs(outcome.cancelled)}"
    text += f", of which {regret if outcome.regret.high else 'none'} later worked again."
    return text + (" That is too few jobs to be sure." if outcome.cancelled.low < FEW else "")


def _why_not(outcome: RuleOutcome) -> str:
    jobs = f"it would have cancelled {_jobs(outcome.cancelled)}"
    if outcome.regret.low < outcome.regret.high:
        maybe = f"up to {outcome.regret.high:,.0f} may have worked again"
        return f"Cancelling under {outcome.name} may be unwise: {jobs}, and {maybe}."
    return f"Cancelling under {outcome.name} is unwise: {jobs}, and {outcome.regret.high:,.0f} later worked again."


def _jobs(count: Estimate) -> str:
    return counted(int(count.low), "job") if count.low == count.high else f"{estimate_text(count)} jobs"
