"""What the agent can learn of a scheduler on its own node, without asking the controller."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from jobwarden.config.agent import GpuNumbering
from jobwarden.model.check import Check
from jobwarden.model.readings import AMD_PREFIX

SET_NUMBERING = "set `gpu_numbering` to nvml, minor or a list of UUIDs, whichever the scheduler's numbers mean"
SET_AMD_NUMBERING = "set `gpu_numbering` to rsmi if the scheduler counts as rocm-smi does, or to a list of UUIDs"
LIST_UUIDS = "set `gpu_numbering` to the UUIDs of the scheduler's numbers 0, 1, 2 and so on"
MIXED = "the node has Instinct cards and other GPUs, and the scheduler's numbers may mean either"


class Gpu(Protocol):
    """A card or a slice, as `probes.gpus.Device` describes it."""

    @property
    def uuid(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def minor(self) -> int | None: ...
    @property
    def model(self) -> str: ...
    @property
    def card(self) -> str | None: ...
    @property
    def gpu_instance(self) -> int | None: ...
    @property
    def compute_instance(self) -> int | None: ...
    @property
    def bus_position(self) -> int | None: ...
    @property
    def among_others(self) -> bool: ...


class Grant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Whose a run is, and what the scheduler gave it on this node. None is unknown."""

    user: str = ""
    uid: int | None = None
    account: str = ""
    partition: str = ""
    restarts: int | None = None
    cpus: int | None = None
    gpus: tuple[str, ...] | None = None  # the scheduler's numbers
    uuids: dict[str, str] = {}  # by number, where the scheduler names them
    shared: bool = False


class PrologNote(Struct, frozen=True):
    grant: Grant
    written: float  # Unix seconds


class Numbering(Struct, frozen=True):
    uuids: dict[str, str]  # by each of the scheduler's numbers whose meaning is proven
    cause: str  # why a GPU is not among them, for the admin
    fix: str


class NodeFacts(Protocol):
    def name(self) -> str:
        """The node's name in the scheduler. It can change once the scheduler's daemon has started."""

    def cluster(self) -> str | None: ...

    def prolog_note(self, jobid: str) -> PrologNote | None:
        """What a hook of root's recorded when some run of this job began here."""

    def gpu_numbers(self, gpus: Sequence[Gpu], *, shared: bool) -> dict[str, str]:
        """The UUID for each of the scheduler's numbers whose meaning is proven."""

    def contains_jobs(self) -> bool:
        """Whether every job has a cgroup here from its start, even if it runs nothing here."""

    def gpu_nodes(self) -> int | None:
        """How many nodes of the cluster have GPUs, if that is known."""


class CgroupNames(Protocol):
    def cgroup_roots(self, tree: str) -> list[str]:
        """The scheduler's own directories in one mounted hierarchy."""

    def job_cgroups(self, root: str) -> Iterator[os.DirEntry[str]]: ...

    def job_id(self, directory: str) -> str | None:
        """The raw id. None if it cannot be told yet."""

    def is_helper(self, pid: int) -> bool:
        """Whether this process in a job's cgroup is the scheduler's own."""


class NodeScheduler(NodeFacts, CgroupNames, Protocol):
    def numbering(self, gpus: Sequence[Gpu], *, shared: bool) -> Numbering:
        """`gpu_numbers`, with the reason for what it leaves out."""

    def name_check(self) -> Check: ...

    def load_check(self, search_interval: float) -> Check:
        """What the agents' questions cost the scheduler, and how to lower that."""


class PlainNode:
    """The `NodeFacts` of a node with no prolog and no scheduler's files to read."""

    def __init__(self, numbering: GpuNumbering, name: str = "") -> None:
        self._numbering, self._name = numbering, name

    def name(self) -> str:
        return self._name

    def cluster(self) -> str | None:
        return None

    def prolog_note(self, jobid: str) -> PrologNote | None:
        return None

    def gpu_numbers(self, gpus: Sequence[Gpu], *, shared: bool) -> dict[str, str]:
        return card_numbers(gpus, self._numbering)

    def contains_jobs(self) -> bool:
        return False

    def gpu_nodes(self) -> int | None:
        return 1


def are_amd(gpus: Sequence[Gpu]) -> bool:
    return any(gpu.uuid.startswith(AMD_PREFIX) for gpu in gpus)


def are_mixed(gpus: Iterable[Gpu]) -> bool:
    return any(gpu.among_others for gpu in gpus)


def numbering_for(gpus: Sequence[Gpu], setting: GpuNumbering) -> GpuNumbering:
    """A setting for the other vendor's GPUs means `auto`, so that one file can serve a mixed cluster.

    So does any way of counting on a mixed node, since it does not say whose GPUs are counted.
    """
    if isinstance(setting, str) and are_mixed(gpus):
        return "auto"
    return "auto" if setting in (("nvml", "minor") if are_amd(gpus) else ("rsmi",)) else setting


def card_numbers(gpus: Sequence[Gpu], numbering: GpuNumbering) -> dict[str, str]:
    """Numbers that count whole cards. With no setting, they hold only where all ways of counting agree."""
    cards = [gpu for gpu in gpus if gpu.card is None]
    match numbering_for(gpus, numbering):
        case tuple() as uuids:
            return {str(number): uuid for number, uuid in enumerate(uuids)}
        case "rsmi":  # partitions take numbers too
            return {str(card.bus_position): card.uuid for card in cards} if len(cards) == len(gpus) else {}
        case "auto" if are_mixed(gpus):
            return {}
        case "auto" if are_amd(gpus):
            by_minor = enumerate(sorted(gpus, key=lambda gpu: gpu.minor or 0))
            if not all(number == gpu.index == gpu.bus_position for number, gpu in by_minor):
                return {}
        case "minor":
            return {str(card.minor): card.uuid for card in cards if card.minor is not None}
        case "auto" if any(gpu.index != gpu.minor for gpu in gpus):
            return {}
    return {str(card.index): card.uuid for card in cards}


def subdirectories(directory: str) -> list[os.DirEntry[str]]:
    """None at all for a directory that has just been removed."""
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
