"""Joins what the scheduler allocated with what the agents measured, and diagnoses it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import asdict, replace

from jobwarden.diagnosis.diagnose import diagnose, fully_checked
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.story import story
from jobwarden.diagnosis.subject import Subject
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action
from jobwarden.model.job import Job, State
from jobwarden.model.progress import Progress
from jobwarden.model.readings import Mapping
from jobwarden.model.report import GpuReport, NodeReport, Report, share
from jobwarden.model.text import counted
from jobwarden.model.units import MIB, format_bytes, format_duration, format_percent
from jobwarden.model.usage import MOST_STEPS, Usage
from jobwarden.report.phases import with_phases
from jobwarden.report.rows import gpu_rows, node_row
from jobwarden.report.totals import allocations, cpu_count, cpu_seconds, totals

TOO_SHORT = "the job was too short to be sampled"
LEAST_CACHE_NOTED = 256 * MIB
FIRST_READING_WITHIN = 120.0  # a scrape and a cycle, at their usual pace


def build_report(
    job: Job,
    usage: Usage,
    *,
    cluster: str,
    scheduler: str,
    run: int,
    settings: DiagnosisSettings,
    progress: Progress | None = None,
    breaches: Sequence[Action] = (),
) -> Report:
    unread, steps = _why_unread(job, usage), _steps(job, usage)
    held = allocations(job, usage)
    nodes = [node_row(job, each, usage.nodes.get(each.node), steps, unread) for each in held]
    gpus = [row for each in held for row in gpu_rows(each, usage.nodes.get(each.node), steps, unread)]
    memory, limit = _sum(node.memory_bytes for node in nodes), _memory_limit(job, nodes)
    report = Report(
        **asdict(totals(job, usage)),
        cluster=cluster,
        scheduler=scheduler,
        jobid=job.jobid,
        run=run,
        user=job.user,
        state=job.state,
        exit_code=job.exit_code,
        exit_signal=job.exit_signal,
        oom_killed=job.oom_killed,
        name=job.name,
        account=job.account,
        partition=job.partition,
        array=job.array,
        interactive=job.interactive,
        started=job.started,
        ended=job.ended,
        elapsed=job.elapsed,
        time_limit=job.time_limit,
        cpus=cpu_count(job, usage),
        asked_cpus=job.asked_cpus,
        threads_per_core=job.threads_per_core,
        unasked_gpus=job.unasked_gpus,
        cpu_seconds=cpu_seconds(job, usage),
        memory_bytes=memory,
        memory_limit_bytes=limit,
        memory_utilization=share(memory, limit) if all(node.memory_bytes is not None for node in nodes) else None,
        gpu_memory_utilization=_gpu_memory_utilization(gpus),
        energy_kwh=_sum(gpu.energy_kwh for gpu in gpus),
        step=usage.step,
        nodes=nodes,
        gpus=gpus,
    )
    report = replace(report, unknown=dict(_reasons(job, report, unread)))
    report = with_phases(report, usage, settings, partial((progress or Progress()).clock_time, job))
    subject = Subject(report, settings)
    return replace(
        report,
        story=story(subject),
        notes=list(_notes(job, usage, report, settings, unread)),
        diagnosed=fully_checked(subject),
        findings=diagnose(subject, breaches),
    )


def report_on(record: RunRecord, cluster: str, scheduler: str, settings: DiagnosisSettings) -> Report:
    return build_report(
        record.job,
        record.usage,
        cluster=cluster,
        scheduler=scheduler,
        run=record.run,
        settings=settings,
        progress=record.progress,
        breaches=record.breaches,
    )


def _why_unread(job: Job, usage: Usage) -> str:
    if usage.nodes or job.elapsed >= max(2 * usage.step, FIRST_READING_WITHIN):
        return "no readings from the node's agent"
    return "the job has not been sampled yet" if job.live else TOO_SHORT


def _steps(job: Job, usage: Usage) -> int:
    """The length of every timeline: to the run's end if its readings stopped well before that."""
    everything = [measured for node in usage.nodes.values() for measured in (node, *node.gpus.values())]
    drawn = max((len(series.points()) for each in everything for series in (each.load, each.memory)), default=0)
    return drawn and max(drawn, min(math.floor(job.elapsed / usage.step) - 1, 10 * MOST_STEPS))


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _memory_limit(job: Job, nodes: list[NodeReport]) -> float | None:
    limits = [node.memory_limit_bytes for node in nodes]
    return job.memory_bytes or (_sum(limits) if all(limits) else None)


def _gpu_memory_utilization(gpus: list[GpuReport]) -> float | None:
    known = [gpu for gpu in gpus if gpu.memory_utilization is not None]
    return share(_sum(gpu.memory_bytes for gpu in known), _sum(gpu.memory_capacity_bytes for gpu in known))


def _reasons(job: Job, report: Report, unread: str) -> Iterator[tuple[str, str]]:
    node_reason = next((node.unknown for node in report.nodes if node.unknown), None if report.nodes else unread)
    if report.cpu_utilization is None:
        yield "cpu_utilization", node_reason or "the number of CPUs asked for is not known"
    if report.memory_utilization is None:
        unlimited = report.nodes and all(node.memory_bytes is not None for node in report.nodes)
        yield "memory_utilization", "no memory limit" if unlimited else node_reason or "it was not sampled"
    if report.gpus or job.unlisted_gpus:
        gpu_reason = next((gpu.unknown for gpu in report.gpus if gpu.unknown), None)
        unnamed = None if report.gpus else "the scheduler does not say which GPUs"
        if report.gpu_utilization is None:
            yield "gpu_utilization", unnamed or gpu_reason or unread
        if report.gpu_memory_utilization is None:
            named = any(gpu.gpu for gpu in report.gpus)
            yield (
                "gpu_memory_utilization",
                "the GPU gives no memory figure" if named else unnamed or gpu_reason or unread,
            )


def _notes(job: Job, usage: Usage, report: Report, settings: DiagnosisSettings, unread: str) -> Iterator[str]:
    if not usage.nodes:
        yield f"Nothing was measured: {unread}."
        return
    if job.elapsed < settings.min_runtime:
        yield f"Most findings need {format_duration(settings.min_runtime)} of run time."
    if missing := sum(node.unknown is not None for node in report.nodes):
        yield f"{missing} of {counted(len(report.nodes), 'node')} could not be read; that is not counted as idle."
    killed = job.oom_killed or job.state is State.OUT_OF_MEMORY or any(node.oom_kills for node in report.nodes)
    if killed and report.memory_utilization is not None and report.memory_utilization < 0.9:
        yield "The peak of memory is the highest reading, and can miss the spike at which memory ran out."
    known = [gpu for gpu in report.gpus if gpu.unknown is None]
    if known and len(known) < len(report.gpus):
        yield f"GPU use is that of the {len(known)} of {len(report.gpus)} GPUs that could be read."
    coverage = share(sum(gpu.observed_seconds for gpu in known), len(known) * job.elapsed)
    if coverage is not None and coverage < 0.8 and job.elapsed >= settings.min_runtime:
        yield f"The GPUs were observed for {format_percent(coverage)} of the run; the rest is not counted as idle."
    mark = sum(node.memory_with_cache_bytes or 0.0 for node in report.nodes)
    if report.memory_bytes is not None and mark > max(2 * report.memory_bytes, report.memory_bytes + LEAST_CACHE_NOTED):
        yield (
            f"The kernel's own memory peak is {format_bytes(mark)}. It also counts file cache, which is given back "
            "when memory runs short, and spikes between two readings."
        )
    if any(gpu.shared for gpu in report.gpus):
        yield "On a shared GPU, use and energy are the whole device's; memory is the job's own."
    if any(not gpu.proven for gpu in known):
        yield "The job may have worked on other GPUs than these, so they count towards no finding and no waste."
    if any(node.mapping is Mapping.STRAY for node in usage.nodes.values()):
        yield "A process of the job ran on a GPU that the job was not given."
