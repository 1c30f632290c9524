"""How much of each resource the next run needs, judged by earlier runs. Amounts are for one node."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobwarden.diagnosis.allocation import HEADROOM, TIME_HEADROOM, memory_asked, memory_to_cover, rounded_minutes
from jobwarden.diagnosis.subject import Subject, demand
from jobwarden.diagnosis.wording import UNTOUCHED_BYTES, amount, of_cpus
from jobwarden.model.job import State
from jobwarden.model.report import GpuReport, Report
from jobwarden.model.text import counted
from jobwarden.model.units import GIB, MINUTE, format_bytes, format_duration

WELL_OBSERVED = 0.8  # of the run; with less, its peak may have been missed
USABLE_MEMORY = 0.9  # of a node's; a site keeps some for the system
QUIET_CPUS = 0.25  # the mean of a stall takes in a little of the work before it

_FAILURES = {"out-of-memory", "memory-growing", "stalled", "gpu-hang"}
_SPARE_CPUS = {"serial-code", "low-cpu", "too-many-cores-per-gpu"}


class Use(NamedTuple):
    """One resource in one run."""

    asked: float | None
    enough: float | None = None  # covers what was seen, with room to spare; None if it was not seen
    seen: str = ""  # a clause to follow "job 42"
    ran_out: bool = False  # then `enough` is more than it had, where more would help


class Need(NamedTuple):
    amount: float  # infinite if nothing bounds it
    reason: str


Measure = Callable[[Subject], Use]


def largest_need(runs: Sequence[Subject], measure: Measure) -> Need:
    """The need of the run that needs most. `runs` are oldest first, and the newest wins a tie."""
    uses = [(run, measure(run)) for run in runs]
    finished = [(run.report, use) for run, use in uses if _finished(run) and use.enough is not None]
    # The newest, the longest and the largest stand for all: comparing every pair is too slow for an array.
    examples = finished and [
        finished[-1],
        max(finished, key=lambda each: each[0].elapsed),
        max(finished, key=lambda each: each[1].enough or 0),
    ]
    return max((_need(run, use, examples) for run, use in reversed(uses)), key=lambda need: need.amount)


def _need(run: Subject, use: Use, finished: list[tuple[Report, Use]]) -> Need:
    report = run.report
    job, asked = f"job {report.jobid}", math.inf if use.asked is None else use.asked
    if use.enough is not None and (use.ran_out or _finished(run)):
        return Need(use.enough, f"{job} {use.seen}")
    if not use.ran_out and any(_goes_further(*other, run, use) for other in finished):
        return Need(use.enough or 0, f"{job} {use.seen}")
    if use.enough is not None and use.enough > asked:
        return Need(use.enough, f"{job} {use.seen} and had not finished")
    why = use.seen if use.ran_out else "was not measured well enough" if use.enough is None else _unfinished(report)
    return Need(asked, f"{job} {why}, so its request stands")


def _goes_further(finished: Report, its_use: Use, run: Subject, use: Use) -> bool:
    """Whether a finished run shows what this one, which stopped short or still runs, would have come to."""
    report = run.report
    if _finished(run) or finished.elapsed < _worked(run):
        return False
    if use.enough is None and report.elapsed >= run.settings.min_runtime:
        return False
    if (use.enough or 0) > HEADROOM * (its_use.enough or 0):
        return False
    # A failure, or a larger request, may mean that the work has grown since.
    failed = report.state in (State.FAILED, State.TIMEOUT) or _found(run) & _FAILURES
    same_work = not failed and (use.asked or math.inf) <= (its_use.asked or 0)
    return same_work or finished.started > report.started


def _finished(run: Subject) -> bool:
    """A script can exit with 0 after its program was killed."""
    return run.report.state is State.COMPLETED and "out-of-memory" not in _found(run)


def _worked(run: Subject) -> float:
    """The run time, less a last stall in which even the CPUs were idle and after which the run did not finish."""
    stall = run.stall
    if stall and not _finished(run) and stall.busy_cpus is not None and stall.busy_cpus < QUIET_CPUS:
        return stall.offset
    return run.report.elapsed


def _unfinished(report: Report) -> str:
    if report.live:
        return "has not finished"
    endings = {State.FAILED: "failed", State.CANCELLED: "was cancelled", State.ENDED: "ended in an unknown way"}
    return endings.get(report.state, "did not finish")


def memory(run: Subject) -> Use:
    report = run.report
    asked = report.memory_limit_bytes
    if len(report.nodes) > 1:
        asked = max(memory_asked(run, node) or 0 for node in report.nodes) or None
    whole = min((node.node_memory_bytes or math.inf for node in report.nodes), default=math.inf)

    def fitted(size: float) -> float:
        most = max(USABLE_MEMORY * whole // GIB * GIB, asked or 0) if whole < math.inf else whole
        return min(max(math.ceil(size / GIB), 1) * GIB, most)

    if "out-of-memory" in _found(run):
        more = fitted(2 * asked) if asked else None
        full = ", and its node has no more" if asked and more == asked else ""
        return Use(asked, more, f"ran out of memory{f' at {format_bytes(asked)}' if asked else ''}{full}", ran_out=True)
    sizes = [memory_to_cover(run, node) for node in report.nodes]
    if not _observed(run) or None in sizes:
        return Use(asked)
    peak = max(node.memory_bytes or 0 for node in report.nodes)
    enough = fitted(max(size or 0 for size in sizes))
    if asked and enough > asked:  # more than it had only if that was tight
        enough = asked if HEADROOM * peak <= asked else max(fitted(HEADROOM * peak), peak)
    return Use(asked, enough, f"peaked at {format_bytes(peak)}")


def time(run: Subject) -> Use:
    report, limit = run.report, run.report.time_limit
    if report.state is State.TIMEOUT:
        limit = limit or report.elapsed
        reached = f"reached its limit of {format_duration(limit)}"
        if "timeout" not in _found(run):  # another finding explains it
            why = "as a session" if report.interactive else "while it seemed stuck"
            return Use(limit, limit, f"{reached} {why}, so more may not help", ran_out=True)
        return Use(limit, _rounded(2 * limit), f"{reached}; check that the partition allows more", ran_out=True)
    ran = _worked(run)
    enough = _rounded(TIME_HEADROOM * ran)
    if limit and enough > limit:  # more than it had only if that was tight
        enough = limit if HEADROOM * ran <= limit else _rounded(HEADROOM * ran)
    return Use(limit, enough, f"{'ran' if ran == report.elapsed else 'worked'} for {format_duration(ran)}")


def _rounded(seconds: float) -> float:
    return rounded_minutes(seconds) * MINUTE


def cpus(run: Subject) -> Use:
    """Fewer only where a finding says so, since few busy CPUs can have a cause that fewer would not cure."""
    report, found = run.report, _found(run)
    counts = [node.cpus or 0 for node in report.nodes]
    asked = max(counts) if counts and all(counts) else None
    if not asked or not _observed(run):
        return Use(asked)
    peak = max(point or 0 for node in report.nodes for point in (demand(node), *node.timeline))
    seen = f"kept at most {amount(peak)} of {of_cpus(asked)} busy"
    if report.asked_cpus and len(counts) == 1 and peak <= HEADROOM * report.asked_cpus:
        asked = report.asked_cpus  # the rest came with whole cores or nodes
    if _finished(run) and not found & _SPARE_CPUS:
        return Use(asked, asked, f"{seen}, and no finding advises fewer")
    serial = "serial-code" in found and peak <= HEADROOM
    return Use(asked, 1 if serial else min(max(math.ceil(HEADROOM * peak), 1), asked), seen)


def gpus(run: Subject) -> Use:
    report = run.report
    if not report.gpus:
        return Use(None) if "gpu_utilization" in report.unknown else Use(0, 0, "held no GPU")
    held = max(len(run.gpus_on(node)) for node in report.nodes)
    asked = math.ceil(run.asked_gpus / len(report.nodes)) if report.unasked_gpus else held
    enough_time = max(WELL_OBSERVED * report.elapsed, 1)
    if not all(run.knows_gpu(gpu) and gpu.observed_seconds >= enough_time for gpu in report.gpus):
        return Use(asked)
    used = max(sum(map(_touched, run.gpus_on(node))) for node in report.nodes)
    if used < asked and _finished(run) and report.elapsed < run.settings.min_runtime:
        return Use(asked, asked, "was too short to tell what it needs")
    return Use(asked, used, f"used {used:,} of {counted(held, 'GPU')}")


def _touched(gpu: GpuReport) -> bool:
    return bool(gpu.utilization) or gpu.memory_bytes is None or gpu.memory_bytes >= UNTOUCHED_BYTES


def _observed(run: Subject) -> bool:
    nodes, least = run.report.nodes, WELL_OBSERVED * run.report.elapsed
    return bool(nodes) and all(run.knows_node(node) and node.observed_seconds >= least for node in nodes)


def _found(run: Subject) -> set[str]:
    return {finding.id for finding in run.report.findings}
