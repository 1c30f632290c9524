"""What templates are given. Site templates use these names, so none may go. All text is one printable line."""

import math
import shlex
from datetime import tzinfo

from msgspec import Struct

from jobwarden.model.action import Kind
from jobwarden.model.finding import Finding
from jobwarden.model.job import Job
from jobwarden.model.rule import threshold_text
from jobwarden.model.rule_metrics import GPU_UTILIZATION, PER_GPU, RULE_METRICS
from jobwarden.model.schedulers import SchedulerFacts
from jobwarden.model.suspicions import Hang
from jobwarden.model.text import printable
from jobwarden.model.units import HOUR, format_duration, format_percent, format_time
from jobwarden.model.verdict import Status, Verdict
from jobwarden.notify.base import DeliveryError, Notice
from jobwarden.report.explain import owner_notes

SUGGESTED_EXTENSION = 8 * HOUR  # a night's sleep


class GpuView(Struct, frozen=True):
    name: str  # gpu01 GPU 0
    uuid: str
    use: str


class JobView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    account: str = ""
    partition: str = ""
    rule: str
    rule_text: str
    measure: str
    threshold: str = ""
    resource: str = "GPUs"  # or CPUs: what a rule that cancels found idle
    idle: bool = True  # False where the rule is on power or SM activity, so that the GPUs may look busy
    use: str
    gpus: list[GpuView]
    deadline: str  # empty, like the rest, where there is none
    extend: str
    extension_left: str
    explain: str
    why: str = ""
    array: str
    release: str
    finding: Finding | None
    link: str
    notes: list[str] = []  # of a warning: how the job would be ended, a token that cannot be read, and the like
    protected: str = ""  # of an all-clear: the admin's protection that ended the warning
    reminder: bool = False  # of a warning: it repeats an earlier one
    standing: list[str] = []  # of an all-clear: the rules whose warnings go on; none of them has a deadline

    @property
    def fault(self) -> str:
        """What a rule that cancels found, for a subject."""
        return f"idle {self.resource}" if self.idle else f"low {self.measure}"


class Hours(Struct, frozen=True, kw_only=True):
    """Of one run, one user or the cluster, within a week. None is unknown."""

    user: str = ""
    jobs: int = 0
    gpu_hours: float | None = None
    used_gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    cpu_hours: float | None = None
    wasted_cpu_hours: float | None = None


class RunView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    account: str = ""
    partition: str = ""
    state: str
    elapsed: str
    gpu_use: str  # empty for a job without GPUs
    cpu_use: str
    link: str
    hours: Hours = Hours()
    report: str = ""  # the figures as `jobwarden report` prints them, on many lines
    findings: list[Finding] = []


class HangView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    account: str = ""
    partition: str = ""
    since: float
    lasted: str
    evidence: str
    why: str
    link: str


class Recurring(Struct, frozen=True):
    finding: Finding  # as worded for the worst job that has it
    jobid: str
    jobs: int


class Digest(Struct, frozen=True, kw_only=True):
    since: float
    until: float
    hours: Hours
    headline: str  # GPU or CPU: the waste that is furthest over its threshold
    worst: list[RunView]
    examined: int  # how many of the worst jobs were diagnosed
    findings: list[Recurring]


class Exempted(Struct, frozen=True):
    user: str
    rule: str
    reason: str
    jobs: int


class Summary(Struct, frozen=True, kw_only=True):
    since: float
    until: float
    hours: Hours
    warned: int
    cancelled: int
    freed_gpu_hours: float | None  # what the cancelled jobs had left of their time limits
    unlimited: int  # cancelled jobs that the figure above leaves out
    wasters: list[Hours]
    extensions: list[tuple[str, int]]  # by user
    exemptions: list[Exempted]


def job_view(notice: Notice, zone: tzinfo | None, scheduler: SchedulerFacts) -> JobView:
    job, action = notice.job, notice.action
    warning = action.kind is Kind.WARN
    rule = action.rule or {}
    metric = RULE_METRICS[rule.get("metric", GPU_UTILIZATION.name)]
    if warning and not _names_its_gpus(action.verdict, on_gpus=metric.name in PER_GPU):
        raise DeliveryError(f"the warning for job {printable(job.jobid)} cannot name its GPUs")
    verdict = action.verdict
    deadline = verdict.deadline if verdict and action.kind in (Kind.WARN, Kind.SIGNAL) else None
    left = (verdict.extension_left or 0) if verdict and warning else 0
    jobid, array = printable(job.jobid), printable(job.array or "")
    held = jobid if action.kind is Kind.REQUEUE_HOLD else array
    suggested = format_duration(min(left, SUGGESTED_EXTENSION))
    return JobView(
        id=jobid,
        name=printable(job.name, 80),
        account=printable(job.account, 80),
        partition=printable(job.partition, 80),
        rule=verdict.rule if verdict else "",
        rule_text=action.rule_text,
        measure=metric.label,
        threshold=threshold_text(rule) if "below" in rule else "",
        resource="GPUs" if metric.name in PER_GPU else "CPUs",
        idle=metric.kind != "sampled",
        use=verdict.use_text if verdict else format_percent(None),
        gpus=_gpus(verdict) if verdict else [],
        deadline="" if deadline is None else format_time(math.floor(deadline), zone),
        extend=f"jobwarden extend {shlex.quote(jobid)} {suggested}" if left > 0 else "",
        extension_left=format_duration(left) if left > 0 else "",
        explain=f"jobwarden explain {shlex.quote(jobid)}",
        why=f"jobwarden why {shlex.quote(jobid)}" if warning else "",
        array=array,
        release=f"{scheduler.release} {shlex.quote(held)}" if held else "",
        finding=finding_view(notice.finding) if notice.finding else None,
        link=notice.link or "",
        notes=[*notice.notes, *owner_notes(job)] if warning else [],
        protected=printable(verdict.reason, 1000) if verdict and verdict.status is Status.EXEMPT else "",
        reminder=action.is_reminder,
        standing=notice.standing,
    )


def hang_view(job: Job, hang: Hang, link: str | None) -> HangView:
    return HangView(
        id=printable(job.jobid),
        name=printable(job.name, 80),
        account=printable(job.account, 80),
        partition=printable(job.partition, 80),
        since=math.ceil(hang.since),
        lasted=format_duration(hang.seconds),
        evidence=printable(hang.evidence, 2000),
        why=f"jobwarden why {shlex.quote(printable(job.jobid))}",
        link=link or "",
    )


def finding_view(finding: Finding) -> Finding:
    return Finding(finding.id, *(printable(text, 2000) for text in (finding.title, finding.evidence, finding.advice)))


def _names_its_gpus(verdict: Verdict | None, *, on_gpus: bool) -> bool:
    if verdict is None or (on_gpus and verdict.deadline is not None and not verdict.accused):
        return False
    return set(verdict.accused) <= {measured.gpu for measured in verdict.evidence}


def _gpus(verdict: Verdict) -> list[GpuView]:
    return [
        GpuView(printable(f"{m.node} GPU {m.index}"), printable(m.gpu), m.use_text)
        for m in verdict.evidence
        if m.gpu and m.gpu in verdict.accused
    ]
