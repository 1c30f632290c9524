"""One job's cgroup and the processes in it."""

import contextlib
import os
import time
from collections.abc import Callable

from jobwarden.config.agent import AgentConfig
from jobwarden.model.metrics import COUNTERS, Signal
from jobwarden.model.readings import Values
from jobwarden.probes import proc
from jobwarden.probes.cgroup import open_cgroup
from jobwarden.probes.cgroup_files import pids_below
from jobwarden.probes.threads import ThreadWatch

# Walking the processes costs more than all else together, so only a young job is walked often.
_SHORTEST_GAP, _LONGEST_GAP = 2, 30
_GAP_PER_THREAD = 0.03
_TRUE_AFTER_THE_END = {*COUNTERS, Signal.MEMORY_PEAK, Signal.MEMORY_LIMIT, Signal.CPUS, Signal.CPU_QUOTA}


class CgroupJob:
    """Lasts for as long as the cgroup is never empty. Once closed, it gives its last totals."""

    def __init__(
        self, jobid: str, directory: str, name: str, key: str, config: AgentConfig, is_helper: Callable[[int], bool]
    ) -> None:
        self.jobid, self.name, self.key = jobid, name, key
        self.born = 0.0
        self.next_walk = 0.0
        self._directory, self._proc, self._is_helper = directory, config.proc_root, is_helper
        self._cgroup = open_cgroup(config.cgroup_root, name)
        self._threads = ThreadWatch(config.proc_root)
        self._helpers: dict[int, bool] = {}
        self._oldest: str | None = None
        self._seen: float | None = None
        self._walked: Values = {}
        self._blocked = 0.0
        self._is_blocked: bool | None = None  # None while /proc hides its threads
        self._kills: int | None = None
        self._last_cpu: float | None = None
        self._last: Values = {}
        self._taken_over = self._closed = False

    def cpu_seconds(self) -> float | None:
        if self._closed:
            return self._last_cpu
        if (seconds := self._cgroup.cpu_seconds()) is not None:
            self._last_cpu = seconds
        return seconds

    def read(self) -> Values:
        if self._closed:
            return dict(self._last)
        values = self._cgroup.usage() | self._walked
        if self._is_blocked is not None:
            values[Signal.BLOCKED] = self._blocked
        if self._kills is not None:
            values[Signal.OOM_KILLS] = max(values.get(Signal.OOM_KILLS, 0), self._kills)
        self._last |= values
        return values

    def count_oom_kills(self) -> None:
        """Cannot wait for a scrape, since the count of a step can vanish with it."""
        if (kills := self._cgroup.oom_kills()) is not None:
            self._kills = kills
        self.read()  # for the totals, should the cgroup be gone before the next scrape

    def still_runs(self, now: float) -> bool:
        """Cheap while the oldest process lives. False too once a later run has taken over the same cgroup."""
        if self._seen is None or not (self._oldest and os.access(self._oldest, os.F_OK)):
            if not (pids := pids_below(self._directory)):
                return False
            started = self._find_oldest(pids)
            if self._seen is None:
                self.born = min(started or self._made(now), now)
            elif started and started > self._seen:
                self._taken_over = True
                return False
        if self._is_blocked and self._seen is not None:  # at every round, or it would look idle between two walks
            self._blocked += now - self._seen
        self._seen = now
        return True

    def walk(self, now: float) -> None:
        pids = pids_below(self._directory)
        if self._oldest and int(os.path.basename(self._oldest)) not in pids:
            self._oldest = None
        self._helpers = {pid: self._helpers[pid] if pid in self._helpers else self._is_helper(pid) for pid in pids}
        own = [pid for pid, helper in self._helpers.items() if not helper]
        self._cgroup.files.look_again()
        self._walked = self._cgroup.limits() | self._threads.sample(own, now) | {Signal.PROCESSES: len(own)}
        self._is_blocked = self._threads.is_blocked if self._threads.thread_count or not own else None
        if self._walked.get(Signal.CPUS, 0) >= (os.cpu_count() or 0):
            self._walked.pop(Signal.CPUS, None)  # a cpuset of the whole node says nothing of the allocation
        self.count_oom_kills()
        gap = min(max((now - self.born) / 3, _SHORTEST_GAP), _LONGEST_GAP)
        self.next_walk = now + max(gap, self._threads.thread_count * _GAP_PER_THREAD)

    def take_last_reading(self) -> None:
        """The scheduler may not have removed the cgroup yet. What is there can only add to the totals."""
        if self._taken_over:
            return
        cpu, before = self._last_cpu, dict(self._last)
        self._cgroup.files.look_again()
        self.count_oom_kills()
        self._last |= {signal: value for signal, value in before.items() if value > self._last[signal]}
        if (self.cpu_seconds() or 0) < (cpu or 0):
            self._last_cpu = cpu

    def close(self) -> None:
        self._closed = True
        self._last = {signal: value for signal, value in self._last.items() if signal in _TRUE_AFTER_THE_END}
        self._cgroup.files.close()

    def _find_oldest(self, pids: list[int]) -> float | None:
        starts = []
        for pid in pids:
            with contextlib.suppress(OSError):
                starts.append((proc.started(process := f"{self._proc}/{pid}"), process))
        started, self._oldest = min(starts, default=(None, None))
        return started

    def _made(self, now: float) -> float:
        """For a /proc that hides other users' processes."""
        try:
            return now - (time.time() - os.stat(self._directory).st_ctime)
        except OSError:
            return now
