"""Makes sure that a job which is warned or cancelled is told why."""

from msgspec.structs import replace

from jobwarden.diagnosis.subject import FindingText, Subject, use
from jobwarden.diagnosis.wording import named_gpus, where_it_waits
from jobwarden.model.action import Action, Kind
from jobwarden.model.finding import Finding
from jobwarden.model.report import GpuReport
from jobwarden.model.rule_metrics import GPU_UTILIZATION, RULE_METRICS
from jobwarden.model.text import printable
from jobwarden.model.units import format_minute, format_percent

RULE_BROKEN = "rule-broken"


def explain_breach(subject: Subject, action: Action, found: list[tuple[Finding, FindingText]]) -> Finding:
    """The first finding that is about the rule's metric and about every accused GPU; or else the rule's evidence."""
    rule, verdict, accused = action.rule or {}, action.verdict, _accused(action)
    metric = RULE_METRICS.get(rule.get("metric", ""), GPU_UTILIZATION)
    done = {Kind.CANCEL: "cancelled", Kind.REQUEUE_HOLD: "stopped"}.get(action.kind, "warned")
    which = f" The rule was broken on {named_gpus(subject.report, accused, opening=False)}." if accused else ""
    uuids, slow = (
        {gpu.gpu for gpu in accused},
        [gpu for gpu in subject.work.own_gpus if use(gpu) < rule.get("below", 0)],
    )
    for finding, text in found:
        if finding.id not in metric.explained_by:
            continue
        if finding.id == "stalled" and metric is not GPU_UTILIZATION and not subject.stall:
            continue  # one GPU that stopped does not explain what the rest of the job does
        if uuids <= {gpu.gpu for gpu in text.gpus}:
            return finding
        # A finding that names no GPU speaks of those that work, while they work.
        if not text.gpus and (metric is not GPU_UTILIZATION or uuids <= {gpu.gpu for gpu in slow}):
            return replace(finding, evidence=finding.evidence + which)
    return Finding(
        RULE_BROKEN,
        "The job used less than the site's rule asks",
        f"{metric.label} was {verdict.use_text if verdict else format_percent(None)} when the job was {done}, on "
        f"{format_minute(action.at)}.{which} The rule applies when {printable(action.rule_text)}.",
        f"{metric.advice} {where_it_waits(subject) if metric.kind != 'level' else ''}".strip(),
    )


def _accused(action: Action) -> list[GpuReport]:
    """From the action's own evidence, since the run's usage may be older."""
    verdict = action.verdict
    measured = [each for each in verdict.evidence if each.gpu in verdict.accused] if verdict else []
    return [GpuReport(node=each.node, gpu=each.gpu, index=each.index or "?") for each in measured]
