"""Follows a run's likely hang from one record of it to the next."""

from functools import partial

from msgspec.structs import replace

from jobwarden.diagnosis.hang import likely_hang
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.subject import Subject
from jobwarden.ledger.records import RunRecord
from jobwarden.model.job import State
from jobwarden.model.readings import Mapping
from jobwarden.model.suspicions import Hang
from jobwarden.model.usage import GpuUsage
from jobwarden.report.build import report_on
from jobwarden.report.phases import FULL_USE, hang_power, last_worked


def can_show_hang(run: RunRecord) -> bool:
    """False unless each of its GPUs is its own, and gives its use, power and power limit."""
    gpus, nodes = _gpus(run), run.usage.nodes.values()
    if not gpus or len(gpus) < run.job.gpu_count or any(n.gpus and n.mapping is Mapping.UNPROVEN for n in nodes):
        return False
    return all(gpu.has_own_power and gpu.utilization is not None for gpu in gpus)


def hang_at_end(run: RunRecord, scheduler: str, settings: DiagnosisSettings) -> Hang | None:
    """However short it is so far. Only the few runs that look the part cost a whole report."""
    if not (can_show_hang(run) and any(_looks_hung(gpu, settings) for gpu in _gpus(run))):
        return None
    subject = Subject(report_on(run, "", scheduler, settings), settings)
    return likely_hang(subject, partial(run.progress.clock_time, run.job))


def continued(earlier: Hang, now: Hang, run: RunRecord, settings: DiagnosisSettings) -> Hang:
    """With no work between them, the two are one hang, as after a gap in the readings or the death of a process."""
    if earlier.status == "recovered" or _last_worked(run, settings) >= earlier.elapsed:
        return now
    added = min(max(now.elapsed - earlier.elapsed, 0.0), now.seconds)
    return replace(
        now,
        since=earlier.since,
        elapsed=max(now.elapsed, earlier.elapsed),
        seconds=earlier.seconds + added,
        gpu_seconds=earlier.gpu_seconds + now.gpu_seconds * added / now.seconds,
    )


def no_longer_seen(hang: Hang, run: RunRecord, settings: DiagnosisSettings) -> Hang:
    """A job that is being killed also draws power and touches memory, so only later work shows that it recovered."""
    worked = _last_worked(run, settings) > hang.elapsed + 2 * settings.min_runtime
    recovered = worked or run.job.state is State.COMPLETED or hang.status == "recovered"
    return replace(hang, status="recovered" if recovered else "ended")


def _last_worked(run: RunRecord, settings: DiagnosisSettings) -> float:
    return max((last_worked(gpu, settings) for gpu in _gpus(run) if gpu.has_own_power), default=0.0)


def _looks_hung(gpu: GpuUsage, settings: DiagnosisSettings) -> bool:
    if gpu.power_highs[-1][1] >= hang_power(gpu, settings):
        return False
    # Either timeline may be the finer one. The last step may be under way, or hold the job's exit.
    return any((load or 0) >= FULL_USE for series in (gpu.recent_load, gpu.load) for load in series.points()[-3:])


def _gpus(run: RunRecord) -> list[GpuUsage]:
    return [gpu for node in run.usage.nodes.values() for gpu in node.gpus.values()]
