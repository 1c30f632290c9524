"""What reports, digests and the admins' summary say. Only reads the ledger, so a preview can use it too."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.ledger.digests import acted_on, exempt_verdicts
from jobwarden.ledger.period_usage import usage_in
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Kind
from jobwarden.model.period import Period
from jobwarden.model.period_usage import UsageRow, add_up
from jobwarden.model.report import Report
from jobwarden.model.text import printable
from jobwarden.model.units import DAY, format_duration, format_percent
from jobwarden.notify.views import Digest, Exempted, Hours, Recurring, RunView, Summary, finding_view
from jobwarden.report.build import report_on
from jobwarden.report.text import plain_report
from jobwarden.report.totals import totals

WEEK = 7 * DAY
REPORTS_IN_FULL, REPORTS_LISTED = 3, 50
JOBS_EXAMINED, JOBS_LISTED, FINDINGS_LISTED = 50, 5, 4
WASTERS_LISTED = 10


class Contents:
    def __init__(
        self,
        config: EvaluatorConfig,
        cluster: str,
        scheduler_kind: str,
        ledger: Reader,
        link: Callable[[RunRecord], str | None],
    ) -> None:
        self._config, self._cluster, self._scheduler = config, cluster, scheduler_kind
        self._ledger, self._link = ledger, link

    def reports(self, run_ids: Sequence[int]) -> list[RunView]:
        records = self._records(run_ids[:REPORTS_LISTED])
        in_full = [self._view_with_report(run) for run in records[:REPORTS_IN_FULL]]
        return in_full + [self._view(run) for run in records[REPORTS_IN_FULL:]]

    def owners_due(self, until: float) -> list[str]:
        """Those whose waste in the week passes a threshold, worst first."""
        users = sorted(usage_in(self._ledger, _week(until), "user"), key=self._badness, reverse=True)
        return [sums.group for sums in users if self._badness(sums)[0] >= 1]

    def digest(self, user: str, until: float) -> Digest | None:
        week = _week(until)
        if not (runs := {int(row.group): row for row in usage_in(self._ledger, week, "run", user=user)}):
            return None
        worst = self._records(heapq.nlargest(JOBS_EXAMINED, runs, key=lambda run_id: self._badness(runs[run_id])))
        hours = _hours(add_up(list(runs.values())), user)
        gpu, cpu = self._excess(hours)
        return Digest(
            since=week.since,
            until=until,
            hours=hours,
            headline="GPU" if hours.wasted_gpu_hours and gpu >= cpu else "CPU",
            worst=[replace(self._view(run), hours=_hours(runs[run.id], user)) for run in worst[:JOBS_LISTED]],
            examined=len(worst),
            findings=_recurring(map(self._report, worst)),
        )

    def summary(self, until: float) -> Summary:
        ledger, week = self._ledger, _week(until)
        users = usage_in(ledger, week, "user")
        total = add_up(users)
        extensions = Counter(printable(job.user) for _, job in acted_on(ledger, week, Kind.EXTENSION))
        exempt = Counter((printable(user), v.rule, printable(v.reason)) for user, v in exempt_verdicts(ledger, week))
        wasters = heapq.nlargest(WASTERS_LISTED, (sums for sums in users if any(_waste(sums))), key=_waste)
        return Summary(
            since=week.since,
            until=until,
            hours=_hours(total),
            warned=len(dict(acted_on(ledger, week, Kind.WARN))),
            cancelled=total.cancelled,
            freed_gpu_hours=total.freed_gpu_hours,
            unlimited=total.cancelled_without_limit,
            wasters=[_hours(sums, sums.group) for sums in wasters],
            extensions=extensions.most_common(),
            exemptions=[Exempted(*key, jobs) for key, jobs in exempt.most_common()],
        )

    def _excess(self, sums: UsageRow | Hours) -> list[float]:
        """GPU and CPU waste as multiples of their thresholds, which makes them comparable."""
        digests = self._config.digests
        limits = (digests.wasted_gpu_hours, digests.wasted_cpu_hours) if digests else (None, None)
        return [hours / limit if limit else 0 for hours, limit in zip(_waste(sums), limits, strict=True)]

    def _badness(self, sums: UsageRow) -> tuple[float, ...]:
        return max(self._excess(sums)), *_waste(sums)

    def _records(self, run_ids: Iterable[int]) -> list[RunRecord]:
        return [record for run_id in run_ids if (record := self._ledger.run(run_id))]

    def _report(self, record: RunRecord) -> Report:
        return report_on(record, self._cluster, self._scheduler, self._config.diagnosis)

    def _view_with_report(self, record: RunRecord) -> RunView:
        """The findings stand apart from the 80-column figures, so that they wrap on a phone."""
        report = self._report(record)
        figures = plain_report(replace(report, findings=[], diagnosed=False) if report.findings else report)
        return replace(self._view(record), report=figures, findings=list(map(finding_view, report.findings)))

    def _view(self, record: RunRecord) -> RunView:
        job, sums = record.job, totals(record.job, record.usage)
        return RunView(
            id=printable(job.jobid),
            name=printable(job.name, 80),
            account=printable(job.account, 80),
            partition=printable(job.partition, 80),
            state=job.state,
            elapsed=format_duration(job.elapsed),
            gpu_use="" if sums.gpu_hours == 0 else format_percent(sums.gpu_utilization),
            cpu_use=format_percent(sums.cpu_utilization),
            link=self._link(record) or "",
        )


def _week(until: float) -> Period:
    return Period(until - WEEK, until)


def _waste(sums: UsageRow | Hours) -> tuple[float, float]:
    return sums.wasted_gpu_hours or 0, sums.wasted_cpu_hours or 0


def _hours(row: UsageRow, user: str = "") -> Hours:
    return Hours(user=printable(user), **{name: getattr(row, name) for name in Hours.__struct_fields__[1:]})


def _recurring(reports: Iterable[Report]) -> list[Recurring]:
    found: dict[str, Recurring] = {}
    for report in reports:
        for finding in report.findings:
            seen = found.get(finding.id) or Recurring(finding_view(finding), printable(report.jobid), 0)
            found[finding.id] = replace(seen, jobs=seen.jobs + 1)
    return heapq.nlargest(FINDINGS_LISTED, found.values(), key=lambda recurring: recurring.jobs)
