"""What slurmd's options, slurm.conf, gres.conf and cgroup.conf say of this node."""

import os
import re
import socket
import time
from pathlib import Path

from msgspec import Struct

from jobwarden.config.agent import AgentConfig
from jobwarden.model.hosts import expand_hosts, short_host
from jobwarden.schedulers.slurm.node_files import (
    Line,
    find_slurm_conf,
    has_plugin,
    lists_host,
    parse_line,
    read_lines,
    setting,
)
from jobwarden.schedulers.slurm.node_name import node_name
from jobwarden.schedulers.slurm.node_slurmd import Slurmd, find_slurmds, read_slurmd

_LIFETIME = 30
_SHARED_GRES = ("shard", "mps")
_CONTAINING_FLAGS = {"contain", "runinjob", "x11"}


class NodeConf(Struct, frozen=True, kw_only=True):
    name: str
    directory: Path | None = None  # slurm.conf's
    lines: list[Line] = []  # of slurm.conf; none unless all of it can be read
    dynamic: bool = False
    gres: str | None = None  # the node's `Gres=`; None where the node is not listed
    gres_lines: list[Line] | None = None  # those of gres.conf that apply to the node; None where it cannot be read
    gres_hidden: bool = False  # there is a gres.conf, and it may give any order
    cgroup_lines: list[Line] = []  # of cgroup.conf
    problem: str | None = None  # for the admin

    @property
    def cluster(self) -> str | None:
        return setting(self.lines, "clustername").lower() or None

    @property
    def contains_jobs(self) -> bool:
        """Whether Slurm makes a job's cgroup on each of its nodes as soon as it is allocated."""
        flags = setting(self.lines, "prologflags").lower().split(",")
        return not _CONTAINING_FLAGS.isdisjoint(flags) and "cgroup" in (
            setting(self.lines, "proctracktype") or "cgroup"
        )

    @property
    def constrains_devices(self) -> bool:
        wanted = setting(self.cgroup_lines, "constraindevices").lower() in ("yes", "true", "up", "1")
        return wanted and "cgroup" in setting(self.lines, "taskplugin")

    @property
    def gpu_nodes(self) -> int | None:
        """How many nodes have GPUs. None where slurm.conf may not list them all."""
        if self.gres is None or self.dynamic:
            return None
        try:
            return sum(len(expand_hosts(names)) for names, gres in _nodes(self.lines) if "gpu" in gres)
        except ValueError:
            return None

    @property
    def gpu_counts(self) -> list[tuple[str, int]]:
        """Type and count of each kind of GPU that the node is given, in the order written."""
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

    def can_detect(self, method: str) -> bool:
        """A Slurm that lacks the plugin ignores AutoDetect. fake_gpus.conf is Slurm's own stand-in for any plugin."""
        faked = bool(self.directory and os.path.exists(self.directory / "fake_gpus.conf"))
        return faked or has_plugin(f"gpu_{method}", setting(self.lines, "plugindir"))


class NodeConfReader:
    """Reads again every half minute, since the agent may start before slurmd, and the files may change."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._conf, self._expires = NodeConf(name=config.node_name), 0.0
        self._pid, self._slurmd = 0, Slurmd()  # the options outlast a restart of slurmd

    def current(self) -> NodeConf:
        if time.monotonic() >= self._expires:
            self._follow_slurmd()
            self._conf, self._expires = self._read(self._slurmd), time.monotonic() + _LIFETIME
        return self._conf

    def _follow_slurmd(self) -> None:
        if read_slurmd(self._config.proc_root, self._pid) == self._slurmd:
            return
        found = find_slurmds(self._config.proc_root)
        if len(set(found.values())) > 1:  # several nodes on one host
            own = short_host(self._conf.name)
            found = {pid: one for pid, one in found.items() if short_host(one.name or socket.gethostname()) == own}
        if len(set(found.values())) == 1:
            self._pid, self._slurmd = min(found.items())

    def _read(self, slurmd: Slurmd) -> NodeConf:
        path = Path(slurmd.conf_file) if slurmd.conf_file and os.path.isabs(slurmd.conf_file) else find_slurm_conf()
        lines, problem = _read_lines(path) if path else (None, "slurm.conf was not found, and SLURM_CONF is not set")
        name = self._config.node or node_name(slurmd, lines or []) or self._conf.name
        if path is None:
            return NodeConf(name=name, problem=problem)
        try:
            listed = [gres for names, gres in _nodes(lines or []) if lists_host(names, name)]
        except ValueError as error:
            listed, problem = [], f"cannot read {path}: {error}"
        gres = parse_line(slurmd.dynamic_conf).get("gres", "") if slurmd.dynamic else listed[-1] if listed else None
        if gres is None:
            problem = problem or f"{path} does not list {name}"
        gres_path = path.with_name("gres.conf")
        gres_lines, gres_problem = _read_lines(gres_path, name)
        return NodeConf(
            name=name,
            directory=path.parent,
            lines=lines or [],
            dynamic=slurmd.dynamic,
            gres=gres,
            gres_lines=gres_lines,
            gres_hidden=gres_lines is None and os.path.lexists(gres_path),
            cgroup_lines=_read_lines(path.with_name("cgroup.conf"))[0] or [],
            problem=problem or gres_problem,
        )


def _read_lines(path: Path, node: str | None = None) -> tuple[list[Line] | None, str | None]:
    """The lines, or why there are none. With `node`, other nodes' lines are left out."""
    try:
        lines = read_lines(path)
        return [line for line in lines if not node or lists_host(line.get("nodename", node), node)], None
    except (OSError, ValueError) as error:
        return None, f"cannot read {path}: {error}"


def _nodes(lines: list[Line]) -> list[tuple[str, str]]:
    """The host list and `Gres=` of each NodeName line."""
    nodes, default = [], ""
    for line in lines:
        if line.get("nodename", "").upper() == "DEFAULT":
            default = line.get("gres", default)
        elif "nodename" in line:
            nodes.append((line["nodename"], line.get("gres", default)))
    return nodes
