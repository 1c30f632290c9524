"""Whether the evaluator enforces, and how much of the cluster."""

from collections.abc import Iterator

from msgspec import Struct

from jobwarden.ledger.records import EvaluatorHealth, EvaluatorStatus
from jobwarden.model.coverage import ADVICE, Excluded, Exclusion
from jobwarden.model.rule import Mode
from jobwarden.model.text import counted
from jobwarden.model.units import format_percent, format_time
from jobwarden.report.explain import status_notes, wrap

_MODES = {
    "observe": "observe: nobody is warned and nothing is cancelled",
    "warn": "warn: owners are warned, and nothing is cancelled",
    "enforce": "enforce",
}
_HARMLESS_SOURCES = frozenset({"recorder", "accounting", "summaries", "sole_evaluator"})
_TWO_EVALUATORS = "Another evaluator also acts on this cluster, and ignores this one's pause and protections. Stop one."


class ClusterStatus(Struct, frozen=True, kw_only=True):
    cluster: str
    mode: Mode
    pause: str | None
    hold: str | None
    last_cycle: float | None
    failing: list[str]  # the sources that failed when last used
    allocated_gpus: int | None  # these are None until a cycle has ended
    enforceable_gpus: int | None
    enforceable_share: float | None
    excluded: list[Excluded]
    notes: list[str]


def build_status(status: EvaluatorStatus, health: EvaluatorHealth, now: float) -> ClusterStatus:
    coverage = health.coverage
    return ClusterStatus(
        cluster=status.cluster,
        mode=status.mode,
        pause=status.pause,
        hold=status.hold,
        last_cycle=status.at or None,
        failing=health.failing,
        allocated_gpus=coverage.allocated_gpus if coverage else None,
        enforceable_gpus=coverage.enforceable_gpus if coverage else None,
        enforceable_share=(
            coverage.enforceable_gpus / coverage.allocated_gpus if coverage and coverage.allocated_gpus else None
        ),
        excluded=coverage.excluded if coverage else [],
        notes=[*status_notes(status, now), *_health_notes(health)],
    )


def _health_notes(health: EvaluatorHealth) -> Iterator[str]:
    if "sole_evaluator" in health.failing:
        yield _TWO_EVALUATORS
    for rule, jobs in health.coverage.without_signal.items() if health.coverage else ():
        yield f"The rule {rule} cannot be enforced on {counted(jobs, 'job')}. {ADVICE[Exclusion.NO_SIGNAL]}"


def render_status(status: ClusterStatus) -> str:
    return "\n".join(_lines(status))


def status_facts(status: ClusterStatus) -> list[tuple[str, str]]:
    """Labelled lines, for the terminal and the page."""
    facts = [
        ("Cluster", status.cluster or "not known yet"),
        ("Mode", _MODES[status.mode]),
        ("Last cycle", format_time(status.last_cycle) if status.last_cycle else "none"),
        ("Failing", _failing(status.failing)),
        ("Enforceable", _share(status)),
    ]
    return [(label, text) for label, text in facts if text]


def _lines(status: ClusterStatus) -> Iterator[str]:
    for label, text in status_facts(status):
        yield from wrap(text, f"{label:<12} ")
    for note in status.notes:
        yield from ["", *wrap(note)]
    for each in status.excluded:
        yield ""
        yield from wrap(f"{each.reason}: {each.extent}")
        yield from wrap(each.advice, "  ")
        if each.examples:
            lead = "Such as" if each.jobs > len(each.examples) else "Jobs" if each.jobs > 1 else "Job"
            yield from wrap(f"{lead} {', '.join(each.examples)}, on {', '.join(each.nodes)}.", "  ")


def _failing(sources: list[str]) -> str:
    if not sources:
        return ""
    harmless = ", which does not stop enforcement" if _HARMLESS_SOURCES.issuperset(sources) else ""
    return f"{', '.join(sources)}{harmless}; the evaluator's log says why"


def _share(status: ClusterStatus) -> str:
    if status.allocated_gpus is None:
        return "unknown"
    if not status.allocated_gpus:
        return "no GPU is allocated"
    share = format_percent(status.enforceable_share)
    text = f"{status.enforceable_gpus:,} of {counted(status.allocated_gpus, 'allocated GPU')} ({share})"
    if status.mode != "enforce":
        return f"{text}, once the mode is enforce"
    return f"{text}, once the {'pause' if status.pause else 'hold'} ends" if status.pause or status.hold else text
