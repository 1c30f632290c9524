"""A job as its scheduler describes it."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr


class State(StrEnum):
    RUNNING = "RUNNING"  # also when stopped by a signal, which its owner can send
    SUSPENDED = "SUSPENDED"
    CHANGING = "CHANGING"  # holds its nodes while it starts, stops or resizes, or in a state we do not know
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    REQUEUED = "REQUEUED"
    ENDED = "ENDED"  # left the queue with no final state seen


LIVE_STATES = frozenset({State.RUNNING, State.SUSPENDED, State.CHANGING})

RunKey = tuple[str, int, float]


class Allocation(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a job holds on one node."""

    node: str
    cpus: int | None = None
    gpus: tuple[str, ...] = ()  # the scheduler's own numbers for them
    shared: bool = False  # other jobs may be given the same GPUs


class Job(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One run of a job that has started. Times are Unix seconds; None is unknown."""

    jobid: str  # as the scheduler shows it: 123, 123_4, 123+1, 7302[4]
    raw_id: str  # the agents' `jobid` label; never given to a command, since it can name a whole array
    user: str
    state: State
    started: float
    elapsed: float  # seconds run so far, without suspensions
    nodes: tuple[Allocation, ...] = ()  # the node that runs the script is first, where known
    restarts: int | None = None
    array: str | None = None  # the id of the array that this task belongs to
    name: str = ""
    comment: str = ""
    account: str = ""
    partition: str = ""
    qos: str = ""
    reservation: str = ""
    interactive: bool | None = None
    submitted: float | None = None
    ended: float | None = None
    last_suspend: float | None = None  # changes with each suspension, even one between two queries
    time_limit: float | None = None  # seconds
    cpus: int | None = None
    tasks: int | None = None  # how many processes the scheduler was asked to place
    asked_cpus: int | None = None  # where it is known to have been given more than it asked for
    threads_per_core: int | None = None  # how many CPUs the scheduler counts for a core, where that was looked up
    memory_bytes: int | None = None  # asked for, over all nodes
    memory_unscheduled: bool = False  # the site hands out no memory, so a limit on the job's cgroup is not a request
    default_memory: bool = False  # it is known to have asked for no amount of memory
    cpu_seconds: float | None = None  # the scheduler's own count, where it gives one
    exit_code: int | None = None  # None while it is live, and if a signal ended it
    exit_signal: int | None = None
    oom_killed: bool = False  # the scheduler says that it, or a step of it, was killed for lack of memory
    owner_unknown: bool = False  # `user` is a bare uid, since its name could not be looked up
    unlisted_gpus: bool = False  # it holds GPUs that `nodes` does not name, so they cannot be accounted for
    unasked_gpus: int = 0  # how many of its GPUs it did not ask for, and holds only because of `--exclusive`
    protected: str | None = None  # why cancelling this id would touch more than this job

    def __post_init__(self) -> None:
        if self.memory_bytes and self.memory_bytes >= 2**63:  # an owner may ask for more than the ledger can store
            force_setattr(self, "memory_bytes", None)

    @property
    def key(self) -> RunKey:
        """Tells runs apart, although a requeue keeps the id and ids are reused."""
        return self.raw_id, self.restarts or 0, self.started

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def gpu_count(self) -> int:
        return sum(len(node.gpus) for node in self.nodes)

    @property
    def holds_gpus(self) -> bool:
        return self.unlisted_gpus or any(node.gpus for node in self.nodes)


class Queue(Struct, frozen=True):
    jobs: list[Job]  # live ones, and those that ended lately
    waiting: frozenset[str] = frozenset()  # partitions where a pending job waits for GPUs to come free
