"""This host's NodeName, found as slurmd finds it."""

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator

from jobwarden.model.hosts import expand_hosts, short_host
from jobwarden.schedulers.slurm.node_files import Line, lists_host, setting
from jobwarden.schedulers.slurm.node_slurmd import Slurmd

_STEP_SOCKET = re.compile(r"(.+)_[0-9]+\.[0-9]+(?:\.[0-9]+)?")


def node_name(slurmd: Slurmd, lines: list[Line]) -> str | None:
    """`lines` are slurm.conf's. None if nothing names this host."""
    if slurmd.future:
        return _name_on_sockets(setting(lines, "slurmdspooldir") or "/var/spool/slurmd")
    if slurmd.name:
        return slurmd.name
    if slurmd.dynamic:
        return socket.gethostname()
    nodes = [line for line in lines if "nodename" in line]
    if not nodes:
        return None
    for host in _host_names():
        # slurmd does not look at NodeAddr, but a site that names the host only there passes that line's name to -N.
        for key in ("nodehostname", "nodeaddr"):
            if name := _name_of(host, key, nodes):
                return name
    return None


def _host_names() -> Iterator[str]:
    host = socket.gethostname()
    yield from (short_host(host), host)
    yield from _aliases(host)
    yield "localhost"


@functools.cache  # a name server may be slow
def _aliases(host: str) -> list[str]:
    try:
        name, aliases, addresses = socket.gethostbyname_ex(host)
    except (OSError, ValueError):
        return []
    return [name, *aliases, *addresses]


def _name_of(host: str, key: str, nodes: list[Line]) -> str | None:
    """None too where several nodes share the host."""
    names = []
    for line in nodes:
        with contextlib.suppress(ValueError):  # such as an IPv6 address
            if lists_host(hosts := line.get(key) or line.get("nodehostname") or line["nodename"], host):
                listed, their_hosts = expand_hosts(line["nodename"]), expand_hosts(hosts)
                their_hosts *= len(listed) if len(their_hosts) == 1 else 1
                names += [name for name, its_host in zip(listed, their_hosts, strict=False) if its_host == host]
    return names[0] if len(names) == 1 else None


def _name_on_sockets(spool: str) -> str | None:
    """Each running step has a socket that bears the node's name."""
    try:
        names = {match[1] for match in map(_STEP_SOCKET.fullmatch, os.listdir(spool)) if match}
    except OSError:
        return None
    return names.pop() if len(names) == 1 else None
