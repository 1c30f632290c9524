"""Host lists such as `gpu[01-04,9],login1`."""

import re
from itertools import product
from math import prod

MOST_HOSTS = 200_000

_NAME = r"(?:[\w.-]|\[[0-9,-]+\])+"
_PATTERN = r"(?![0-9]+\*)(?:[\w.*?-]|\[[0-9,-]+\])+"  # 4*gpu01 is how LSF shows four slots


def expand_hosts(hostlist: str, *, wildcards: bool = False) -> list[str]:
    """The names in the order written, which is the order of Slurm's per-node fields."""
    one = _PATTERN if wildcards else _NAME
    if not re.fullmatch(f"{one}(?:,{one})*", hostlist):
        raise ValueError(f"{hostlist[:60]!r} is not a host list such as gpu[01-04],login1")
    hosts: list[str] = []
    for name in re.findall(one, hostlist):
        pieces = [_numbers(piece) if odd % 2 else [piece] for odd, piece in enumerate(re.split(r"[\[\]]", name))]
        _refuse_too_many(len(hosts) + prod(map(len, pieces)))
        hosts += map("".join, product(*pieces))
    return hosts


def short_host(name: str) -> str:
    return name.partition(".")[0]


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not match or not span:
            raise ValueError(f"[{ranges[:60]}] is not a rising range such as [01-04,9]")
        _refuse_too_many(len(numbers) + len(span))
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _refuse_too_many(count: int) -> None:
    if count > MOST_HOSTS:
        raise ValueError(f"a host list may name at most {MOST_HOSTS:,} hosts")
