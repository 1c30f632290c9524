"""From squeue's record to ours."""

from collections.abc import Callable
from sys import intern

from jobwarden.model.hosts import expand_hosts
from jobwarden.model.job import LIVE_STATES, Allocation, Job, State
from jobwarden.schedulers.slurm import gres
from jobwarden.schedulers.slurm.records import (
    Record,
    cpus_by_node,
    exit_status,
    has_default_memory,
    has_whole_nodes,
    number,
    threads_per_core,
)
from jobwarden.system.users import known_name

HETEROGENEOUS = "it is part of a heterogeneous job, and cancelling one part can end them all"
SCRONTAB = "it comes from scrontab, and cancelling it would disable its owner's crontab entry"

STATES = {
    "RUNNING": State.RUNNING,
    "SUSPENDED": State.SUSPENDED,
    "COMPLETED": State.COMPLETED,
    "CANCELLED": State.CANCELLED,
    "PREEMPTED": State.CANCELLED,
    "FAILED": State.FAILED,
    "NODE_FAIL": State.FAILED,
    "BOOT_FAIL": State.FAILED,
    "TIMEOUT": State.TIMEOUT,
    "DEADLINE": State.TIMEOUT,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}
# Before 23.11 a flag stands in place of the state, and all of these stand for PENDING.
_NOT_STARTED = {"PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "REVOKED"}
_WINDING_UP = {"COMPLETING", "STAGE_OUT"}
# A job runs on with these flags. Its owner can set the first three, and RESIZING then means only less memory.
_STILL_RUNNING = {"STOPPED", "SIGNALING", "RESIZING", "UPDATE_DB"}
_LAST_STANDARD_SIGNAL = 31
_CLOCK_SKEW = 30  # under Slurm's shortest time limit


def started_job(record: Record, now: float, time_used: Callable[[int], int | None]) -> Job | None:
    """None for a job that is pending or never ran. Raises ValueError if the record makes no sense.

    `time_used` asks Slurm for the seconds that the job with a raw id has run. Few records need it.
    """
    flags, started = _flags(record), number(record.start_time)
    if not started or flags[0] in _NOT_STARTED or _returns_to_queue(record, now):
        return None
    if record.job_state in ("STOPPED", "SIGNALING"):
        flags = [_hidden_state(record, time_used), *flags]
    state = _state(flags)
    nodes, unlisted_gpus = _allocations(record)
    if not nodes:
        return None
    jobid, array = _ids(record)
    ended = number(record.end_time) or None if state not in LIVE_STATES or _WINDING_UP & set(flags) else None
    minutes, owner = number(record.time_limit), owner_name(record.user_name, record.user_id)
    code, signal = (None, None) if state in LIVE_STATES else exit_code_and_signal(state, *exit_status(record))
    cpus = number(record.cpus) or None
    asked_cpus = fewer_cpus_asked(record.tres_req_str or "", cpus)
    return Job(
        jobid=jobid,
        raw_id=str(record.job_id),
        array=array,
        user=intern(owner or str(record.user_id)),
        owner_unknown=owner is None,
        state=state,
        started=float(started),
        elapsed=_elapsed(record, state, started, ended or now),
        nodes=nodes,
        restarts=record.restart_cnt,
        name=record.name or "",
        comment=record.comment or "",
        account=intern(record.account or ""),
        partition=intern(record.partition or ""),
        qos=intern(record.qos or ""),
        reservation=record.resv_name or "",
        interactive=None if record.batch_flag is None else not record.batch_flag,
        submitted=number(record.submit_time) or None,
        ended=None if state in LIVE_STATES else ended,
        last_suspend=number(record.suspend_time) or None,
        time_limit=minutes * 60.0 if minutes else None,
        tasks=number(record.tasks) or None,
        cpus=cpus,
        asked_cpus=asked_cpus,
        # Slow to read, and it changes the advice only for these jobs.
        threads_per_core=threads_per_core(record) if asked_cpus or cpus == 2 else None,
        memory_bytes=gres.memory_bytes(record.tres_alloc_str or ""),
        memory_unscheduled=gres.lacks_memory(record.tres_alloc_str or ""),
        default_memory=has_default_memory(record),
        exit_code=code,
        exit_signal=signal,
        oom_killed=state is State.OUT_OF_MEMORY,
        unlisted_gpus=unlisted_gpus,
        unasked_gpus=_unasked_gpus(record, nodes),
        protected=HETEROGENEOUS if number(record.het_job_id) else SCRONTAB if record.cron else None,
    )


def awaited_partitions(record: Record) -> list[str]:
    """Where this job would start if GPUs came free. A held, dependent or over-limit job would not."""
    if _flags(record) == ["PENDING"] and record.state_reason in ("Resources", "Priority") and _wants_gpus(record):
        return (record.partition or "").split(",")
    return []


def owner_name(name: str | None, uid: int | None) -> str | None:
    """None if neither Slurm nor this host can look the uid up. Slurm then prints nothing, or "nobody"."""
    if name and (name != "nobody" or uid is None):
        return name
    if uid is None:
        raise ValueError("a job has no owner")
    return known_name(uid)


def fewer_cpus_asked(request: str, held: int | None) -> int | None:
    """The CPUs in a request such as `cpu=1,mem=1G`, if the job holds more."""
    asked = gres.cpu_total(request)
    return asked if asked and held and asked < held else None


def exit_code_and_signal(state: State, code: int | None, signal: int | None) -> tuple[int | None, int | None]:
    """Leaves out what Slurm writes in place of a process's exit status.

    That is 0 for a job that it ended itself, and its own errors as signals: 1 for a failed node or launch,
    53 for an output file that cannot be opened, and 125 for lack of memory.
    """
    if signal:
        return None, signal if 1 < signal <= _LAST_STANDARD_SIGNAL else None
    return code if code or state is State.COMPLETED else None, None


def _flags(record: Record) -> list[str]:
    return [record.job_state] if isinstance(record.job_state, str) else record.job_state or [""]


def _state(flags: list[str]) -> State:
    state = STATES.get(flags[0], State.CHANGING)
    others = set(flags[1:]) - _STILL_RUNNING
    return State.CHANGING if others and (state is State.RUNNING or others & _WINDING_UP) else state


def _hidden_state(record: Record, time_used: Callable[[int], int | None]) -> str:
    """Before 23.11 a flag hides whether the job is suspended. While it is, its time used stands still."""
    if not number(record.suspend_time):
        return "RUNNING"
    if (used := time_used(record.job_id)) is None:
        return "UNKNOWN"
    return "RUNNING" if used > (number(record.pre_sus_time) or 0) else "SUSPENDED"


def _returns_to_queue(record: Record, now: float) -> bool:
    """While a requeued job winds up, old versions say only COMPLETING, beside a forecast of its next run's times."""
    if record.job_state != "COMPLETING" or not record.restart_cnt:
        return False
    return not 0 < (number(record.end_time) or 0) <= now + _CLOCK_SKEW


def _ids(record: Record) -> tuple[str, str | None]:
    if array := number(record.array_job_id):
        if (task := number(record.array_task_id)) is None:
            raise ValueError(f"job {record.job_id} is a task of an array but has no task id")
        return f"{array}_{task}", str(array)
    if leader := number(record.het_job_id):
        return f"{leader}+{number(record.het_job_offset) or 0}", None
    return str(record.job_id), None


def _elapsed(record: Record, state: State, started: int, until: float) -> float:
    earlier = number(record.pre_sus_time) or 0
    if state is State.SUSPENDED:
        return float(earlier)
    return earlier + max(0.0, float(until) - (number(record.suspend_time) or started))


def _allocations(record: Record) -> tuple[tuple[Allocation, ...], bool]:
    """Each node's share, and whether the job holds GPUs that they do not name."""
    cpus = _cpus(record)
    held = [gres.node_gpus(detail or "") for detail in record.gres_detail or ()]
    wanted = _wants_gpus(record) or any(gpus.indexes or not gpus.complete for gpus in held)
    if len(held) != len(cpus):  # Slurm forgets the indexes when a job ends
        held = [gres.AllocatedGpus()] * len(cpus)
    nodes = [
        Allocation(intern(node), count, gpus.indexes, gpus.shared)
        for (node, count), gpus in zip(cpus.items(), held, strict=True)
    ]
    nodes.sort(key=lambda allocation: allocation.node != record.batch_host)
    listed = sum(len(gpus.indexes) for gpus in held)
    adds_up = all(gpus.complete for gpus in held) and gres.gpu_total(record.tres_alloc_str or "") in (None, listed)
    return tuple(nodes), wanted and not (listed and adds_up)


def _unasked_gpus(record: Record, nodes: tuple[Allocation, ...]) -> int:
    held = sum(len(node.gpus) for node in nodes)
    spare = held and held - _asked_gpus(record, len(nodes))
    return spare if spare > 0 and has_whole_nodes(record) else 0


def _asked_gpus(record: Record, nodes: int) -> int:
    """The fewest GPUs that would meet the job's request."""
    tasks, sockets = number(record.tasks) or 1, nodes * (number(record.sockets_per_node) or 1)
    requests = (
        (record.tres_per_job, 1),
        (record.tres_per_node, nodes),
        (record.tres_per_socket, sockets),
        (record.tres_per_task, tasks),
    )
    if asked := [gres.whole_gpus(tres) * times for tres, times in requests if tres and gres.names_gpus(tres)]:
        return max(asked) or nodes  # shards and MPS need one GPU on each node
    if record.tasks_per_tres is None:  # 22.05 shows --ntasks-per-gpu only in this total
        return gres.gpu_total(record.tres_req_str or "") or 0
    tasks_per_gpu = number(record.tasks_per_tres)
    return tasks // tasks_per_gpu if tasks_per_gpu else 0


def _cpus(record: Record) -> dict[str, int | None]:
    names = record.nodes or ""
    if names and number(record.node_count) == 1 and "," not in names and "[" not in names:
        return {names: number(record.cpus) or None}
    return cpus_by_node(record) or dict.fromkeys(expand_hosts(names) if names else ())


def _wants_gpus(record: Record) -> bool:
    totals = (record.tres_alloc_str, record.tres_req_str)
    shares = (record.tres_per_job, record.tres_per_node, record.tres_per_socket, record.tres_per_task)
    return any(map(gres.names_gpus, filter(None, totals + shares)))
