"""LSF's entry points, and its lists of names."""

import re

from jobwarden.model.hosts import short_host
from jobwarden.schedulers.adapter import Adapter
from jobwarden.schedulers.commands import CommandRunner
from jobwarden.schedulers.lsf.inside import INSIDE
from jobwarden.schedulers.lsf.node import LsfNode
from jobwarden.schedulers.lsf.scheduler import Lsf

_PASSED = ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR", "KRB5CCNAME")
_LISTS = {"nodes": ("bhosts", "-w", "-X"), "partitions": ("bqueues", "-w")}  # by selector key


def _known_names(key: str, timeout: float) -> set[str] | None:
    if key not in _LISTS:
        return None
    table = CommandRunner(timeout, _PASSED, {}).text(*_LISTS[key])
    names = re.findall(r"^(?!HOST_NAME|QUEUE_NAME)(\S+)", table, re.MULTILINE)
    return set(map(short_host, names) if key == "nodes" else names)


ADAPTER = Adapter(
    scheduler=Lsf,
    node=lambda config: LsfNode(config.gpu_numbering, config.node_name),
    inside=INSIDE,
    known_names=_known_names,
)
