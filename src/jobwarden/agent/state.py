"""What the agent remembers over a restart. Later versions must go on reading this format."""

import logging
import secrets
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from jobwarden.config.agent import GpuNumbering
from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.readings import Values
from jobwarden.model.units import MIB
from jobwarden.schedulers.node import Grant
from jobwarden.system.files import write_atomically

log = logging.getLogger(__name__)

LISTED = "listed:"  # begins the key of a run with no cgroup
_LARGEST_FILE = 64 * MIB


def new_epoch() -> str:
    return secrets.token_hex(6)


class HeldGpu(Struct):
    number: str  # the scheduler's
    model: str
    sliced: bool
    counters: GpuCounters = field(default_factory=GpuCounters)


class RunState(Struct, kw_only=True, omit_defaults=True):
    """Times are monotonic, and hold for one boot."""

    key: str
    born: float
    seen: float
    epoch: str = field(default_factory=new_epoch)
    grant: Grant | None = None
    held: dict[str, HeldGpu] | None = None  # by UUID; None until the mapping is proven
    used: set[str] = set()  # every GPU on which a process of the run was seen
    allowed: set[str] = set()  # every AMD GPU that a process of the run could open
    unowned_work: dict[str, float] = {}  # by another GPU's UUID, when it last did work that may have been the run's
    untouched: bool = False  # the run has never had a process here
    outside_cpu: float = 0.0  # seconds of work that may be the run's, and that its cgroup does not show
    published: Values = {}  # its counters as last served


class AgentState(Struct, kw_only=True):
    version: Literal[1]
    boot: str
    cluster: str = ""
    gpu_numbering: GpuNumbering = "auto"  # under which the runs' GPUs were identified
    runs: dict[str, RunState] = {}


class StateFile:
    def __init__(self, directory: Path, boot: str, gpu_numbering: GpuNumbering = "auto") -> None:
        self._path, self._boot, self._numbering = directory / "agent-state.json", boot, gpu_numbering

    def load(self) -> AgentState:
        """Never fails: to lose the state costs no more than new epochs."""
        try:
            with self._path.open("rb") as file:
                state = msgspec.json.decode(file.read(_LARGEST_FILE), type=AgentState)
            if state.gpu_numbering != self._numbering:  # what was counted may have been a neighbour's
                for run in state.runs.values():
                    run.epoch, run.held = new_epoch(), None
            return state if state.boot == self._boot else AgentState(version=1, boot=self._boot, cluster=state.cluster)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            log.warning("cannot use %s, so the counters start again: %s", self._path, error)
        return AgentState(version=1, boot=self._boot)

    def save(self, cluster: str, runs: dict[str, RunState]) -> None:
        """No sync, since nothing in the file outlives a boot."""
        state = AgentState(version=1, boot=self._boot, cluster=cluster, gpu_numbering=self._numbering, runs=runs)
        write_atomically(self._path, msgspec.json.encode(state), 0o600, sync=False)

    def discard(self) -> bool:
        """Whether no file is left."""
        try:
            self._path.unlink(missing_ok=True)
        except OSError:
            return False
        return True
