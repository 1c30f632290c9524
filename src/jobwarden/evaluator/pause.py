"""The admin's switch. It is a file of its own, so that it works whatever state the evaluator and ledger are in."""

from pathlib import Path

import msgspec
from msgspec import Struct

from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import format_time
from jobwarden.system.files import write_atomically

FILE_NAME = "pause.json"


class PauseSwitch(Struct, frozen=True):
    """The last `pause` or `resume`."""

    paused: bool = False
    at: float = 0.0
    by: str = ""
    reason: str = ""
    until: float | None = None

    def stops(self, wall: float) -> bool:
        return self.paused and (self.until is None or wall < self.until)

    def __str__(self) -> str:
        until = f" until {format_time(self.until)}" if self.until else ""
        reason = f": {self.reason}" if self.reason else ""
        return f"{'paused' if self.paused else 'resumed'} by {self.by}{until}{reason}"


def read_switch(state_dir: Path, last_at: float = 0.0) -> PauseSwitch:
    """A file that is missing or unreadable is no admin's word, and so keeps the time of the last one."""
    path = state_dir / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=PauseSwitch)
    except FileNotFoundError:
        return PauseSwitch(at=last_at)
    except (OSError, ValueError):
        return PauseSwitch(True, last_at, "jobwarden", f"{FILE_NAME} cannot be read; `jobwarden resume` replaces it")


def write_switch(state_dir: Path, switch: PauseSwitch) -> None:
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        write_atomically(state_dir / FILE_NAME, msgspec.json.encode(switch))
    except OSError as error:
        raise JobwardenError(f"nothing changed, since {state_dir} cannot be written: {error.strerror}") from error
