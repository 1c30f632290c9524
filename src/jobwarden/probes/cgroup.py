"""A cgroup's accounts, from cgroup v1 or v2."""

import os
from typing import Protocol

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.cgroup_files import KeptFiles, count_cpus, field, number, read_below

_V1_TREES = ("freezer", "cpuacct", "memory", "cpuset", "devices")  # the first tracks processes most fully
_V1_UNLIMITED = 2**62
_JIFFIES_PER_SECOND = os.sysconf("SC_CLK_TCK")

_Counts = dict[Signal, float | None]


class Cgroup(Protocol):
    files: KeptFiles

    def cpu_seconds(self) -> float | None: ...

    def usage(self) -> Values:
        """The other figures that change from moment to moment."""

    def limits(self) -> Values:
        """The figures that seldom change. CPUS is the size of the cpuset."""

    def oom_kills(self) -> int | None:
        """In this cgroup and all inside it. On v1 that takes a walk, so `usage` counts only this cgroup's own."""


def is_unified(root: str) -> bool:
    return os.path.exists(f"{root}/cgroup.controllers")


def trees(root: str) -> list[str]:
    """The mounted hierarchies in which to look for jobs, best first."""
    return [root] if is_unified(root) else [tree for name in _V1_TREES if os.path.isdir(tree := f"{root}/{name}")]


def open_cgroup(root: str, name: str) -> Cgroup:
    """`name` is the path within a hierarchy, as in /proc/PID/cgroup."""
    return CgroupV2(root + name) if is_unified(root) else CgroupV1(root, name)


class CgroupV2:
    def __init__(self, directory: str) -> None:
        self.files = KeptFiles()
        self._directory = directory

    def _read(self, file: str) -> bytes:
        return self.files.read(f"{self._directory}/{file}")

    def cpu_seconds(self) -> float | None:
        return _ratio(field(self._read("cpu.stat"), b"usage_usec"), 1e6)

    def usage(self) -> Values:
        cpu, memory, io = self._read("cpu.stat"), self._read("memory.stat"), self._read("io.stat").split()
        return _known(
            {
                Signal.CPU_USER: _ratio(field(cpu, b"user_usec"), 1e6),
                Signal.CPU_SYSTEM: _ratio(field(cpu, b"system_usec"), 1e6),
                Signal.CPU_THROTTLED: _ratio(field(cpu, b"throttled_usec"), 1e6),
                Signal.CPU_PRESSURE: self._pressure("cpu.pressure"),
                Signal.MEMORY_PRESSURE: self._pressure("memory.pressure"),
                Signal.IO_PRESSURE: self._pressure("io.pressure"),
                Signal.MEMORY_PEAK: number(self._read("memory.peak")),
                Signal.OOM_KILLS: self.oom_kills(),
                Signal.IO_READ: _total([word[7:] for word in io if word.startswith(b"rbytes=")]),
                Signal.IO_WRITTEN: _total([word[7:] for word in io if word.startswith(b"wbytes=")]),
                **_memory(field(memory, b"anon"), field(memory, b"file"), field(memory, b"shmem")),
            }
        )

    def limits(self) -> Values:
        quota, _, period = self._read("cpu.max").partition(b" ")
        return _known(
            {
                Signal.CPUS: count_cpus(self._read("cpuset.cpus")),
                Signal.CPU_QUOTA: _ratio(number(quota), number(period)),
                Signal.MEMORY_LIMIT: number(self._read("memory.max")),
            }
        )

    def oom_kills(self) -> int | None:
        return field(self._read("memory.events"), b"oom_kill")

    def _pressure(self, file: str) -> float | None:
        some = self._read(file).partition(b"\n")[0]
        return _ratio(number(some.partition(b"total=")[2]), 1e6)


class CgroupV1:
    def __init__(self, root: str, name: str) -> None:
        self.files = KeptFiles()
        self._root, self._name = root, name
        self._kills: dict[int, int] = {}  # by inode, also of cgroups that have since been removed

    def _read(self, controller: str, file: str) -> bytes:
        return self.files.read(f"{self._root}/{controller}{self._name}/{controller}.{file}")

    def cpu_seconds(self) -> float | None:
        return _ratio(number(self._read("cpuacct", "usage")), 1e9)

    def usage(self) -> Values:
        cpu, memory = self._read("cpuacct", "stat"), self._read("memory", "stat")
        io = [line.split() for line in self._read("blkio", "throttle.io_service_bytes_recursive").splitlines()]
        return _known(
            {
                Signal.CPU_USER: _ratio(field(cpu, b"user"), _JIFFIES_PER_SECOND),
                Signal.CPU_SYSTEM: _ratio(field(cpu, b"system"), _JIFFIES_PER_SECOND),
                Signal.CPU_THROTTLED: _ratio(field(self._read("cpu", "stat"), b"throttled_time"), 1e9),
                Signal.MEMORY_PEAK: number(self._read("memory", "max_usage_in_bytes")),
                Signal.OOM_KILLS: field(self._read("memory", "oom_control"), b"oom_kill"),
                Signal.IO_READ: _total([line[-1] for line in io if b"Read" in line]),
                Signal.IO_WRITTEN: _total([line[-1] for line in io if b"Write" in line]),
                **_memory(field(memory, b"total_rss"), field(memory, b"total_cache"), field(memory, b"total_shmem")),
            }
        )

    def limits(self) -> Values:
        limit = number(self._read("memory", "limit_in_bytes"))
        quota, period = number(self._read("cpu", "cfs_quota_us")), number(self._read("cpu", "cfs_period_us"))
        return _known(
            {
                Signal.CPUS: count_cpus(self._read("cpuset", "cpus")),
                Signal.CPU_QUOTA: _ratio(quota, period),
                Signal.MEMORY_LIMIT: limit if limit and limit < _V1_UNLIMITED else None,
            }
        )

    def oom_kills(self) -> int | None:
        controls = read_below(f"{self._root}/memory{self._name}", "memory.oom_control")
        counts = {inode: count for inode, text in controls if (count := field(text, b"oom_kill")) is not None}
        self._kills |= {inode: count for inode, count in counts.items() if count}
        return sum(self._kills.values()) if counts or self._kills else None


def _memory(anonymous: int | None, files: int | None, shared: int | None) -> _Counts:
    """The kernel books shared memory as cache, although it cannot be dropped. Old kernels do not tell it apart."""
    if anonymous is None or files is None:
        return {}
    return {Signal.MEMORY: anonymous + (shared or 0), Signal.MEMORY_CACHE: max(files - (shared or 0), 0)}


def _total(by_device: list[bytes]) -> int | None:
    return sum(filter(None, map(number, by_device))) if by_device else None


def _ratio(count: int | None, unit: float | None) -> float | None:
    return count / unit if count is not None and unit else None


def _known(counts: _Counts) -> Values:
    return {signal: count for signal, count in counts.items() if count is not None}
