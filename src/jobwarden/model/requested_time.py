"""An amount of time as a job's owner writes it: with units, or as the scheduler takes a time limit.

Where text has two readings, the longer counts. Where it may mean more than can be read, it is not read at all.
"""

import re

from jobwarden.model.units import DAY, HOUR, LONGEST_DURATION, MINUTE

_SECONDS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_NEXT_SMALLER = {"w": DAY, "d": HOUR, "h": MINUTE, "m": 1, "s": 1}

_NUMBER = r"[0-9]++(?:\.[0-9]++)?"
_UNIT = r"(?:weeks?|wks?|w|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![^\W\d_])"
_AND = r"[\s,+&:_-]{0,3}(?:(?:and|plus) )?"
_PART = rf"({_NUMBER})\s?({_UNIT})"
_FLAGS = re.IGNORECASE

_UNLIMITED = re.compile(r"(?:unlimited|infinite)\b", _FLAGS)
_WITH_UNITS = re.compile(rf"{_PART}(?:{_AND}{_PART}){{0,7}}", _FLAGS)
# As in `1h30` and `1 day, 2:00:00`, but not `2h 30 samples`.
_REMAINDER = re.compile(
    rf"{_AND}(?P<clock>[0-9]++(?::[0-9]++){{1,2}})|(?:|{_AND}(?=[0-9.]++(?!\s?\w)))(?P<number>{_NUMBER})", _FLAGS
)
_CLOCK = re.compile(r"(?:([0-9]++)-)?([0-9]++(?::[0-9]++){0,2})")

# What can make a time longer than its readable start: `2h x3`, `1h to 2h`, `1 hour and a half`, `1d 2 months`.
MORE_TIME = (
    rf"(?:\s?[x*/~.:-]{{1,2}}\s?[0-9]| (?:to|or) [0-9]| and (?:a )?(?:half|quarter)"
    rf"|{_AND}{_NUMBER}\s?(?:{_UNIT}|month|year))"
)
_MORE_TIME = re.compile(rf"[^\W_]|{MORE_TIME}", _FLAGS)
# Any word after a bare number may be a unit that is not known here, but for those that begin a remark.
_REMARK = r"(?:please|thanks?|for|because|since|while|waiting)\b|[\w-]++[=:]"
_MAYBE_UNIT = re.compile(rf"[,'][0-9]|[\s_-]++(?!{_REMARK})\w", _FLAGS)
_LONG_UNIT = re.compile(r"\s(?:d|days?|w|wks?|weeks?|months?|years?)\b|,[0-9]", _FLAGS)


def read_time(text: str) -> tuple[float, str] | None:
    """The seconds that `text` begins with, and the rest of it. None if it is not plain how many are meant."""
    if match := _UNLIMITED.match(text):
        seconds = float(LONGEST_DURATION)
    elif match := _WITH_UNITS.match(text):
        parts = re.findall(_PART, match[0].casefold())
        seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in parts)
        if parts and (remainder := _REMAINDER.match(text, match.end())):
            match, number = remainder, remainder["number"]
            seconds += float(number) * _NEXT_SMALLER[parts[-1][1][0]] if number else _clock(remainder["clock"])
    elif match := _CLOCK.match(text):
        bare = match[0].isdigit()
        if (_MAYBE_UNIT if bare else _LONG_UNIT).match(text, match.end()):
            return None
        seconds = float(match[0]) * MINUTE if bare else float(match[1] or 0) * DAY + _clock(match[2])
    else:
        return None
    rest = text[match.end() :]
    # Zero is no time to most people, and no limit to Slurm.
    return None if not seconds or _MORE_TIME.match(rest) else (min(seconds, LONGEST_DURATION), rest)


def parse_time(text: str) -> float:
    """The seconds in text that holds nothing else."""
    read = read_time(text.strip())
    if read is None or read[1]:
        raise ValueError(f"{text[:40]!r} is not a duration above zero: write one such as 2h, 1h30m, 1w or 02:00:00")
    return read[0]


def _clock(text: str) -> float:
    """`H`, `H:M` or `H:M:S`. Slurm reads `1:30` as minutes and seconds, but LSF's hours and minutes are longer."""
    return sum(float(number) * size for number, size in zip(text.split(":"), (HOUR, MINUTE, 1), strict=False))
