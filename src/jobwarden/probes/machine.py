"""What this machine, and the cgroups that we are in, let a command have."""

import os
from pathlib import Path, PurePosixPath

import psutil

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.model.report import Machine, share
from jobwarden.probes.cgroup import Cgroup, is_unified, open_cgroup


class MachineWatch:
    """Counts from the moment it is made. The cgroups may hold other processes too."""

    def __init__(self, proc_root: str = "/proc", sys_root: str = "/sys") -> None:
        self._proc, self._sys = Path(proc_root), Path(sys_root)
        self._cpus = os.sched_getaffinity(0)
        self._cpu_cgroup, self.quota = self._tightest("cpu", Signal.CPU_QUOTA)
        self._memory_cgroup, memory_limit = self._tightest("memory", Signal.MEMORY_LIMIT)
        self._memory_limit = min(psutil.virtual_memory().total, memory_limit or float("inf"))
        self._throttled_before = _count(self._cpu_cgroup, Signal.CPU_THROTTLED)
        self._kills_before = _count(self._memory_cgroup, Signal.OOM_KILLS)
        self._jiffies_before = self._stolen_and_all_jiffies()

    @property
    def usable_cpus(self) -> int:
        return min(len(self._cpus), max(round(self.quota or len(self._cpus)), 1))

    def sample(self) -> Values:
        values = {Signal.MEMORY_LIMIT: self._memory_limit, Signal.NODE_CPUS: os.cpu_count() or len(self._cpus)}
        if self.quota:
            values[Signal.CPU_QUOTA] = self.quota
            values[Signal.CPU_THROTTLED] = _count(self._cpu_cgroup, Signal.CPU_THROTTLED) - self._throttled_before
        return values

    def oom_kills(self) -> float:
        return _count(self._memory_cgroup, Signal.OOM_KILLS) - self._kills_before

    def facts(self) -> Machine:
        stolen, jiffies = (
            now - then for now, then in zip(self._stolen_and_all_jiffies(), self._jiffies_before, strict=True)
        )
        governors = {_text(self._sys / f"devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor") for cpu in self._cpus}
        return Machine(
            physical_cores=psutil.cpu_count(logical=False),
            logical_cpus=os.cpu_count(),
            affinity_cpus=len(self._cpus),
            quota_cpus=self.quota,
            numa_nodes=len(list(self._sys.glob("devices/system/node/node[0-9]*"))) or None,
            governor="/".join(sorted(filter(None, governors))) or None,
            steal=share(stolen, jiffies),
        )

    def _tightest(self, controller: str, signal: Signal) -> tuple[Cgroup | None, float | None]:
        """A limit may be set on any cgroup above ours. With none, the cgroup is our own."""
        root = str(self._sys / "fs/cgroup")
        wanted = "" if is_unified(root) else controller
        lines = (line.split(":", 2) for line in _text(self._proc / "self/cgroup").splitlines())
        own = next((PurePosixPath(path) for _, names, path in lines if wanted in names.split(",")), None)
        if own is None:
            return None, None
        cgroups = [open_cgroup(root, str(path)) for path in (own, *own.parents)]
        limits = [(cgroup, limit) for cgroup in cgroups if (limit := cgroup.limits().get(signal))]
        for cgroup in cgroups:
            cgroup.files.close()
        return min(limits, key=lambda pair: pair[1]) if limits else (cgroups[0], None)

    def _stolen_and_all_jiffies(self) -> tuple[int, int]:
        ours = {f"cpu{cpu}" for cpu in self._cpus}
        rows = [line.split() for line in _text(self._proc / "stat").splitlines()]
        jiffies = [list(map(int, row[1:9])) for row in rows if row[0] in ours]
        return sum(row[7] for row in jiffies), sum(map(sum, jiffies))


def in_container(proc_root: str = "/proc") -> bool:
    """Whether our process ids may differ from the host's, whose namespace always has this number."""
    return os.path.realpath(f"{proc_root}/self/ns/pid").rpartition("/")[2] != "pid:[4026531836]"


def _count(cgroup: Cgroup | None, signal: Signal) -> float:
    return cgroup.usage().get(signal, 0.0) if cgroup else 0.0


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
