"""Directives for a job's next run, as a block to paste into its script."""

import math
import textwrap
from collections.abc import Sequence

from msgspec import Struct

from jobwarden.diagnosis import sizing
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.subject import Subject
from jobwarden.diagnosis.wording import whole_nodes
from jobwarden.model.gpu_names import is_slice
from jobwarden.model.job import Job
from jobwarden.model.report import Report
from jobwarden.model.text import counted, printable
from jobwarden.model.units import GIB, MIB, MINUTE
from jobwarden.report.glyphs import WIDTH

MOST_SIZED = 5000  # runs; their reports are all in memory at once
_LABELS = {"nodes": "Nodes", "cpus": "CPUs", "gpus": "GPUs", "memory": "Memory", "time": "Time"}


class Request(Struct, frozen=True):
    resource: str  # nodes, cpus, gpus, memory or time
    reason: str
    amount: float | None = None  # CPUs, GPUs and bytes are for each node, and time is seconds
    directive: str | None = None  # None where there is no line to paste


class Suggestion(Struct, frozen=True, kw_only=True):
    cluster: str
    scheduler: str
    jobid: str
    user: str
    name: str
    runs: int  # that it rests on, with the job's own
    directives: list[str]  # those of `requests`
    requests: list[Request]
    notes: list[str]


def build_suggestion(job: Job, reports: Sequence[Report], settings: DiagnosisSettings) -> Suggestion:
    """`reports` are oldest first, and the last is of `job`."""
    runs = [Subject(report, settings) for report in reports]
    newest, widest = reports[-1], max(reversed(reports), key=lambda report: len(report.nodes))
    nodes = max(len(widest.nodes), 1)
    found = (_nodes(runs[-1], widest), _cpus(job, runs, nodes), _gpus(runs), _memory(job, runs), _time(runs))
    requests = [request for request in found if request]
    notes = [whole_nodes(runs[-1])] if newest.unasked_gpus else []
    if (job.tasks or 0) > len(job.nodes) > 1:
        notes.append("Memory is for each node, so have the script fix the number of tasks on each.")
    if len(reports) >= MOST_SIZED:
        notes.append(f"Only the newest {MOST_SIZED:,} runs were looked at.")
    if newest.findings:
        notes.append(f"{newest.findings[0].title}: see `jobwarden report {newest.jobid}`.")
    return Suggestion(
        cluster=newest.cluster,
        scheduler=newest.scheduler,
        jobid=newest.jobid,
        user=newest.user,
        name=newest.name,
        runs=len(reports),
        directives=[request.directive for request in requests if request.directive],
        requests=requests,
        notes=notes,
    )


def _line(template: str, **values: object) -> str:
    """The first directive in a template."""
    return template.split("`")[1].format(**values)


def _cpus_are_a_total(run: Subject) -> bool:
    """True if the directive for CPUs settles the number of nodes too. Otherwise it is for each task."""
    return _line(run.directives.cpus, each=1, total=1) != _line(run.directives.cpus, each=1, total=2)


def _nodes(run: Subject, widest: Report) -> Request | None:
    if (count := len(widest.nodes)) < 2:
        return None
    line = None if _cpus_are_a_total(run) else _line(run.directives.nodes, total=count)
    return Request("nodes", f"job {widest.jobid} held {count:,}; the figures below are for each", count, line)


def _cpus(job: Job, runs: list[Subject], nodes: int) -> Request:
    run, need = runs[-1], sizing.largest_need(runs, sizing.cpus)
    held = {node.cpus for node in run.report.nodes}
    if math.isinf(need.amount):
        return Request("cpus", need.reason)
    each = math.ceil(need.amount)
    ranks = job.tasks is not None and job.tasks > len(job.nodes)
    if each == nodes == 1 and (not ranks or any(finding.id == "serial-code" for finding in run.report.findings)):
        return Request("cpus", need.reason, 1, _line(run.directives.one_cpu))
    if len(held) > 1 and each in held:
        return Request("cpus", "keep the script's lines, since the nodes gave different numbers")
    if not _cpus_are_a_total(run):
        if ranks:
            return Request("cpus", f"keep the script's lines, which place {job.tasks:,} tasks; {need.reason}")
        if not job.tasks and held == {each}:
            return Request("cpus", f"keep the script's lines; {need.reason}")
    reason = need.reason if _cpus_are_a_total(run) else f"{need.reason}. This is for one task a node"
    return Request("cpus", reason, each, _line(run.directives.cpus, each=each, total=each * nodes))


def _gpus(runs: list[Subject]) -> Request | None:
    run = runs[-1]
    if sizing.gpus(run).asked == 0:  # its owner may have dropped a GPU that earlier runs left idle
        runs = [each for each in runs if each is run or sizing.gpus(each).enough]
    need = sizing.largest_need(runs, sizing.gpus)
    if math.isinf(need.amount):
        return Request("gpus", f"keep the script's line; {need.reason}")
    if any(gpu.shared or is_slice(gpu.model) for gpu in run.report.gpus):
        return Request("gpus", "keep the script's line, since the job holds only part of a GPU")
    if not need.amount:
        advice = f"{need.reason}. If the work needs no GPU, {run.directives.no_gpu}"
        return Request("gpus", advice, 0) if run.asked_gpus else None
    each = math.ceil(need.amount)
    reason = f"{need.reason}. If the script names a type of GPU, keep that"
    return Request("gpus", reason, each, _line(run.directives.gpus, each=each))


def _memory(job: Job, runs: list[Subject]) -> Request:
    run = runs[-1]
    if job.memory_unscheduled:
        return Request("memory", "this site does not schedule it")
    if not run.report.memory_limit_bytes:
        return Request("memory", "the job has no known limit, so none is suggested")
    need = sizing.largest_need(runs, sizing.memory)
    if math.isinf(need.amount):
        return Request("memory", f"{need.reason}, and that had no limit")
    megabytes = math.ceil(need.amount / MIB)
    # Rounded up to gigabytes, a request for a whole node's memory would be refused.
    template = run.directives.memory_in_megabytes if megabytes * MIB % GIB else run.directives.memory
    line = _line(template, megabytes=megabytes, gigabytes=megabytes * MIB // GIB)
    return Request("memory", need.reason, megabytes * MIB, line)


def _time(runs: list[Subject]) -> Request:
    need = sizing.largest_need(runs, sizing.time)
    if math.isinf(need.amount):
        return Request("time", f"{need.reason}, and that had no limit")
    total = math.ceil(need.amount / MINUTE)
    line = _line(runs[-1].directives.time, hours=total // 60, minutes=total % 60)
    return Request("time", need.reason, total * MINUTE, line)


def render_suggestion(suggestion: Suggestion) -> str:
    """Every line is a directive or a comment."""
    name = f" ({printable(suggestion.name, 40)})" if suggestion.name else ""
    others = f" and {counted(suggestion.runs - 1, 'earlier run')} of that name" if suggestion.runs > 1 else " alone"
    lines = _comment(f"From job {suggestion.jobid}{name}{others}.")
    lines += _comment("Put these in place of the script's lines for the same resources.")
    for request in suggestion.requests:
        lines += _comment(f"{_LABELS.get(request.resource, request.resource)}: {request.reason}.")
    lines += [line for note in suggestion.notes for line in _comment(note)]
    return "\n".join([*lines, *map(printable, suggestion.directives)])


def _comment(text: str) -> list[str]:
    words = printable(text, 2000)
    return textwrap.wrap(words, WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)
