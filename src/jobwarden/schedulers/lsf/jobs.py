"""From bjobs' rows to our record."""

import re
from signal import NSIG
from sys import intern

from jobwarden.model.hosts import short_host
from jobwarden.model.job import LIVE_STATES, Allocation, Job, State
from jobwarden.schedulers.lsf import values
from jobwarden.schedulers.lsf.bjobs import Facts, Words

UNREADABLE = "bjobs garbles its name, project or description, so an exemption or extension could be missed"

_GPU_RESOURCE = re.compile(r"\bn?gpus?(?![a-z0-9-])", re.IGNORECASE)  # and not a host such as gpu01
_NOT_STARTED = {"PEND", "PSUSP", "WAIT", "PROV"}
_STATES = {"RUN": State.RUNNING, "USUSP": State.SUSPENDED, "SSUSP": State.SUSPENDED, "DONE": State.COMPLETED}
_EXITS = {
    "TERM_RUNLIMIT": State.TIMEOUT,
    "TERM_DEADLINE": State.TIMEOUT,
    "TERM_MEMLIMIT": State.OUT_OF_MEMORY,
    "TERM_OWNER": State.CANCELLED,
    "TERM_ADMIN": State.CANCELLED,
    "TERM_FORCE_OWNER": State.CANCELLED,
    "TERM_FORCE_ADMIN": State.CANCELLED,
    "TERM_PREEMPT": State.CANCELLED,
    "TERM_REQUEUE_OWNER": State.REQUEUED,
    "TERM_REQUEUE_ADMIN": State.REQUEUED,
}


def started_job(facts: Facts, words: Words | None, now: float, size_unit: str) -> Job | None:
    """None for a job that is pending or never ran. Raises ValueError if the row makes no sense."""
    state = _state(facts)
    live = state in LIVE_STATES
    if facts.stat in _NOT_STARTED or (not live and not _given(facts.start_time)):
        return None
    run_time = values.seconds(facts.run_time)
    started = values.timestamp(facts.start_time, not_after=now - (run_time or 0))
    if started is None:
        raise ValueError(f"job {facts.jobid} has the start time {facts.start_time!r}")
    ended = None if live else values.timestamp(facts.finish_time, not_after=now)  # a live job's is a forecast
    jobid, array = _ids(facts)
    nodes, unlisted_gpus = _allocations(facts)
    code, signal = _exit_code_and_signal(facts)
    text = words or Words()
    return Job(
        jobid=jobid,
        raw_id=jobid,
        array=array,
        user=intern(facts.user),
        state=state,
        started=started,
        elapsed=max(0.0, (ended or now) - started) if run_time is None else run_time,
        nodes=nodes,
        name=_given(text.job_name),
        comment=_given(text.job_description),
        account=intern(_given(text.proj_name)),
        partition=intern(facts.queue),
        qos=_given(text.service_class),
        interactive=values.yes_or_no(facts.interactive),
        submitted=values.timestamp(facts.submit_time, not_after=started),
        ended=ended,
        time_limit=values.run_limit(facts.runtimelimit),
        cpus=sum(node.cpus or 0 for node in nodes) or None,
        memory_bytes=(values.size(facts.memlimit, size_unit) or 0) * len(nodes) or None,  # the limit is for each host
        cpu_seconds=values.seconds(facts.cpu_used),
        exit_code=code,
        exit_signal=signal,
        oom_killed=state is State.OUT_OF_MEMORY,
        unlisted_gpus=unlisted_gpus,
        protected=None if words else UNREADABLE,
    )


def waits_for_gpus(facts: Facts, words: Words | None) -> bool:
    return facts.stat == "PEND" and words is not None and bool(_GPU_RESOURCE.search(words.pend_reason))


def _given(text: str) -> str:
    return "" if text == "-" else text


def _state(facts: Facts) -> State:
    if facts.stat == "EXIT":
        return _EXITS.get(facts.exit_reason.partition(":")[0], State.FAILED)
    return _STATES.get(facts.stat, State.CHANGING)


def _exit_code_and_signal(facts: Facts) -> tuple[int | None, int | None]:
    """bjobs shows a signal as 128 plus its number. A script can exit with that too, unless LSF itself ended the job."""
    if facts.stat != "EXIT":
        return 0 if facts.stat == "DONE" else None, None
    code = values.count(facts.exit_code)
    if not code or code > 255:
        return None, None
    killed = facts.exit_reason.partition(":")[0] in _EXITS
    return (None, code - 128) if killed and 128 < code < 128 + NSIG else (code, None)


def _ids(facts: Facts) -> tuple[str, str | None]:
    number, index = values.count(facts.jobid), values.count(_given(facts.jobindex) or "0")
    if not number or index is None or not _given(facts.user):
        raise ValueError(f"a job has the id {facts.jobid!r}, the index {facts.jobindex!r} and the user {facts.user!r}")
    return (f"{number}[{index}]", str(number)) if index else (str(number), None)


def _allocations(facts: Facts) -> tuple[tuple[Allocation, ...], bool]:
    """Each host's share, and whether the job holds GPUs that they do not name."""
    slots = values.slots_by_host(facts.alloc_slot) or values.slots_by_host(facts.exec_host) or {}
    named = values.gpus_by_host(_given(facts.gpu_alloc))
    gpus = named or {}
    shared = not values.yes_or_no(facts.j_exclusive)
    first = short_host(facts.first_host)
    nodes = tuple(
        Allocation(intern(host), slots.get(host), gpus.get(host, ()), shared and host in gpus)
        for host in sorted(dict.fromkeys([*slots, *gpus]), key=lambda host: host != first)
    )
    return nodes, named is None or sum(map(len, gpus.values())) < (values.count(facts.gpu_num) or 0)
