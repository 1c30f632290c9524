"""The site's rules, as the config file spells them."""

import hashlib
import re
from datetime import date
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from jobwarden.model.job_ids import JobIds, parse_job_ids
from jobwarden.model.names import NameSet, validate_name
from jobwarden.model.rule_metrics import (
    CANCELLING,
    CANCELLING_ON_GPUS,
    GPU_POWER,
    GPU_UTILIZATION,
    PER_GPU,
    RULE_METRICS,
    RuleMetricName,
)
from jobwarden.model.settings import Duration, HostList, Percent, Section, Threshold, UserName, Watts
from jobwarden.model.weekly_hours import WeeklyHours

Mode = Literal["observe", "warn", "enforce"]
MODES: tuple[Mode, ...] = ("observe", "warn", "enforce")

Names = Annotated[frozenset[str], Meta(min_length=1)]
NAME_KEYS = ("users", "accounts", "partitions", "qos", "reservations", "nodes", "names", "gpu_models")
_USUAL_SIGNAL_WAIT = Duration(600)


class Selector(Section, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """Picks the jobs that fit every key given."""

    loose: ClassVar[bool] = False  # whether a job fits when there is doubt

    users: Annotated[frozenset[UserName], Meta(min_length=1)] = frozenset()
    accounts: Names = frozenset()
    partitions: Names = frozenset()
    qos: Names = frozenset()
    reservations: Names = frozenset()
    nodes: Annotated[tuple[HostList, ...], Meta(min_length=1)] = ()
    jobs: Names = frozenset()
    interactive: bool | None = None
    names: Names = frozenset()
    gpu_models: Names = frozenset()
    min_gpus: Annotated[int, Meta(ge=1)] | None = None
    max_gpus: Annotated[int, Meta(ge=0)] | None = None
    max_time_limit: Duration | None = None

    def __post_init__(self) -> None:
        for key in NAME_KEYS:
            for name in self.listed(key) if key != "nodes" else ():
                validate_name(key, name)
        if "ALL" in self.nodes:
            raise ValueError("nodes: 'ALL' is not a host; leave the key out to cover every node")
        if self.min_gpus and self.max_gpus is not None and self.min_gpus > self.max_gpus:
            raise ValueError("`min_gpus` is above `max_gpus`, which fits no job")
        if self.max_time_limit is not None and not self.max_time_limit:
            raise ValueError("`max_time_limit` must be above zero")
        _ = self.job_ids

    def listed(self, key: str) -> frozenset[str]:
        """The names under one of NAME_KEYS, with host lists spelled out."""
        if key == "nodes":
            return frozenset().union(*(hostlist.hosts for hostlist in self.nodes))
        return frozenset(getattr(self, key))

    @cached_property
    def name_sets(self) -> dict[str, NameSet]:
        """A NameSet for each of NAME_KEYS that is given."""
        return {key: NameSet(key, self.listed(key), loosely=self.loose) for key in NAME_KEYS if getattr(self, key)}

    @cached_property
    def job_ids(self) -> dict[int | None, list[JobIds]]:
        """The ids under `jobs`, parsed and grouped by job number."""
        found: dict[int | None, list[JobIds]] = {}
        for ids in map(parse_job_ids, self.jobs):
            found.setdefault(ids.job, []).append(ids)
        return found

    @property
    def fits_all(self) -> bool:
        given = self.name_sets or self.jobs or self.min_gpus or self.max_time_limit
        return not given and self.interactive is None and self.max_gpus is None


class Exemption(Selector, frozen=True, kw_only=True, omit_defaults=True):
    loose: ClassVar[bool] = True

    until: date | None = None  # its last day
    reason: str = ""


class Rule(Section, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    metric: RuleMetricName
    below: Threshold
    over: Duration
    gpus: Literal["all", "any", "mean"] = "all"
    grace: Duration = Duration(0)
    only_if: Literal["never_used"] | None = None
    unless_gpu_memory_above: Percent | None = None
    unless_default_memory: bool = False
    mode: Mode | None = None
    cancel_after: Duration | None = None
    remind_before: Duration | None = None
    cancel_only_if_waiting: bool = False
    cancel_hours: WeeklyHours | None = None
    action: Literal["cancel", "requeue_hold"] = "cancel"
    max_signal_wait: Duration = _USUAL_SIGNAL_WAIT
    hold_array_after: Annotated[int, Meta(ge=1)] | None = None
    max_extension: Duration | None = None
    match: Selector = Selector()
    exempt: tuple[Exemption, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w .-]{0,63}", self.name):
            raise ValueError("`name` accepts up to 64 letters, digits, spaces, dots and dashes")
        for key in ("below", "over", "cancel_after", "remind_before", "unless_gpu_memory_above"):
            if getattr(self, key) == 0:
                raise ValueError(f"`{key}` must be above zero")
        if self.in_watts and self.metric != GPU_POWER.name:
            raise ValueError("`below` in watts needs `metric: gpu_power`")
        if self.cancel_after and self.metric not in CANCELLING:
            raise ValueError(
                f"`cancel_after` needs `metric: {' or '.join(CANCELLING)}`; a {self.metric} rule can only warn"
            )
        for key in ("only_if", "unless_gpu_memory_above"):
            if getattr(self, key) and self.metric != GPU_UTILIZATION.name:
                raise ValueError(f"`{key}` needs `metric: gpu_utilization`")
        if self.cancel_only_if_waiting and self.metric not in CANCELLING_ON_GPUS:
            raise ValueError(f"`cancel_only_if_waiting` needs `metric: {' or '.join(CANCELLING_ON_GPUS)}`")
        if self.unless_default_memory and self.metric != "memory":
            raise ValueError("`unless_default_memory` needs `metric: memory`")
        for key in ("remind_before", "cancel_only_if_waiting", "cancel_hours", "hold_array_after"):
            if getattr(self, key) and not self.cancel_after:
                raise ValueError(f"`{key}` needs `cancel_after`")
        if self.remind_before and self.cancel_after and self.remind_before >= self.cancel_after:
            raise ValueError("`remind_before` must be shorter than `cancel_after`")
        if not self.cancel_after and (self.action != "cancel" or self.max_signal_wait != _USUAL_SIGNAL_WAIT):
            raise ValueError("`action` and `max_signal_wait` need `cancel_after`")
        if self.gpus != "all" and not self.on_gpus:
            raise ValueError(f"`gpus` has no meaning in a {self.metric} rule")

    @property
    def on_gpus(self) -> bool:
        return self.metric in PER_GPU

    @property
    def sampled(self) -> bool:
        """Its metric is one that a GPU may lack, and that can be low on a GPU that looks busy."""
        return RULE_METRICS[self.metric].kind == "sampled"

    @property
    def in_watts(self) -> bool:
        return isinstance(self.below, Watts)

    def scale(self, power_limit: float | None) -> float:
        """What turns a share into the unit of `below`."""
        return power_limit if power_limit and self.in_watts else 1.0

    def as_json(self) -> dict[str, Any]:
        """The rule for the audit trail, with durations in seconds and shares from 0 to 1. Watts add a `unit`."""
        encoded = msgspec.json.encode(self, enc_hook=lambda v: float(v) if isinstance(v, float) else "".join(v))
        return msgspec.json.decode(encoded, type=dict[str, Any]) | ({"unit": "W"} if self.in_watts else {})

    def terms(self, mode: Mode) -> str:
        """A hash of the mode and of the keys that a warning states, which leaves out `match` and `exempt`."""
        told = {key: value for key, value in self.as_json().items() if key not in ("match", "exempt", "mode")}
        return hashlib.sha256(msgspec.json.encode([mode, told], order="sorted")).hexdigest()[:16]


def threshold_text(rule: dict[str, Any]) -> str:
    """The `below` of a rule that `as_json` wrote, for owners."""
    if rule.get("unit") == "W":
        return str(Watts(rule["below"]))
    return str(Percent(rule["below"])) + (" of the power limit" if rule.get("metric") == GPU_POWER.name else "")
