"""Being inside a job: running a command in one, and what the one that we are in holds."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from jobwarden.model.job import Job


class Launch(Struct, frozen=True):
    stdout: bytes  # of all nodes, mixed by line
    complaint: str = ""  # why a node may have given nothing
    skipped: dict[str, str] = {}  # why, for each node that was not tried
    vacant: frozenset[str] = frozenset()  # nodes where the job runs nothing, which were left alone


class Share(Struct, frozen=True, kw_only=True):
    """What the job around this process gives it on this node. None is unknown."""

    scheduler: str
    jobid: str
    cpus: int | None = None
    memory_bytes: int | None = None
    gpus: int | None = None
    whole_job: bool = False  # False for one of several tasks or nodes


class Inside(Struct, frozen=True, kw_only=True):
    # Runs a command once on each of a job's nodes, as its owner and without its GPUs, given a timeout.
    launch: Callable[[Job, Sequence[str], float], Launch]
    # From this process's environment. None outside a job.
    share: Callable[[Mapping[str, str]], Share | None]
    # A pattern for the name of this job's cgroup.
    cgroup: Callable[[Job], str]
    launchers: tuple[str, ...]  # commands whose work is started by the scheduler's daemons
    node_variable: str = ""
    rank_variable: str = ""


def whole_number(environment: Mapping[str, str], name: str) -> int | None:
    text = environment.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
