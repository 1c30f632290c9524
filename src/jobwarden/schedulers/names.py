"""The names that a scheduler knows, which `doctor` compares with the rules' selectors."""

import re

from jobwarden.model.hosts import short_host
from jobwarden.schedulers.commands import CommandRunner

_PASSED = ("SLURM_CONF", "SLURM_CONF_SERVER", "LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR", "KRB5CCNAME")
_SINFO = ("sinfo", "--all", "--local", "--noheader")
_SACCTMGR = ("sacctmgr", "--noheader", "--parsable2", "show")
_FIRST_WORD = r"^(?!HOST_NAME|QUEUE_NAME)(\S+)"

# By scheduler and selector key: the command, and where the names are in its output.
_LISTS = {
    ("slurm", "nodes"): ((*_SINFO, "--Node", "--format=%N"), _FIRST_WORD),
    ("slurm", "partitions"): ((*_SINFO, "--format=%R"), _FIRST_WORD),
    ("slurm", "accounts"): ((*_SACCTMGR, "account", "format=Account"), _FIRST_WORD),
    ("slurm", "qos"): ((*_SACCTMGR, "qos", "format=Name"), _FIRST_WORD),
    ("slurm", "reservations"): (("scontrol", "--oneliner", "show", "reservation"), r"^ReservationName=(\S+)"),
    ("lsf", "nodes"): (("bhosts", "-w", "-X"), _FIRST_WORD),
    ("lsf", "partitions"): (("bqueues", "-w"), _FIRST_WORD),
}


def known_names(kind: str, key: str, timeout: float) -> set[str] | None:
    """Nodes that are down are among them. None if this scheduler is not asked for such a list."""
    if (kind, key) not in _LISTS:
        return None
    argv, pattern = _LISTS[kind, key]
    names = re.findall(pattern, CommandRunner(timeout, _PASSED, {}).text(*argv), re.MULTILINE)
    return set(map(short_host, names) if (kind, key) == ("lsf", "nodes") else names)


def sub_accounts(timeout: float) -> list[tuple[str, str]]:
    """Each Slurm account that has a parent, and that parent."""
    rows = CommandRunner(timeout, _PASSED, {}).text(*_SACCTMGR, "association", "format=Account,ParentName")
    return re.findall(r"^([^|\n]+)\|([^|\n]+)$", rows, re.MULTILINE)
