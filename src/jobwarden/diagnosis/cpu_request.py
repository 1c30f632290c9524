"""The CPUs that a job asked for, which can be fewer than it holds, and how to ask for another number."""

import math

from jobwarden.diagnosis.subject import Subject
from jobwarden.diagnosis.wording import of_cpus
from jobwarden.model.report import NodeReport, Report

USUAL_THREADS_PER_CORE = 2  # assumed where the scheduler does not say


def meant_cpus(subject: Subject, node: NodeReport) -> int | None:
    """The CPUs that the job holds on the node, without the hardware threads that came with its cores unasked."""
    return node.cpus if _given_spare_cores(subject.report) else asked_cpus(subject, node)


def asked_cpus(subject: Subject, node: NodeReport) -> int | None:
    """The node's part of the request."""
    report = subject.report
    if node.cpus and report.cpus and report.asked_cpus:
        return math.ceil(node.cpus * report.asked_cpus / report.cpus)
    return node.cpus


def frees_a_core(subject: Subject, cpus: int, fewer: int) -> bool:
    """Whether asking for `fewer` in place of `cpus` would make the job smaller."""
    threads, held = subject.report.threads_per_core or 1, sum(node.cpus or 0 for node in subject.nodes)
    return fewer < cpus and math.ceil(fewer / threads) * threads < held


def ask_for_cpus(subject: Subject, each: int) -> str:
    return subject.directives.cpus.format(each=each, total=each * len(subject.working_nodes))


def ask_for_fewer_cpus(subject: Subject, total: int) -> str:
    """How to hold only so many CPUs in all. It ends a sentence that names the number."""
    report, each = subject.report, math.ceil(total / len(subject.working_nodes))
    request = subject.directives.one_cpu if total == 1 and subject.scheduled else ask_for_cpus(subject, each)
    if not report.asked_cpus or not _given_spare_cores(report):
        return f": {request}."
    repeats = total == report.asked_cpus or any(asked_cpus(subject, node) == each for node in subject.nodes)
    return (
        f". The job asked for {of_cpus(report.asked_cpus)} and was given {report.cpus:,}, as happens with "
        f"`--exclusive`, `--cpus-per-gpu` or a partition that hands out whole nodes. Do without that"
        f"{'' if repeats else f', and ask for {request}'}."
    )


def _given_spare_cores(report: Report) -> bool:
    threads = report.threads_per_core or USUAL_THREADS_PER_CORE
    return bool(report.cpus and report.asked_cpus and report.cpus > report.asked_cpus * threads)
