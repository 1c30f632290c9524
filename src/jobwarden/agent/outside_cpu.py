"""Work that may be a job's, and that its cgroup's CPU time does not show.

ssh and Docker's daemon run programs outside the cgroup, and a download sleeps on its socket like any idle program.
"""

import os
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from jobwarden.agent.jobs import JobSource
from jobwarden.agent.run import NodeRun
from jobwarden.probes import proc
from jobwarden.probes.sockets import tcp_bytes

_SETTLED = 60  # seconds after which a process is taken to keep its user and its cgroup
_TRANSFER = 10_000  # bytes a second; heartbeats are meant to stay below
_CONTAINER = re.compile(rb"docker|containerd|libpod|kubepods|/lxc|/machine\.slice")

_Identity = tuple[str, int]  # a directory under /proc and its inode, since pids are reused


class _Outsider(NamedTuple):
    uid: int
    started: float
    in_container: bool


class OutsideCpu:
    """Counts for the runs that hold no GPU, since only those can be cancelled for idle CPUs."""

    def __init__(self, proc_root: str, jobs: JobSource) -> None:
        self._proc, self._jobs = proc_root, jobs
        self._settled: dict[_Identity, _Outsider | None] = {}  # None for a process in a job
        self._used: dict[tuple[str, float], float] = {}  # CPU seconds at the last look, by directory and start
        self._moved: dict[tuple[int, int], int] = {}  # bytes at the last look, by uid and socket
        self._looked: float | None = None

    def seconds(self, runs: Collection[NodeRun], now: float) -> dict[NodeRun, float]:
        """Each run's total so far. A run is left out if that is unknown."""
        uids = {run: run.state.grant.uid for run in runs if run.state.grant and run.holds_no_gpu}
        if not (known := [run for run, uid in uids.items() if uid is not None]):
            return {}
        try:
            outsiders = self._outsiders(now)
            traffic = self._traffic(set(uids.values()))
        except OSError:  # /proc hides other users' processes, or the kernel does not list sockets
            return {}
        elapsed, self._looked = now - (self._looked or now), now
        before, self._used = self._used, {}
        for path, process in outsiders.items():
            suspects = [
                run
                for run in known
                if process.uid == uids[run] or (process.in_container and process.started >= run.state.born)
            ]
            if suspects and (state := _state(path)):
                used, waiting = state
                self._used[path, process.started] = used
                for run in suspects:
                    run.state.outside_cpu += max(used - before.get((path, process.started), 0), elapsed * waiting)
        for run in known:
            if traffic[uids[run]] >= _TRANSFER * elapsed:
                run.state.outside_cpu += elapsed
        return {run: run.state.outside_cpu for run in known}

    def _traffic(self, uids: Collection[int | None]) -> Counter[int | None]:
        """The bytes that each user has moved since the last look. Only root could learn which process has a socket."""
        before, self._moved = self._moved, tcp_bytes(uids)
        traffic: Counter[int | None] = Counter()
        for (uid, cookie), moved in self._moved.items():
            traffic[uid] += moved - before.get((uid, cookie), 0)
        return traffic

    def _outsiders(self, now: float) -> dict[str, _Outsider]:
        """The processes that are in no job, by directory."""
        around_node = len(_CONTAINER.findall(proc.read_file(f"{self._proc}/1/cgroup")))  # it may be a container itself
        with os.scandir(self._proc) as entries:
            present = [(entry.path, entry.inode()) for entry in entries if entry.name.isdigit()]
        found = {identity: self._settled[identity] for identity in present if identity in self._settled}
        self._settled = dict(found)
        for identity in set(present) - found.keys():
            path, process = identity[0], None
            try:
                started = proc.started(path)
                if self._jobs.owner(int(os.path.basename(path))) is None:
                    in_container = len(_CONTAINER.findall(proc.read_file(f"{path}/cgroup"))) > around_node
                    process = _Outsider(proc.real_uid(path), started, in_container)
            except (FileNotFoundError, ProcessLookupError):
                continue
            found[identity] = process
            if now - started > _SETTLED:
                self._settled[identity] = process
        return {path: process for (path, _), process in found.items() if process}


def _state(path: str) -> tuple[float, bool] | None:
    """The CPU seconds of a process and of its ended children, and whether it waits for I/O. None once it is gone."""
    try:
        fields = proc.stat_fields(path)
    except OSError:
        return None
    return sum(map(int, fields[11:15])) / proc.JIFFIES_PER_SECOND, fields[0] == b"D"
