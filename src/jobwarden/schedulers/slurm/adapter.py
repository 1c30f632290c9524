"""Slurm's entry points, and its lists of names."""

import re

from jobwarden.schedulers.adapter import Adapter
from jobwarden.schedulers.base import AccountedRun
from jobwarden.schedulers.commands import CommandRunner
from jobwarden.schedulers.slurm.inside import INSIDE
from jobwarden.schedulers.slurm.node import SlurmNode
from jobwarden.schedulers.slurm.sacct import runs_during
from jobwarden.schedulers.slurm.scheduler import Slurm

_PASSED = ("SLURM_CONF", "SLURM_CONF_SERVER", "KRB5CCNAME")
_SINFO = ("sinfo", "--all", "--local", "--noheader")
_SACCTMGR = ("sacctmgr", "--noheader", "--parsable2", "show")
_FIRST_WORD = r"^(\S+)"

# By selector key: the command, and where the names are in its output.
_LISTS = {
    "nodes": ((*_SINFO, "--Node", "--format=%N"), _FIRST_WORD),
    "partitions": ((*_SINFO, "--format=%R"), _FIRST_WORD),
    "accounts": ((*_SACCTMGR, "account", "format=Account"), _FIRST_WORD),
    "qos": ((*_SACCTMGR, "qos", "format=Name"), _FIRST_WORD),
    "reservations": (("scontrol", "--oneliner", "show", "reservation"), r"^ReservationName=(\S+)"),
}


def _known_names(key: str, timeout: float) -> set[str] | None:
    if key not in _LISTS:
        return None
    argv, pattern = _LISTS[key]
    return set(re.findall(pattern, CommandRunner(timeout, _PASSED, {}).text(*argv), re.MULTILINE))


def _sub_accounts(timeout: float) -> list[tuple[str, str]]:
    rows = CommandRunner(timeout, _PASSED, {}).text(*_SACCTMGR, "association", "format=Account,ParentName")
    return re.findall(r"^([^|\n]+)\|([^|\n]+)$", rows, re.MULTILINE)


def _runs_during(timeout: float, since: float, until: float, with_steps: bool) -> list[AccountedRun]:
    return runs_during(CommandRunner(timeout, _PASSED, {"SLURM_TIME_FORMAT": "%s"}), since, until, with_steps)


ADAPTER = Adapter(
    scheduler=Slurm,
    node=SlurmNode,
    inside=INSIDE,
    known_names=_known_names,
    sub_accounts=_sub_accounts,
    runs_during=_runs_during,
)
