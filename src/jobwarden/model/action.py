"""The audit trail."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from jobwarden.model.verdict import Verdict


class Kind(StrEnum):
    WARN = "warn"
    CANCEL = "cancel"
    ALL_CLEAR = "all_clear"
    EXTENSION = "extension"
    HOLD_ARRAY = "hold_array"
    HOLD = "hold"
    HOLD_END = "hold_end"
    PAUSE = "pause"
    RESUME = "resume"
    PROTECT = "protect"
    LIFT = "lift"  # of a protection
    SIGNAL = "signal"
    REQUEUE_HOLD = "requeue_hold"


ENDINGS = (Kind.CANCEL, Kind.REQUEUE_HOLD)  # the ways in which jobwarden ends a run


class Outcome(StrEnum):
    INTENDED = "intended"  # written before acting
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"  # the evaluator stopped between intent and outcome
    REHEARSED = "rehearsed"  # the rule only observes


class Action(Struct, kw_only=True):
    id: int = 0  # given by the ledger
    at: float
    kind: Kind
    outcome: Outcome
    detail: str = ""
    run_id: int | None = None
    jobid: str | None = None
    user: str | None = None
    verdict: Verdict | None = None  # the evidence
    rule: dict[str, Any] | None = None  # as it stood
    rule_text: str = ""
    request: Literal["accepted", "refused"] | None = None  # of an ending: what the scheduler answered
    actor: str = "jobwarden"  # or the person who gave the command

    @property
    def is_reminder(self) -> bool:
        return self.kind is Kind.WARN and self.verdict is not None and self.verdict.warned
