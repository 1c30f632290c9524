"""The CPU time and memory of a process and its descendants, where there is no cgroup to count them."""

import contextlib
import time
from collections.abc import Collection

import psutil

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.proc import read_text

_MEMORY_BUDGET = 0.02  # of the time: reading a process's share of memory walks its page tables


class ProcessTree:
    """A child that ends between two samples is counted through the parent that waited for it."""

    def __init__(self, root: int, *, include_root: bool = True) -> None:
        self.pids: list[int] = []  # at the last sample
        self.cpu_growth: dict[int, float] = {}  # by process, since the sample before
        self.largest = 0  # the most memory that one process has had, by the kernel's high-water mark
        self._root, self._include_root = psutil.Process(root), include_root
        self._own: dict[psutil.Process, float] = {}
        self._gone = 0.0
        self._cpu = 0.0
        self._memory_due = 0.0

    def sample(self, *, reaped: float = 0.0, skip: Collection[int] = ()) -> Values:
        """`reaped` is the CPU time of the children that a root which is not included has waited for."""
        processes = [process for process in self._processes() if process.pid not in skip]
        self.pids = [process.pid for process in processes]
        values = {Signal.CPU: self._cpu_seconds(processes, reaped), Signal.PROCESSES: len(processes)}
        self.largest = max([self.largest, *map(high_water_mark, self.pids)])
        if (started := time.monotonic()) >= self._memory_due and (memory := sum(map(_memory, processes))):
            values[Signal.MEMORY] = memory
            self._memory_due = started + (time.monotonic() - started) / _MEMORY_BUDGET
        return values

    def _processes(self) -> list[psutil.Process]:
        """Parents come first, so a child that is waited for meanwhile is missed once and never counted twice."""
        try:
            return [self._root] * self._include_root + self._root.children(recursive=True)
        except psutil.Error:
            return []

    def _cpu_seconds(self, processes: list[psutil.Process], reaped: float) -> float:
        own, waited_for = {}, reaped
        for process in processes:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                own[process] = times.user + times.system
                waited_for += times.children_user + times.children_system
        present = set(processes)
        self._gone += sum(seconds for process, seconds in self._own.items() if process not in present)
        self.cpu_growth = {process.pid: seconds - self._own.get(process, 0) for process, seconds in own.items()}
        self._own = own
        # No parent accounts for a child that nobody waited for, but we may have seen it.
        self._cpu = max(self._cpu, sum(own.values()) + max(waited_for, self._gone))
        return self._cpu


def high_water_mark(pid: int) -> int:
    kibibytes = read_text(f"/proc/{pid}/status").partition("\nVmHWM:")[2].split(None, 1)
    return int(kibibytes[0]) * 1024 if kibibytes else 0


def _memory(process: psutil.Process) -> int:
    """Pages that forked workers share are split among them."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0
