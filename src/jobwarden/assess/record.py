"""The result of `assess`, which is also its JSON."""

from typing import Any, Literal

from msgspec import Struct

from jobwarden.config.telemetry import Exporter
from jobwarden.evaluator.replay.player import Fate


class GpuHours(Struct, kw_only=True):
    name: str  # of the user, account, partition, day or job; empty if it is not known
    jobs: int  # runs
    gpu_hours: float
    used_gpu_hours: float | None  # None if no time was measured
    idle_gpu_hours: float | None
    unmeasured_gpu_hours: float


class JobHours(GpuHours, kw_only=True):
    user: str
    account: str
    partition: str
    gpus: int
    start: float  # within the period
    end: float


class Estimate(Struct, frozen=True):
    """The two are equal where the history has a timeline."""

    low: float
    high: float


class RuleOutcome(Struct, kw_only=True):
    name: str
    description: str
    rule: dict[str, Any]  # as the evaluator's file spells it
    warned: Estimate
    cancelled: Estimate
    gpu_hours_freed: Estimate
    regret: Estimate  # jobs that would have been cancelled, and went on to work
    jobs: list[Fate] = []  # those that it warns; none from summaries


class RuleAdvice(Struct, kw_only=True):
    cancels: bool
    reasons: list[str]
    yaml: str


class Assessment(Struct, kw_only=True):
    source: Exporter | Literal["sacct"]
    cluster: str | None
    since: float
    until: float
    resolution: float | None  # seconds between two judgements of a job; None from summaries
    estimated: bool
    sacct: bool  # whether it gave the owners and the bounds of runs
    total: GpuHours
    measured_jobs: int  # runs with any measured time
    coverage: float  # the share of the GPU-hours that was measured
    unknown_jobs: dict[str, int]  # by cause: the runs whose use is unknown for some or all of their time
    days: list[GpuHours]
    users: list[GpuHours]  # most idle first, like the next three
    accounts: list[GpuHours]
    partitions: list[GpuHours]
    worst_jobs: list[JobHours]
    policies: list[RuleOutcome]
    suggestion: RuleAdvice
    notes: list[str]
