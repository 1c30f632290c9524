"""Answers for clients of the first release, which refuse a kind, step or obstacle that they do not know."""

from msgspec.structs import replace

from jobwarden.model.units import format_time
from jobwarden.model.verdict import Verdict
from jobwarden.report.explain import Explanation, action_detail, action_title

MOST_NOTED = 10

_KINDS = {"warn", "cancel", "all_clear", "extension", "hold_array", "hold", "hold_end", "pause", "resume"}
_STEPS = {"warn", "cancel", "all_clear"}
_OBSTACLES = {"mode", "paused", "not_warned", "deadline", "stale", "woke_up", "unaccounted", "not_running"}
_OBSTACLES |= {"exempt", "extended", "protected", "limit", "hold", "no_demand", "hours", "retry"}


def as_first_released(explanation: Explanation) -> Explanation:
    """The newest actions of later kinds become notes, which such a client prints."""
    later = [action for action in explanation.actions if action.kind not in _KINDS][-MOST_NOTED:]
    notes = [": ".join(filter(None, (format_time(each.at), action_title(each), action_detail(each)))) for each in later]
    actions = [
        replace(action, verdict=action.verdict and _verdict(action.verdict))
        for action in explanation.actions
        if action.kind in _KINDS
    ]
    verdicts = list(map(_verdict, explanation.verdicts))
    return replace(explanation, actions=actions, verdicts=verdicts, notes=[*explanation.notes, *notes])


def _verdict(verdict: Verdict) -> Verdict:
    # Such a client adds an extension to the deadline, delay and all, and cannot say that a pause may end early.
    if verdict.deadline and verdict.delay and (verdict.extension_left or verdict.delay.paused):
        verdict = replace(verdict, deadline=verdict.deadline - verdict.delay.seconds, delay=None)
    step, obstacle = verdict.step, verdict.obstacle
    return replace(
        verdict, step=step if step in _STEPS else None, obstacle=obstacle if obstacle in _OBSTACLES else None
    )
