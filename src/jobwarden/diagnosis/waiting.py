"""Checks of the phases in which a job did no work."""

from jobwarden.diagnosis.story import cpus_stopped, ending
from jobwarden.diagnosis.subject import BUSY_CPUS, IDLE_NODE_CPUS, FindingText, Subject
from jobwarden.diagnosis.wording import is_loaded, of_cpus, the_gpus, where_it_waits
from jobwarden.model.job import State
from jobwarden.model.report import Phase
from jobwarden.model.units import MINUTE, format_duration

END_SESSION = "End a session that you are not using."
LONG_WAIT = 30 * MINUTE  # and a fifth of the run; or half of any run


def stalled(subject: Subject) -> FindingText | None:
    report, gpus = subject.report, subject.stalled_gpus
    stalls = [gpu.stall for gpu in gpus if gpu.stall] or [each for each in [subject.stall] if each]
    if not stalls or (subject.hung_gpus and not gpus) or not _may_be_stuck(subject):
        return None
    cpus = (subject.stall or max(stalls, key=lambda phase: phase.started)).busy_cpus
    others_work = report.phases[-1].kind == "work"
    meanwhile, hint = "", "It may wait for a lock, a file, input, or a process that has died or never started."
    if others_work:
        hint = "A process may have crashed or run out of work, while the job's other GPUs went on."
    elif cpus is not None and cpus >= BUSY_CPUS:
        meanwhile = f" Meanwhile it kept {of_cpus(cpus)} busy."
        hint = "It may spin while it waits. If it is in a stage that needs no GPU, make that stage a job of its own."
    elif gpus and not cpus_stopped(subject) and cpus is not None and cpus < IDLE_NODE_CPUS:
        meanwhile = " Its CPUs did next to nothing either."
    if report.state is State.TIMEOUT and (others_work or (cpus or 0.0) >= BUSY_CPUS):
        hint += " If it was not stuck, it needs a longer time limit."
    session = f"{END_SESSION} " if report.interactive else ""
    evidence = ending(subject) + meanwhile
    return FindingText(evidence, f"{session}{hint} {where_it_waits(subject)}", gpus)


def _may_be_stuck(subject: Subject) -> bool:
    report, stall = subject.report, subject.stall
    if not subject.gpus_worked and report.gpus:
        worked = sum(phase.seconds for phase in subject.phases("work")) >= subject.settings.min_runtime
        stopped = worked and report.state is not State.COMPLETED
        return bool(stall) and (stopped or any(map(is_loaded, subject.stalled_gpus)))
    if report.state is State.COMPLETED:
        long_idle = (gpu for gpu in subject.stalled_gpus if gpu.stall and _is_long(gpu.stall.seconds, subject))
        return not stall and any(map(subject.worked, long_idle))
    if not report.gpus:
        return sum(node.io_waiting_threads or 0.0 for node in report.nodes) < subject.settings.io_wait
    return bool(stall) or any(map(subject.worked, subject.stalled_gpus))


def long_wait(subject: Subject) -> FindingText | None:
    report = subject.report
    waits = [p for p in subject.phases("start-up", "pause", "stall") if p.seconds >= subject.settings.min_runtime]
    seconds = sum(phase.seconds for phase in waits)
    if not (waits and _is_long(seconds, subject) and subject.phases("work")):
        return None
    what = f"on the job's {the_gpus(report.gpus)}" if subject.gpus_worked else "in the job"
    evidence = f"Next to nothing ran {what} for {format_duration(seconds)} of {format_duration(report.elapsed)}: "
    evidence += f"{_when(waits)}."
    cpus = sum((phase.busy_cpus or 0.0) * phase.seconds for phase in waits) / seconds
    if subject.gpus_worked and cpus >= BUSY_CPUS:
        return FindingText(
            f"{evidence} Meanwhile it kept {of_cpus(cpus)} busy.",
            "Make the stages that need no GPU, such as preparing data, jobs of their own, and keep their results.",
        )
    if report.interactive:
        return FindingText(evidence, f"{END_SESSION} Submit long computations as batch jobs.")
    over = subject.scheduled and report.phases[-1] not in waits
    where = "While a job waits, `jobwarden why JOB` shows what for." if over else where_it_waits(subject)
    return FindingText(
        evidence, f"If it waited for a download or for another job, submit it after that is done. {where}"
    )


def _is_long(seconds: float, subject: Subject) -> bool:
    return seconds >= subject.report.elapsed / 2 or seconds >= max(LONG_WAIT, subject.report.elapsed / 5)


def _when(waits: list[Phase]) -> str:
    pauses = [phase.seconds for phase in waits if phase.kind == "pause"]
    parts = [f"{format_duration(phase.seconds)} at the start" for phase in waits if phase.kind == "start-up"]
    many = "a pause of" if len(pauses) == 1 else f"{len(pauses):,} pauses of up to"
    parts += [f"{many} {format_duration(max(pauses))}"] if pauses else []
    parts += [f"{format_duration(phase.seconds)} at the end" for phase in waits if phase.kind == "stall"]
    return ", ".join(parts)


def gpu_hang(subject: Subject) -> FindingText | None:
    if not subject.hung_gpus:
        return None
    return FindingText(
        ending(subject),
        "A collective that waits for a lost rank looks like this, but so can very small kernels and a server "
        "that waits for requests. Check that the output still advances. "
        f"{where_it_waits(subject)} `NCCL_DEBUG=INFO` logs more, and a `timeout` in `init_process_group` turns the "
        "wait into an error.",
        subject.stalled_gpus,
    )
