"""The signal that an owner asks for with `jobwarden:signal=[B:]SIG@SECONDS`, in the notation of `sbatch --signal`."""

import re
from signal import Signals
from typing import NamedTuple

from jobwarden.model.job import Job
from jobwarden.model.requested_time import parse_time
from jobwarden.model.rule import Rule
from jobwarden.model.text import printable

SIGNAL_TOKEN = "jobwarden:signal="
USUAL_WAIT = 60  # seconds, as in sbatch
# Those that a program can catch in order to save. Slurm gives KILL, STOP and CONT meanings of its own.
SIGNALS = ("HUP", "INT", "QUIT", "ABRT", "USR1", "USR2", "ALRM", "TERM", "URG", "XCPU")

_NAMES = {spelling: name for name in SIGNALS for spelling in (name, f"SIG{name}", str(Signals[f"SIG{name}"].value))}
_TOKEN = re.compile(rf"{SIGNAL_TOKEN}\s?[^\s;,]{{0,60}}", re.IGNORECASE)
_VALUE = re.compile(r"(?:([RB]{1,2}):)?(\w+)(?:@(\S+))?")


class SignalRequest(NamedTuple):
    name: str  # one of SIGNALS
    script_only: bool
    wait: float  # seconds to save


def signal_request(rule: Rule, job: Job) -> SignalRequest | None:
    """The comment's last readable token, with its wait cut to what the rule allows."""
    asked = [request for token in _TOKEN.findall(job.comment) if (request := _read(token, job))]
    if not asked or not rule.max_signal_wait:
        return None
    return asked[-1]._replace(wait=min(asked[-1].wait, rule.max_signal_wait))


def unreadable_signal(job: Job) -> str | None:
    """The first token that is ignored, as its owner wrote it."""
    return next((printable(token) for token in _TOKEN.findall(job.comment) if not _read(token, job)), None)


def _read(token: str, job: Job) -> SignalRequest | None:
    match = _VALUE.fullmatch(token[len(SIGNAL_TOKEN) :].strip("\"' .").upper())
    if not match or match[2] not in _NAMES:
        return None
    script_only, wait = "B" in (match[1] or ""), match[3] or str(USUAL_WAIT)
    if script_only and job.interactive:
        return None  # it has no script, and its steps may not handle the signal
    try:
        return SignalRequest(_NAMES[match[2]], script_only, parse_time(f"{wait}s" if wait.isdigit() else wait))
    except ValueError:
        return None
