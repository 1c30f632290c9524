"""Slurm's notations for GPUs and other trackable resources. Jobs repeat them, so answers are cached."""

import re
from functools import lru_cache
from typing import NamedTuple

_MOST_GPUS = 1024  # on one node
_ENTRY = re.compile(r"(?:[^,(]|\([^)]*\))+")
_GPU_ENTRY = re.compile(r"(?:gres[:/])?(gpu|shard|mps)(?![^:=(])([^(]*)(?:\((.*)\))?")
_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")
_USED_OF_TOTAL = re.compile(r"([0-9]{1,9})/[0-9]+")


class AllocatedGpus(NamedTuple):
    indexes: tuple[str, ...] = ()
    shared: bool = False
    complete: bool = True  # the indexes name every GPU that the entry counts


@lru_cache(maxsize=4096)
def node_gpus(detail: str) -> AllocatedGpus:
    """One node's `gres_detail`, such as `gpu:h100:2(IDX:0,3)` or `shard:2(0/4,2/4)`."""
    indexes: set[int] = set()
    shared, complete = False, True
    for kind, count, devices in _gpu_entries(detail):
        found = _indexes(devices)
        indexes.update(found)
        shared |= kind != "gpu"
        complete &= bool(found) and (kind != "gpu" or count in (None, len(found)))
    return AllocatedGpus(tuple(map(str, sorted(indexes))), shared, complete)


@lru_cache(maxsize=4096)
def names_gpus(tres: str) -> bool:
    """Whether a request such as `gres/gpu:h100:2` or `cpu=4,gres/shard=1` is for any GPU or part of one."""
    return bool(_gpu_entries(tres))


@lru_cache(maxsize=4096)
def whole_gpus(tres: str) -> int:
    """How many a request such as `gres/gpu:h100:2,gres/gpu:a100` is for. Shards and MPS do not count."""
    return sum(count or 1 for kind, count, _ in _gpu_entries(tres) if kind == "gpu")


@lru_cache(maxsize=4096)
def shares_gpus(tres: str) -> bool:
    return any(kind != "gpu" for kind, _, _ in _gpu_entries(tres))


@lru_cache(maxsize=4096)
def gpu_total(tres: str) -> int | None:
    """Slurm gives this only where the site accounts for GPUs."""
    match = re.search(r"(?:^|,)gres/gpu=([0-9]{1,9})(?:,|$)", tres)
    return int(match[1]) if match else None


@lru_cache(maxsize=4096)
def cpu_total(tres: str) -> int | None:
    match = re.search(r"(?:^|,)cpu=([0-9]{1,9})(?:,|$)", tres)
    return int(match[1]) if match else None


@lru_cache(maxsize=4096)
def memory_bytes(tres: str) -> int | None:
    match = re.search(r"(?:^|,)mem=([0-9]{1,12}(?:\.[0-9]+)?)([KMGTP]?)(?:,|$)", tres)
    return int(float(match[1]) * 1024 ** " KMGTP".index(match[2] or "M")) or None if match else None


@lru_cache(maxsize=4096)
def lacks_memory(allocated: str) -> bool:
    """True where memory is not a consumable resource, as under CR_Core. Slurm then allots none, whatever was asked."""
    return "cpu=" in allocated and not re.search(r"(?:^|,)mem=", allocated)


def _gpu_entries(text: str) -> list[tuple[str, int | None, str]]:
    """Kind, count and what stands in brackets, for each entry that is not a count of zero."""
    entries = []
    for match in filter(None, map(_GPU_ENTRY.fullmatch, _ENTRY.findall(text))):
        count = re.search(r"[:=]([0-9]{1,9})$", match[2])
        entries.append((match[1], int(count[1]) if count else None, match[3] or ""))
    return [entry for entry in entries if entry[1] != 0]


def _indexes(devices: str) -> set[int]:
    """Empty unless the whole text is understood."""
    if devices.startswith("IDX:"):
        ranges = [_RANGE.fullmatch(part) for part in devices.removeprefix("IDX:").split(",")]
        spans = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in ranges if match]
        understood = len(spans) == len(ranges) and all(span and span.stop <= _MOST_GPUS for span in spans)
        return {index for span in spans for index in span} if understood else set()
    shares = [_USED_OF_TOTAL.fullmatch(part) for part in devices.split(",")]
    return {index for index, match in enumerate(shares) if match and int(match[1])} if all(shares) else set()
