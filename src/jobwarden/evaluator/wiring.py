"""What a config file turns into. A reload replaces it whole."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action
from jobwarden.notify.base import Notice, Notifier
from jobwarden.report.build import report_on
from jobwarden.schedulers.base import Scheduler
from jobwarden.telemetry.base import Telemetry


class FollowUp(Protocol):
    """Work that follows a job's end and must not delay the next cycle."""

    def job_ended(self, record: RunRecord) -> None:
        """Inside the transaction that records the end."""

    def send_due(self, wall: float) -> None: ...


class Wiring(Struct, frozen=True, kw_only=True):
    config: EvaluatorConfig
    cluster: str
    scheduler: Scheduler
    telemetry: Telemetry
    notifier: Notifier
    link: Callable[[RunRecord], str | None] = lambda record: None
    follow_ups: tuple[FollowUp, ...] = ()

    def notice(self, record: RunRecord, action: Action) -> Notice:
        report = report_on(record, self.cluster, self.scheduler.kind, self.config.diagnosis)
        return Notice(record.job, action, next(iter(report.findings), None), self.link(record))
