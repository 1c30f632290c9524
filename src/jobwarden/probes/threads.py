"""Why a set of processes is not getting on: waits for a CPU or for I/O, affinity and steal."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.proc import read_file, stat_fields

# Summed here and not by the kernel, so a new watch knows less of them than the one before.
SUMMED = (Signal.RUN_QUEUE_WAIT, Signal.IO_WAIT, Signal.CPU_STEAL)

_WORKING = 0.05  # of the busiest thread's CPU time; launchers and loggers stay below


class _Thread(NamedTuple):
    ran: float
    queued: float
    state: bytes


_UNBORN = _Thread(0, 0, b"")


class ThreadWatch:
    """Follows one job. Threads that start and end between two samples are missed."""

    def __init__(self, proc_root: str = "/proc") -> None:
        self._proc = proc_root
        self._threads: dict[int, _Thread] = {}
        self._totals: Values = {}
        self._sampled: float | None = None
        self._node_times = (0, 0)

    @property
    def thread_count(self) -> int:
        return len(self._threads)

    def sample(self, pids: Iterable[int], now: float) -> Values:
        """Counters so far and gauges of this moment. `now` is monotonic seconds."""
        before, self._threads = self._threads, self._read_threads(pids)
        elapsed, self._sampled = now - (self._sampled or now), now
        if not self._threads:
            return dict(self._totals)
        ran, queued = {}, 0.0
        for tid, thread in self._threads.items():
            old = before.get(tid, _UNBORN)
            ran[tid] = max(thread.ran - old.ran, 0)
            queued += max(thread.queued - old.queued, 0)
        states = [thread.state for thread in self._threads.values()]
        self._add(Signal.IO_WAIT, states.count(b"D") * elapsed)
        if any(thread.ran for thread in self._threads.values()):  # some kernels keep no scheduler statistics
            self._add(Signal.RUN_QUEUE_WAIT, queued)
            if (stolen := self._stolen_per_second_run()) is not None:
                self._add(Signal.CPU_STEAL, stolen * sum(ran.values()))
        values = self._totals | {Signal.RUNNABLE_THREADS: states.count(b"R")}
        if cpus := _affinity(ran):
            values[Signal.AFFINITY] = cpus
        return values

    def _add(self, signal: Signal, growth: float) -> None:
        self._totals[signal] = self._totals.get(signal, 0) + growth

    def _read_threads(self, pids: Iterable[int]) -> dict[int, _Thread]:
        threads = {}
        for pid in pids:
            try:
                tids = os.listdir(f"{self._proc}/{pid}/task")
            except OSError:
                continue
            for tid in map(int, tids):
                with contextlib.suppress(OSError):  # it has just ended
                    threads[tid] = self._read_thread(f"{self._proc}/{pid}/task/{tid}", self._threads.get(tid))
        return threads

    @staticmethod
    def _read_thread(path: str, old: _Thread | None) -> _Thread:
        try:
            ran, queued = (int(nanoseconds) / 1e9 for nanoseconds in read_file(f"{path}/schedstat").split()[:2])
        except FileNotFoundError:
            ran = queued = 0
        if old and ran and ran == old.ran:  # it has not run, so it is as it was
            return old
        return _Thread(ran, queued, stat_fields(path)[0])

    def _stolen_per_second_run(self) -> float | None:
        """The kernel counts steal by CPU, so the job is given the node's rate for the time that it ran."""
        try:
            user, nice, system, _, _, irq, softirq, steal = map(
                int, read_file(f"{self._proc}/stat").split(None, 9)[1:9]
            )
        except (OSError, ValueError):
            return None
        (old_busy, old_steal), busy = self._node_times, user + nice + system + irq + softirq
        self._node_times = busy, steal
        return max(steal - old_steal, 0) / max(busy - old_busy, 1)


def _affinity(ran: dict[int, float]) -> int:
    least = max(ran.values()) * _WORKING
    cpus: set[int] = set()
    for tid, seconds in ran.items():
        if seconds >= least:
            with contextlib.suppress(OSError):
                cpus |= os.sched_getaffinity(tid)
    return len(cpus)
