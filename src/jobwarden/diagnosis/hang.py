"""A likely hang: the finding `gpu-hang`, with enough further evidence to tell the owner unasked."""

from collections.abc import Callable
from statistics import fmean

from jobwarden.diagnosis.subject import Subject
from jobwarden.diagnosis.wording import full_at_low_power, is_loaded, named_gpus
from jobwarden.model.report import GpuReport
from jobwarden.model.suspicions import Hang

POWER_FALL = 2  # times as much as now, that a GPU must once have drawn


def likely_hang(subject: Subject, clock_time: Callable[[float], float]) -> Hang | None:
    """However short it is so far. None while any GPU of the job works or is unknown.

    `clock_time` turns run time into Unix seconds.
    """
    report, hung = subject.report, subject.hung_gpus
    stops = [stop for gpu in report.gpus if (stop := gpu.hang or gpu.stall)]
    if not hung or len(stops) < len(report.gpus):
        return None
    # A small simulation also reads as full at low power, but it holds little memory and has always drawn little.
    if not all(is_loaded(gpu) and (_memory_idle(subject, gpu) or _power_fell(subject, gpu)) for gpu in hung):
        return None
    last = max(stops, key=lambda stop: stop.offset)
    seconds = min(stop.offset + stop.seconds for stop in stops) - last.offset
    if seconds <= 0:
        return None
    return Hang(
        since=last.started,
        until=clock_time(last.offset + seconds),
        elapsed=last.offset + seconds,
        seconds=seconds,
        gpu_seconds=len(hung) * seconds,
        evidence=_evidence(subject),
    )


def _memory_idle(subject: Subject, gpu: GpuReport) -> bool:
    return (gpu.memory_idle_seconds or 0.0) >= subject.settings.min_runtime


def _power_fell(subject: Subject, gpu: GpuReport) -> bool:
    worked = gpu.hang is not None and gpu.hang.offset >= subject.settings.min_runtime
    return worked and (gpu.peak_power_watts or 0.0) >= POWER_FALL * (gpu.last_power_watts or 0.0)


def _evidence(subject: Subject) -> str:
    report, hung = subject.report, subject.hung_gpus
    evidence = f"{named_gpus(report, hung)} showed {full_at_low_power(hung)}"
    if all(_memory_idle(subject, gpu) for gpu in hung):
        evidence += ", and read and wrote next to no memory"
    evidence += "."
    if all(_power_fell(subject, gpu) for gpu in hung):
        evidence += f" Power had earlier reached {fmean(gpu.peak_power_watts or 0.0 for gpu in hung):.0f} W."
    if idle := [gpu for gpu in report.gpus if not gpu.hang]:
        evidence += f" {named_gpus(report, idle)} did next to nothing."
    return evidence
