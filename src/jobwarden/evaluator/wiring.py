"""What a config file turns into. A reload replaces it whole."""

import logging
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import ENDINGS, Action, Kind
from jobwarden.model.job import Job, State
from jobwarden.model.schedulers import SCHEDULERS
from jobwarden.notify.base import Notice, Notifier
from jobwarden.policy.overlap import other_deadlines
from jobwarden.report.build import report_on
from jobwarden.report.ending import ON_AMD, ending_notes, other_warning_note
from jobwarden.schedulers.base import Scheduler
from jobwarden.telemetry.base import Telemetry, UsageSources

log = logging.getLogger(__name__)


class Wiring(Struct, frozen=True, kw_only=True):
    config: EvaluatorConfig
    cluster: str
    scheduler: Scheduler
    telemetry: Telemetry
    notifier: Notifier
    link: Callable[[RunRecord], str | None] = lambda record: None
    usage: UsageSources = UsageSources()

    def notice(self, job: Job, action: Action, record: RunRecord | None) -> Notice:
        """The finding and the link come from `record`."""
        if record is None:
            return Notice(job, action)
        if action.kind in (Kind.WARN, *ENDINGS):  # a warning is not in the record until it is sent
            record = replace(record, breaches=[action])
        if action.kind in ENDINGS:  # the next cycle records the end
            state = State.CANCELLED if action.kind is Kind.CANCEL else State.REQUEUED
            record = replace(record, job=replace(record.job, state=state))
        try:
            findings = report_on(record, self.cluster, self.scheduler.kind, self.config.diagnosis).findings
        except Exception:  # a fault in the advice must not stop enforcement
            log.exception("cannot diagnose job %s", job.jobid)
            findings = []
        notes = self._ending_notes(job, action, record)
        standing = [verdict.rule for verdict in record.warnings] if action.kind is Kind.ALL_CLEAR else []
        return Notice(job, action, next(iter(findings), None), self.link(record), notes, standing)

    def _ending_notes(self, job: Job, action: Action, record: RunRecord) -> list[str]:
        if action.kind is not Kind.WARN or action.verdict is None:
            return []
        if action.verdict.deadline is None:
            return [ON_AMD] if self.config.policy().distrusts(record.policy_state) else []
        rules, came_back = {rule.name: rule for rule in self.config.rules}, record.policy_state.came_back
        rule = rules[action.verdict.rule]
        return ending_notes(rule, job, SCHEDULERS[self.scheduler.kind], came_back=came_back) + [
            other_warning_note(rule, rules[other.rule], job, came_back=came_back)
            for other in other_deadlines(action.verdict, record.verdicts)
        ]
