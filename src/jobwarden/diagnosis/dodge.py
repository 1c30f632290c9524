"""A load that may be made to dodge the policy: it ends warning after warning, and holds almost no memory."""

from collections.abc import Sequence
from typing import NamedTuple

from jobwarden.model.action import Action, Kind
from jobwarden.model.metrics import Signal
from jobwarden.model.text import listed, printable
from jobwarden.model.units import GIB, format_bytes, format_duration
from jobwarden.model.usage import GpuUsage, Usage
from jobwarden.model.verdict import Status

WARNINGS_IN_A_ROW = 3  # an honest owner may well answer one or two with a small test
LITTLE_MEMORY, LITTLE_SHARE = 2 * GIB, 0.1  # of a GPU; both must hold


class LightLoad(NamedTuple):
    """What ended one warning."""

    jobid: str
    warned: float  # Unix seconds
    cleared: float
    memory_bytes: float  # the most that a GPU has held since the warning


def light_load(warning: Action, later: Sequence[Action], usage: Usage, age: float) -> LightLoad | None:
    """None unless use rose within the rule's window after the warning, with little memory then and ever since.

    `later` are the run's all-clears after it, and `age` is the run time at the warning.
    """
    if not (warning.verdict and warning.rule):
        return None
    own = (each for each in later if each.kind is Kind.ALL_CLEAR and each.verdict)
    clear = next((each for each in own if each.verdict and each.verdict.rule == warning.verdict.rule), None)
    if not (clear and clear.verdict and clear.verdict.status is Status.CLEAR):
        return None
    gpus = [gpu for node in usage.nodes.values() for uuid, gpu in node.gpus.items() if uuid in warning.verdict.accused]
    if not gpus or clear.at - warning.at > warning.rule["over"]:
        return None
    held = [bytes_held for gpu in gpus if (bytes_held := _little_held(gpu, usage.step, age)) is not None]
    return LightLoad(warning.jobid or "", warning.at, clear.at, max(held)) if len(held) == len(gpus) else None


def _little_held(gpu: GpuUsage, step: float, age: float) -> float | None:
    """The most memory since that run time, if it is known and little. Work on a shared GPU may be another job's."""
    highs, capacity = [held for at, held in gpu.memory_highs if at > age], gpu.last(Signal.GPU_MEMORY_TOTAL)
    if gpu.shared or not highs or not capacity:
        return None
    means = filter(None, gpu.memory.points()[int(age // step) + 1 :])  # these reach back before an agent's upgrade
    most = max([*highs, *means])
    return most if 0 < most <= min(LITTLE_MEMORY, LITTLE_SHARE * capacity) else None


def dodge_evidence(loads: Sequence[LightLoad]) -> str:
    jobids = list(dict.fromkeys(printable(load.jobid) for load in loads))
    whose = "this job" if len(jobids) == 1 else f"this owner, on jobs {listed(jobids)},"
    waits = listed([format_duration(load.cleared - load.warned) for load in loads])
    return (
        f"{len(loads)} warnings in a row to {whose} were each ended by a new load, after {waits}. "
        f"It held at most {format_bytes(max(load.memory_bytes for load in loads))} of GPU memory."
    )
