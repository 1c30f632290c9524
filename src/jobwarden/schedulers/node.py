"""What the agent can learn of a scheduler on its own node, without asking the controller."""

import os
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from jobwarden.config.agent import GpuNumbering


class Gpu(Protocol):
    """A card or a MIG slice, as `probes.gpus.Device` describes it."""

    @property
    def uuid(self) -> str: ...
    @property
    def index(self) -> int: ...
    @property
    def minor(self) -> int | None: ...
    @property
    def card(self) -> str | None: ...
    @property
    def gpu_instance(self) -> int | None: ...
    @property
    def compute_instance(self) -> int | None: ...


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


class NodeFacts(Protocol):
    def cluster(self) -> str | None: ...

    def prolog_note(self, jobid: str) -> PrologNote | None:
        """What a hook of root's recorded when some run of this job began here."""

    def gpu_numbers(self, gpus: Sequence[Gpu], *, shared: bool) -> dict[str, str]:
        """The UUID for each of the scheduler's numbers whose meaning is proven."""

    def conf_problem(self) -> str | None:
        """Why the scheduler's files on this node say nothing of its GPUs."""


class CgroupNames(Protocol):
    def cgroup_roots(self, tree: str) -> list[str]:
        """The scheduler's own directories in one mounted hierarchy."""

    def job_cgroups(self, root: str) -> Iterator[os.DirEntry[str]]: ...

    def job_id(self, directory: str) -> str | None:
        """The raw id. None if it cannot be told yet."""

    def is_helper(self, pid: int) -> bool:
        """Whether this process in a job's cgroup is the scheduler's own."""


class NodeScheduler(NodeFacts, CgroupNames, Protocol):
    pass


class PlainNode:
    """The `NodeFacts` of a node with no prolog and no scheduler's files to read."""

    def __init__(self, numbering: GpuNumbering) -> None:
        self._numbering = numbering

    def cluster(self) -> str | None:
        return None

    def prolog_note(self, jobid: str) -> PrologNote | None:
        return None

    def gpu_numbers(self, gpus: Sequence[Gpu], *, shared: bool) -> dict[str, str]:
        return card_numbers(gpus, self._numbering)

    def conf_problem(self) -> str | None:
        return None


def card_numbers(gpus: Sequence[Gpu], numbering: GpuNumbering) -> dict[str, str]:
    """Numbers that count whole cards. With no setting, they hold only where both ways of counting agree."""
    cards = [gpu for gpu in gpus if gpu.card is None]
    match numbering:
        case tuple():
            return {str(number): uuid for number, uuid in enumerate(numbering)}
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
