"""The admins' protections. Like the pause they have a file of their own, so `protect` needs no evaluator."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import JobwardenError
from jobwarden.model.job import Job
from jobwarden.model.units import DAY, format_time
from jobwarden.policy.protections import Protection
from jobwarden.system.files import write_atomically

FILE_NAME = "protections.json"
KEPT_FOR = 90 * DAY  # after its end, so that an evaluator that was down still puts it in the audit trail
MOST_PROTECTIONS = 1000


class ProtectionsError(JobwardenError):
    """It is not known who is protected, so nobody may be warned or cancelled."""


def read_protections(state_dir: Path) -> tuple[Protection, ...]:
    """Those that have ended too, oldest first."""
    path = state_dir / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=tuple[Protection, ...])
    except FileNotFoundError:
        return ()
    except (OSError, ValueError) as error:
        raise ProtectionsError(f"cannot read {path}: {error}; mend it, or remove it and protect again") from error


def may_be_protected(job: Job, state_dir: Path, wall: float) -> bool:
    """By the file as it is now."""
    try:
        return any(each.in_force(wall) and each.covers(job) for each in read_protections(state_dir))
    except ProtectionsError:
        return True


@contextmanager
def edit_protections(state_dir: Path, now: float) -> Iterator[list[Protection]]:
    """Saves the list afterwards. Two admins at once take turns."""
    directory = os.open(state_dir, os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        protections = [each for each in read_protections(state_dir) if now < (each.lifted_at or each.until) + KEPT_FOR]
        before = len(protections)
        yield protections
        if len(protections) > before and sum(each.in_force(now) for each in protections) > MOST_PROTECTIONS:
            raise JobwardenError(f"nothing changed: {MOST_PROTECTIONS} protections are in force; use `exempt` for more")
        write_atomically(state_dir / FILE_NAME, msgspec.json.encode(protections))
    finally:
        os.close(directory)


def events(protections: Sequence[Protection]) -> Iterator[tuple[str, Protection, Action]]:
    """Each protection and each lifting as the audit trail has it, with a name that tells it from all others."""
    for each in protections:
        about = Action(at=each.at, kind=Kind.PROTECT, outcome=Outcome.DONE, actor=each.by, detail=str(each))
        about.jobid, about.user = each.name if each.kind == "job" else None, each.name if each.kind == "user" else None
        yield f"protect {each.at} {each.name}", each, about
        if each.lifted_at is not None:
            detail = f"{each.kind} {each.name} is no longer protected; it was to last until {format_time(each.until)}"
            lift = msgspec.structs.replace(
                about, at=each.lifted_at, kind=Kind.LIFT, actor=each.lifted_by, detail=detail
            )
            yield f"lift {each.at} {each.name}", each, lift
