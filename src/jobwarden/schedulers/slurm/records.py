"""The part of `squeue --json` that we read, in every shape from Slurm 22.05 to 26.05."""

import os
from typing import Any

import msgspec
from msgspec import Raw, Struct

_NO_VALUE = 0xFFFFFFFE  # older versions print their marks for "unset" and "infinite" as numbers


class Wrapped(Struct, gc=False):
    set: bool = False
    infinite: bool = False
    number: int = 0


Number = Wrapped | int | None


def number(value: Number) -> int | None:
    if isinstance(value, Wrapped):
        value = value.number if value.set and not value.infinite else None
    return value if value is not None and 0 <= value < _NO_VALUE else None


class StepId(Struct, gc=False):
    sluid: str | None = None


class Record(Struct, gc=False):
    job_id: int
    job_state: str | list[str]
    start_time: Number
    # Without these we could not tell that an id names more than one job.
    array_job_id: Number
    array_task_id: Number
    het_job_id: Number
    het_job_offset: Number
    cron: str | None = None  # absent before 23.02
    step_id: StepId | None = None
    restart_cnt: int = 0
    state_reason: str = ""
    user_name: str | None = None
    user_id: int | None = None
    name: str | None = None
    comment: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    resv_name: str | None = None
    batch_flag: bool | None = None
    batch_host: str | None = None
    nodes: str | None = None
    node_count: Number = None
    cpus: Number = None
    tasks: Number = None
    tasks_per_tres: Number = None  # absent before 23.02
    sockets_per_node: Number = None
    shared: str | list[str] | None = None  # always empty from 26.05
    submit_time: Number = None
    end_time: Number = None
    suspend_time: Number = None
    pre_sus_time: Number = None
    time_limit: Number = None
    exit_code: Raw = Raw(b"null")  # needed only for an ended job
    gres_detail: list[str | None] | None = None
    job_resources: Raw = Raw(b"null")  # bulky, and needed only for a job on several nodes or with spare GPUs
    flags: Raw = Raw(b"")  # only searched, for one flag
    memory_per_tres: str | None = None
    tres_alloc_str: str | None = None
    tres_req_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None


class SqueueReply(Struct):
    jobs: list[Raw]  # decoded one by one, so that an odd job does not hide the others
    errors: list[dict[str, Any]] = []  # with slurmctld down, squeue can exit 0 and list no jobs


_decoder = msgspec.json.Decoder(Record)


def decode_record(raw: Raw) -> Record:
    try:
        return _decoder.decode(raw)
    except (ValueError, msgspec.DecodeError):  # Slurm passes on whatever bytes the owner typed
        return _decoder.decode(bytes(raw).decode(errors="replace"))


def has_default_memory(record: Record) -> bool:
    """True if Slurm's flags are given, and the job used none of --mem, --mem-per-cpu and --mem-per-gpu."""
    flags = bytes(record.flags)
    asked = b"JOB_MEM_SET" in flags or b"EXACT_MEMORY_REQUESTED" in flags or record.memory_per_tres
    return flags.startswith(b"[") and not asked


class _ExitSignal(Struct):
    id: Number = None


class _ExitStatus(Wrapped):
    """23.02 wraps the status that wait(2) gives. Later versions take it apart."""

    return_code: Number = None
    signal: _ExitSignal | None = None


_exit_decoder: msgspec.json.Decoder[_ExitStatus | int | None] = msgspec.json.Decoder(_ExitStatus | int | None)


def exit_status(record: Record) -> tuple[int | None, int | None]:
    """The exit code and the signal, as Slurm gives them."""
    try:
        given = _exit_decoder.decode(record.exit_code)
    except (ValueError, msgspec.DecodeError):
        return None, None
    if isinstance(given, _ExitStatus) and not given.set:
        code = number(given.return_code)
        return code if code is not None and code <= 0xFF else None, number(given.signal.id) if given.signal else None
    if (status := number(given)) is None or status > 0xFFFF:
        return None, None
    if os.WIFEXITED(status):
        return os.WEXITSTATUS(status), None
    return None, os.WTERMSIG(status) if status <= 0xFF else None  # a larger one is an error number of Slurm's


class _Cpus(Struct):
    count: int


class _Core(Struct):
    status: list[str] = []


class _Socket(Struct):
    cores: list[_Core] = []


class _Node(Struct):
    name: str
    cpus: _Cpus
    sockets: Raw = Raw(b"[]")


class _Nodes(Struct):
    allocation: list[_Node]
    whole: bool = False


class _OldSocket(Struct):
    cores: dict[str, str] = {}


class _OldNode(Struct):
    nodename: str
    sockets: dict[str, _OldSocket] = {}


class _Resources(Struct):
    nodes: _Nodes | str | None = None
    allocated_nodes: list[_OldNode] = []  # before 24.05


def cpus_by_node(record: Record) -> dict[str, int | None]:
    """In the order of `gres_detail`. Empty if the record does not say."""
    resources = _resources(record)
    if isinstance(resources.nodes, _Nodes):
        return {node.name: node.cpus.count for node in resources.nodes.allocation}
    cores = {node.nodename: sum(len(s.cores) for s in node.sockets.values()) for node in resources.allocated_nodes}
    threads, rest = divmod(number(record.cpus) or 0, sum(cores.values()) or 1)
    return {node: None if rest else count * threads or None for node, count in cores.items()}


def threads_per_core(record: Record) -> int | None:
    """How many CPUs the job is charged for each core that it holds. None if the record does not say."""
    resources = _resources(record)
    if isinstance(resources.nodes, _Nodes):
        cores = sum(map(_cores_held, resources.nodes.allocation))
    else:
        cores = sum(len(socket.cores) for node in resources.allocated_nodes for socket in node.sockets.values())
    threads, rest = divmod(number(record.cpus) or 0, cores) if cores else (0, 0)
    return None if rest else threads or None


def _cores_held(node: _Node) -> int:
    try:
        sockets = msgspec.json.decode(node.sockets, type=list[_Socket])
    except msgspec.DecodeError:
        return 0
    return sum("ALLOCATED" in core.status for socket in sockets for core in socket.cores)


def has_whole_nodes(record: Record) -> bool:
    """Whether `--exclusive`, or its partition's OverSubscribe=EXCLUSIVE, may apply to the job."""
    if record.shared in ("none", ["none"]):
        return True
    nodes = _resources(record).nodes
    # Before 24.05, OverSubscribe=FORCE hides `--exclusive`, although the job still gets every GPU.
    return nodes.whole if isinstance(nodes, _Nodes) else record.shared in ("shared", ["oversubscribe"])


def _resources(record: Record) -> _Resources:
    try:
        return msgspec.json.decode(record.job_resources, type=_Resources)
    except msgspec.DecodeError:
        return _Resources()
