"""The sentence or two that a report opens with."""

from statistics import fmean

from jobwarden.diagnosis.subject import Subject
from jobwarden.diagnosis.wording import full_at_low_power, loaded, named_gpus, of_cpus, since
from jobwarden.model.report import GpuReport, Phase
from jobwarden.model.units import format_duration, format_minute, format_percent


def story(subject: Subject) -> str:
    """Empty if too little is known of the run."""
    if subject.report.elapsed < subject.settings.min_runtime:
        return ""
    return " ".join(filter(None, (_work(subject), ending(subject), _last_pause(subject), _gaps(subject))))


def ending(subject: Subject) -> str:
    """What is hung or idle at the end of the run, and since when. Empty if all works."""
    report, sentences = subject.report, []
    has = "has" if report.live else "had"
    if hung := subject.hung_gpus:
        hang = max((gpu.hang for gpu in hung if gpu.hang), key=lambda phase: phase.started)
        sentences.append(
            f"{named_gpus(report, hung)} {_plural(has, len(hung))} shown {full_at_low_power(hung)} {since(hang)}."
        )
    if idle := subject.stalled_gpus:
        stalls = [gpu.stall for gpu in idle if gpu.stall]
        stall, highest = max(stalls, key=lambda phase: phase.started), max(each.gpu_utilization or 0 for each in stalls)
        state = "idle" if highest < subject.settings.gpu_idle else f"nearly idle ({format_percent(highest)})"
        verb = _plural(has, len(idle))
        sentences.append(f"{named_gpus(report, idle)} {verb} been {state} {since(stall)}{loaded(idle)}.")
        sentences += _first_to_stop(subject, idle, stall)
    if not hung and (quiet := subject.stall) and (not idle or cpus_stopped(subject)):
        sentences.append(f"The job {has} used next to no CPU time {since(quiet)}.")
    return " ".join(sentences)


def cpus_stopped(subject: Subject) -> bool:
    """True if the job worked on its CPUs alone, and then stalled."""
    return bool(subject.stall and subject.phases("work")) and not subject.gpus_worked


def _first_to_stop(subject: Subject, idle: list[GpuReport], last: Phase) -> list[str]:
    """Where the trouble probably began."""
    stops, margin = (
        [(gpu, gpu.stall) for gpu in idle if gpu.stall and subject.worked(gpu)],
        subject.settings.min_runtime,
    )
    first = min((stall for _, stall in stops), key=lambda stall: stall.offset, default=last)
    if last.offset - first.offset <= margin:
        return []
    gpus = [gpu for gpu, stall in stops if stall.offset - first.offset <= margin]
    return [f"{named_gpus(subject.report, gpus)} stopped first, on {format_minute(first.started)}."]


def _work(subject: Subject) -> str:
    work = subject.phases("work")
    if not work:
        return ""
    waits = [each for each in subject.phases("start-up", "pause") if each.seconds >= subject.settings.min_runtime]
    start_up = f", after {_lasted(waits[:1])} of start-up" if waits and waits[0].kind == "start-up" else ""
    pauses = [each for each in waits if each.kind == "pause"]
    times = "once" if len(pauses) == 1 else f"{len(pauses):,} times"
    paused = f", and paused {times}, for {_lasted(pauses)}" if pauses else ""
    return f"Worked{_how(subject)} for {_lasted(work)}{start_up}{paused}."


def _how(subject: Subject) -> str:
    report = subject.report
    if not subject.gpus_worked:
        busy = [node.busy_cpus_at_work for node in report.nodes if node.busy_cpus_at_work is not None]
        return f" on {of_cpus(sum(busy))}" if busy else ""
    gpus, held = list(filter(subject.ever_worked, report.gpus)), len(report.gpus)
    uses = [gpu.utilization_at_work for gpu in gpus if gpu.utilization_at_work is not None]
    some = f"{len(gpus):,} of " if len(gpus) < held else ""
    return (f" at {format_percent(fmean(uses))}" if uses else "") + (f" on {some}{held:,} GPUs" if held > 1 else "")


def _last_pause(subject: Subject) -> str:
    """A quiet end that is too like the earlier pauses to be called a stall."""
    last = next(reversed(subject.report.phases), None)
    if not last or last.kind != "pause" or last.seconds < subject.settings.min_runtime:
        return ""
    return f"The last pause {'has' if subject.report.live else 'had'} gone on {since(last)}."


def _gaps(subject: Subject) -> str:
    gaps = subject.phases("unknown")
    return f"For {_lasted(gaps)}, some readings are missing." if gaps and gaps != subject.report.phases else ""


def _lasted(phases: list[Phase]) -> str:
    return format_duration(sum(phase.seconds for phase in phases))


def _plural(verb: str, count: int) -> str:
    return "have" if verb == "has" and count > 1 else verb
