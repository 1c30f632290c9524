"""The evaluator's file."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from jobwarden.config.notify import DigestsConfig, EmailConfig, WebhookConfig
from jobwarden.config.prices import Prices
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.config.telemetry import TelemetryConfig
from jobwarden.config.web import WebConfig, is_loopback
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.rule import Mode, Rule
from jobwarden.model.settings import Address, Duration, Section
from jobwarden.model.units import DAY, HOUR
from jobwarden.policy.context import Policy


class Limits(Section, frozen=True, kw_only=True):
    cancels_per_hour: Annotated[int, Meta(ge=0)] = 20


class Retention(Section, frozen=True, kw_only=True):
    jobs: Duration = Duration(400 * DAY)  # summaries, timelines and actions
    readings: Duration = Duration(3 * DAY)  # each cycle's, which `replay` reads

    def __post_init__(self) -> None:
        if not self.jobs >= self.readings > 0:
            raise ValueError("`readings` must be above zero, and no longer than `jobs`")


class JobstatsConfig(Section, frozen=True, kw_only=True):
    admin_comment: bool = False


class EvaluatorConfig(Section, frozen=True, kw_only=True):
    mode: Mode = "observe"
    interval: Duration = Duration(60)
    listen: Address = Address("127.0.0.1:9822")
    state_dir: str = "/var/lib/jobwarden"
    visibility: Literal["owner", "everyone"] | None = None
    web: WebConfig = field(default_factory=WebConfig)
    scheduler: SchedulerConfig = field(default_factory=SchedulerConfig)
    telemetry: TelemetryConfig = field(default_factory=TelemetryConfig)
    email: EmailConfig | None = None
    webhook: WebhookConfig | None = None
    digests: DigestsConfig | None = None
    prices: Prices | None = None
    notify_jobs: bool = True
    limits: Limits = field(default_factory=Limits)
    retention: Retention = field(default_factory=Retention)
    diagnosis: DiagnosisSettings = field(default_factory=DiagnosisSettings)
    jobstats: JobstatsConfig = field(default_factory=JobstatsConfig)
    trusted_hardware: tuple[Literal["mig", "amd"], ...] = ()
    rules: Annotated[tuple[Rule, ...], Meta(max_length=100)] = ()

    def __post_init__(self) -> None:
        if not 0.1 <= self.interval <= HOUR:
            raise ValueError("interval: accepts 0.1s to 1h")
        if not self.state_dir:
            raise ValueError("state_dir: accepts the path of a directory")
        if self.visibility is None and not is_loopback(self.listen):
            raise ValueError(
                f"visibility: other hosts can reach {self.listen}, so choose who sees a job: owner or everyone"
            )
        if self.digests and not self.email:
            raise ValueError("digests: needs an `email` section")
        if self.digests and self.digests.admin_summary and self.email and not self.email.admins:
            raise ValueError("digests: `admin_summary` needs `email.admins`")
        names = [rule.name for rule in self.rules]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"rules: two have the name {twice}")

    @property
    def state_path(self) -> Path:
        return Path(self.state_dir)

    def policy(self) -> Policy:
        return Policy(self.rules, self.mode, self.interval, self.limits.cancels_per_hour, self.trusted_hardware)
