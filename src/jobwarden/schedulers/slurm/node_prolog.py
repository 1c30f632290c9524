"""The files that deploy/slurm/jobwarden-prolog leaves on a node."""

import os
import re
from pathlib import Path

from jobwarden.model.hosts import expand_hosts
from jobwarden.schedulers.node import Grant, PrologNote

_LARGEST_FILE = 256 * 1024
_MOST_NODES = 100_000


def read_prolog_note(path: Path, node: str) -> PrologNote | None:
    """None unless the file is whole, and no job's owner could have written it."""
    try:
        if not _is_guarded(path.parent.lstat()) or not _is_guarded(status := path.lstat()):
            return None
        with path.open(errors="replace") as file:
            lines = file.read(_LARGEST_FILE).removesuffix("\n").split("\n")
    except OSError:
        return None
    if lines[-1:] != ["END"]:
        return None
    variables = {name: value for name, _, value in (line.partition("=") for line in lines)}
    return PrologNote(_grant(variables, node), status.st_mtime)


def _is_guarded(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def _grant(variables: dict[str, str], node: str) -> Grant:
    numbers, visible = _split(variables.get("SLURM_JOB_GPUS", "")), _split(variables.get("CUDA_VISIBLE_DEVICES", ""))
    listed = all(number.isdecimal() for number in numbers) and bool(numbers or not visible)
    named = len(visible) == len(numbers) and any(name.startswith(("GPU-", "MIG-")) for name in visible)
    return Grant(
        user=variables.get("SLURM_JOB_USER", ""),
        uid=_count(variables.get("SLURM_JOB_UID", "")),
        account=variables.get("SLURM_JOB_ACCOUNT", ""),
        partition=variables.get("SLURM_JOB_PARTITION", ""),
        restarts=_count(variables.get("SLURM_JOB_RESTART_COUNT", "")),
        cpus=_cpus_here(variables.get("SLURM_JOB_CPUS_PER_NODE", ""), variables.get("SLURM_JOB_NODELIST", ""), node),
        gpus=numbers if listed else None,
        uuids=dict(zip(numbers, visible, strict=True)) if named else {},
    )


def _cpus_here(per_node: str, nodelist: str, node: str) -> int | None:
    """From `72(x2),36`, which follows the order of the node list. Slurm 22.05 does not give that list."""
    counts: list[int] = []
    for count, repeats in re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,5})\))?", per_node):
        counts += [int(count)] * min(int(repeats or 1), _MOST_NODES - len(counts))
    if len(set(counts)) == 1:
        return counts[0]
    try:
        return dict(zip(expand_hosts(nodelist), counts, strict=True)).get(node)
    except ValueError:
        return None


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None
