"""Everything besides the job that a decision depends on."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobwarden.model.metrics import Signal
from jobwarden.model.rule import MODES, Mode, Rule
from jobwarden.model.rule_metrics import (
    BESIDE_CPU,
    BESIDE_SM,
    GPU_MEMORY,
    GPU_POWER,
    GPU_SM_ACTIVITY,
    GPU_UTILIZATION,
    RULE_METRICS,
)
from jobwarden.policy.protections import Protection
from jobwarden.policy.state import ClusterPolicyState, RecentActions, RunPolicyState

# `status` and the outage hold use these, whatever the rules are.
_ALWAYS_READ = frozenset({Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_VACANT, Signal.NODE_UNOWNED_WORK})


class Policy:
    def __init__(
        self, rules: Sequence[Rule], mode: Mode, interval: float, cancels_per_hour: int, trusted_hardware: Sequence[str]
    ) -> None:
        self.trusted_hardware = trusted_hardware
        self.rules = {rule.name: rule for rule in rules}
        self.mode = mode
        self.interval = interval
        self.cancels_per_hour = cancels_per_hour
        self.modes: dict[str, Mode] = {rule.name: min(mode, rule.mode or mode, key=MODES.index) for rule in rules}
        self.terms = {rule.name: rule.terms(self.modes[rule.name]) for rule in rules}
        by_window = sorted(rules, key=lambda rule: rule.over)
        self.windows: dict[str, float] = {name: rule.over for rule in by_window for name in _tracked(rule)}
        metrics = [RULE_METRICS[name] for name in self.windows if name in RULE_METRICS]
        self.signals: frozenset[Signal] = _ALWAYS_READ.union(
            (signal for signal in BESIDE_CPU if signal in self.windows),
            BESIDE_SM if GPU_SM_ACTIVITY in metrics else (),
            *(each.signals for each in metrics),
        )
        self.has_never_used = any(rule.only_if for rule in rules)
        self.follows_each_gpu = any(rule.only_if and rule.gpus == "any" for rule in rules)
        # The rules that cancel, or will once the file's mode is enforce.
        held_back = ("warn",) if mode == "observe" else ("warn", "observe")
        self.cancelling_rules = {rule.name for rule in rules if rule.cancel_after and rule.mode not in held_back}

    def rehearses(self, rule: Rule) -> bool:
        """In observe mode a rule plays out in the ledger as if it were enforced."""
        return self.modes[rule.name] == "observe"

    def cancels(self, rule: Rule) -> bool:
        return rule.cancel_after is not None and "warn" not in (self.modes[rule.name], rule.mode)

    def distrusts(self, state: RunPolicyState) -> bool:
        """Whether the run can only be warned, because of its hardware."""
        return state.on_amd and "amd" not in self.trusted_hardware


def _tracked(rule: Rule) -> tuple[str, ...]:
    if rule.metric == GPU_SM_ACTIVITY.name:
        return rule.metric, GPU_POWER.name, GPU_UTILIZATION.name
    if rule.unless_gpu_memory_above:
        return rule.metric, GPU_MEMORY.name
    return (rule.metric, *BESIDE_CPU) if rule.cancel_after and not rule.on_gpus else (rule.metric,)


class CycleContext(Struct, frozen=True, kw_only=True):
    policy: Policy
    cluster: ClusterPolicyState
    now: float  # a tick of the monotonic clock
    wall: float
    local: datetime
    paused: bool = False
    paused_until: float | None = None  # Unix seconds, where the admin has set an end
    waiting: frozenset[str] = frozenset()  # partitions where jobs wait for GPUs
    protections: tuple[Protection, ...] = ()  # those in force

    def pace(self, rule: Rule) -> RecentActions:
        return self.cluster.rehearsal_pace if self.policy.rehearses(rule) else self.cluster.pace
