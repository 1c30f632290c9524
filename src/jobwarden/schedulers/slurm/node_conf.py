"""What slurm.conf and gres.conf say of one node's GPUs."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from jobwarden.model.hosts import expand_hosts

_CONFIGLESS = "/run/slurm/conf"  # exists only where slurmd fetches its files, and then it reads no others
_USUAL_PLACES = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc")
_ALIASES = {"files": "file", "link": "links"}
_DEEPEST_INCLUDE = 5
_SHARED_GRES = ("shard", "mps")

Line = dict[str, str]  # keys in lower case


class NodeConf(Struct, frozen=True):
    cluster: str | None = None
    gres: str | None = None  # the node's `Gres=` in slurm.conf; None where the node is not listed
    gres_lines: list[Line] | None = None  # those of gres.conf that apply to the node; None where it cannot be read
    gres_hidden: bool = False  # there is a gres.conf, and it may give any order
    problem: str | None = None  # for the admin

    @property
    def gpu_counts(self) -> list[tuple[str, int]]:
        """Type and count of each kind of GPU that slurm.conf gives the node, in its order."""
        entries = re.findall(
            r"(?:^|,)gpu(?::(?![0-9]+(?:[,(]|$))([^:,]+))?(?::([0-9]{1,6}))?(?=[,(]|$)", self.gres or ""
        )
        return [(kind.lower(), int(count or 1)) for kind, count in entries]

    @property
    def may_share(self) -> bool:
        if self.gres is None and self.gres_lines is None:
            return True
        return bool(self.shared_lines) or any(item.startswith(_SHARED_GRES) for item in (self.gres or "").split(","))

    @property
    def shared_lines(self) -> list[Line]:
        return self.lines_named(*_SHARED_GRES)

    def lines_named(self, *names: str) -> list[Line]:
        return [line for line in self.gres_lines or () if line.get("name", "").lower() in names]


def read_node_conf(node: str) -> NodeConf:
    """No part of a file counts unless all of it can be read."""
    if (path := _find_slurm_conf()) is None:
        return NodeConf(problem="slurm.conf was not found, and SLURM_CONF does not name it")
    lines, problem = _lines_for(path, node)
    cluster = gres = default = None
    for line in lines or ():
        cluster = line.get("clustername", "").lower() or cluster
        if line.get("nodename", "").upper() == "DEFAULT":
            default = line.get("gres", default)
        elif "nodename" in line:
            gres = line.get("gres", default) or ""
    if gres is None:
        problem = problem or f"{path} does not list {node}"
    gres_path = path.with_name("gres.conf")
    gres_lines, gres_problem = _lines_for(gres_path, node)
    hidden = gres_lines is None and os.path.lexists(gres_path)
    return NodeConf(cluster, gres, gres_lines, hidden, problem or gres_problem)


def _find_slurm_conf() -> Path | None:
    if os.path.exists(named := os.environ.get("SLURM_CONF", "")):
        return Path(named)
    if os.path.lexists(_CONFIGLESS):
        return Path(_CONFIGLESS, "slurm.conf")
    squeue = shutil.which("squeue")
    own_prefix = [f"{Path(squeue).resolve().parent.parent}/etc"] if squeue else []  # as in a build from source
    paths = (Path(place, "slurm.conf") for place in (*own_prefix, *_USUAL_PLACES))
    return next(filter(os.path.exists, paths), None)


def _lines_for(path: Path, node: str) -> tuple[list[Line] | None, str | None]:
    """The lines, or why there are none."""
    try:
        return [line for line in _parse(path, _DEEPEST_INCLUDE) if _names(line.get("nodename", "DEFAULT"), node)], None
    except (OSError, ValueError) as error:
        return None, f"cannot read {path}: {error}"


def _names(hostlist: str, node: str) -> bool:
    # The test of prefixes spares a large site's every other host list from being expanded.
    may_match = any(map(node.startswith, re.findall(r"(?:^|,)([^\[,]*)", hostlist)))
    return hostlist.upper() == "DEFAULT" or (may_match and node in expand_hosts(hostlist))


def _parse(path: Path, depth: int) -> Iterator[Line]:
    text = re.sub(r"(?<!\\)#.*", "", path.read_text(errors="replace"))
    for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE):
            files = sorted(glob.glob(str(path.parent / include[1])))
            if not depth or not (files or "*" in include[1]):
                raise ValueError(f"cannot follow {line}")
            for file in files:
                yield from _parse(Path(file), depth - 1)
        elif pairs := re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', line):
            yield {_ALIASES.get(key.lower(), key.lower()): value.strip('"') for key, value in pairs}
