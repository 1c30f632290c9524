"""A look at a job's processes: what `jobwarden why` and `jobwarden run` show, and their JSON.

The text in it comes from the job, and is untrusted. Nodes of another release send it, so new fields need defaults.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

_LIBRARY = re.compile(r"^<frozen |/lib(?:64)?/python[0-9.]+t?/(?:(?:site|dist)-packages/)?|/(?:site|dist)-packages/")


class Frame(Struct, frozen=True):
    function: str
    file: str
    line: int
    source: str = ""  # the line's text, for the owner's files that have not changed since the process began

    @property
    def in_library(self) -> bool:
        return bool(_LIBRARY.search(self.file))

    @property
    def short_file(self) -> str:
        """A library's file from its package on, and any other by its name."""
        return _LIBRARY.split(self.file)[-1].removesuffix(">") if self.in_library else self.file.rpartition("/")[2]


def own_frame(stack: Sequence[Frame]) -> Frame:
    """The innermost frame in the owner's code, or else the innermost."""
    return next((frame for frame in reversed(stack) if not frame.in_library), stack[-1])


class Wait(Struct, frozen=True):
    kind: str  # docs/why.md lists them
    text: str  # completes "It ...", as in "waits for a lock on /data/db"


class Thread(Struct, frozen=True, kw_only=True):
    tid: int | None  # None for a Python thread that could not be matched to one of the kernel's
    name: str
    wait: Wait
    wchan: str = ""  # the kernel function that it sleeps in
    stack: list[Frame] = []  # outermost first


class Process(Struct, frozen=True, kw_only=True):
    pid: int
    parent: int
    name: str
    command: str = ""
    rank: int | None = None
    busy_cpus: float | None = None  # during the look
    threads: list[Thread] = []  # the main one is first
    connections: list[str] = []
    ptrace_barred: bool = False
    no_stack: str = ""  # why a Python process has none, if ptrace is not the cause


class NodeLook(Struct, frozen=True, kw_only=True):
    node: str
    problem: str = ""  # why the node could not be looked at
    oom_kills: int | None = None
    processes: list[Process] = []


class Place(Struct, frozen=True):
    node: str
    pid: int
    rank: int | None


class Group(Struct, frozen=True, kw_only=True):
    """Processes of one program that are at the same point."""

    members: list[Place]
    example: Process  # the first member
    role: str  # main, worker (started by a process of the same program), or launcher
    odd: bool = False  # most others of its program and role are together at another point
    hint: str = ""


class Look(Struct, frozen=True, kw_only=True):
    jobid: str
    at: float  # Unix seconds
    groups: list[Group]  # the most telling first
    nodes: list[NodeLook]


class HotLine(Struct, frozen=True):
    frame: Frame
    share: float  # of the Python code's busy time, with what the line calls in libraries
