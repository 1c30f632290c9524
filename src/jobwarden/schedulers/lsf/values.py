"""The many ways that bjobs spells a value. Each reader gives None for text that it does not know."""

import re
from collections import Counter
from datetime import datetime

from jobwarden.model.hosts import short_host

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = re.compile(r"(\w{3}) +(\d\d?) (\d\d?):(\d\d)(?::(\d\d))?(?: (\d{4}))?(?: [LEX])?", re.ASCII)
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]+)?"
_HOST = r"\w[\w.-]*"
_CLOCK_SLACK = 2 * 86400  # covers skew and a wrong time zone


def timestamp(text: str, *, not_after: float) -> float | None:
    """Local time. Where the year is left out, it is the last one that puts the moment before `not_after`."""
    match = _TIME.fullmatch(text)
    if not match or match[1] not in _MONTHS:
        return None
    day, hour, minute, second = (int(part or 0) for part in match.group(2, 3, 4, 5))
    latest = max(not_after, 0) + _CLOCK_SLACK
    this_year = datetime.fromtimestamp(latest).year
    for year in [int(match[6])] if match[6] else range(this_year, this_year - 9, -1):
        try:
            moment = datetime(year, _MONTHS.index(match[1]) + 1, day, hour, minute, second).timestamp()
        except ValueError:  # 29 February
            continue
        if match[6] or moment <= latest:
            return moment
    return None


def seconds(text: str) -> float | None:
    """`5400 second(s)`, `17` or `01:30:00`."""
    if match := re.fullmatch(rf"({_NUMBER})(?: second\(s\))?", text):
        return float(match[1])
    if match := re.fullmatch(rf"([0-9]{{1,9}}):([0-9]{{2}}):({_NUMBER})", text):
        return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    return None


def run_limit(text: str) -> float | None:
    """Seconds, from minutes (`360.0`, `360.0/gpu01`) or `06:00:00`."""
    limit = text.partition("/")[0]
    return (float(limit) * 60 if re.fullmatch(_NUMBER, limit) else seconds(limit)) or None


def size(text: str, default_unit: str = "") -> int | None:
    """Bytes, from `1.2 Gbytes`, `4 G`, or a bare number in the cluster's LSF_UNIT_FOR_LIMITS."""
    match = re.fullmatch(rf"({_NUMBER}) ?([KMGTPE])(?:B|bytes)?", text + default_unit * text[-1:].isdigit())
    return int(float(match[1]) * 1024 ** " KMGTPE".index(match[2])) if match else None


def count(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) else None


def yes_or_no(text: str) -> bool | None:
    return {"y": True, "yes": True, "n": False, "no": False}.get(text.lower())


def slots_by_host(text: str) -> dict[str, int] | None:
    """`gpu01:gpu01` or `48*gpu01:48*gpu02`, by short host name."""
    slots: Counter[str] = Counter()
    for entry, repeats in Counter(text.split(":")).items():
        if not (match := re.fullmatch(rf"(?:([0-9]{{1,9}})\*)?({_HOST})", entry)):
            return None
        slots[short_host(match[2])] += int(match[1] or 1) * repeats
    return slots


def gpus_by_host(text: str) -> dict[str, tuple[str, ...]] | None:
    """`gpu01:0,1,0,1;gpu02:2`, where ids repeat for each task. A MIG entry (`2:1/0`) does not identify its slice."""
    gpus: dict[str, set[int]] = {}
    for entry in filter(None, text.split(";")):
        if not (match := re.fullmatch(rf"({_HOST}):([0-9]{{1,4}}(?:,[0-9]{{1,4}})*)", entry)):
            return None
        gpus.setdefault(short_host(match[1]), set()).update(map(int, match[2].split(",")))
    return {host: tuple(map(str, sorted(ids))) for host, ids in gpus.items()}
