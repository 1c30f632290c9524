"""CPU time that belongs to no job. It may still be a job's: ssh and Docker's daemon run programs outside the cgroup."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from jobwarden.agent.jobs import JobSource
from jobwarden.agent.run import NodeRun
from jobwarden.probes import proc

_SETTLED = 60  # seconds after which a process is taken to keep its user and its cgroup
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
        self._looked: float | None = None

    def seconds(self, runs: Collection[NodeRun], now: float) -> dict[NodeRun, float]:
        """Each run's total so far. A run is left out if that is unknown."""
        uids = {run: run.state.grant.uid for run in runs if run.state.grant and run.holds_no_gpu}
        if not (known := [run for run, uid in uids.items() if uid is not None]):
            return {}
        try:
            outsiders = self._outsiders(now)
        except OSError:  # /proc hides other users' processes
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
        return {run: run.state.outside_cpu for run in known}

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
