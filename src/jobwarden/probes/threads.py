"""Why a set of processes is not getting on: waits for a CPU, for I/O or for each other, affinity and steal."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.proc import JIFFIES_PER_SECOND, read_file, stat_fields

# Summed here and not by the kernel, so a new watch knows less of them than the one before.
SUMMED = (
    *(Signal.RUN_QUEUE_WAIT, Signal.IO_WAIT, Signal.CPU_STEAL),
    *(Signal.CPU_WANTED, Signal.BUSIEST_THREAD, Signal.THREAD_HANDOVERS, Signal.AFFINITY_BUSY),
)

_WORKING = 0.05  # of the busiest thread's CPU time; launchers and loggers stay below
_PEER = 0.25  # of the CPU time of the busiest thread in the same process


class _Thread(NamedTuple):
    pid: int
    ran: float
    queued: float
    turns: int  # how often it was put on a CPU
    state: bytes


class _Activity(NamedTuple):
    """What one thread did between two samples."""

    tid: int
    ran: float
    queued: float
    turns: int
    wanted: float  # what `ran` would have been, had it never waited for a CPU


_UNBORN = _Thread(0, 0, 0, 0, b"")


class ThreadWatch:
    """Follows one job. Threads that start and end between two samples are missed."""

    def __init__(self, proc_root: str = "/proc") -> None:
        self._proc = proc_root
        self._threads: dict[int, _Thread] = {}
        self._totals: Values = {}
        self._sampled: float | None = None
        self._starved = False
        self._node_times = (0, 0)
        self._affinity_jiffies: tuple[set[int], int] = (set(), 0)

    @property
    def thread_count(self) -> int:
        return len(self._threads)

    @property
    def is_blocked(self) -> bool:
        """Whether any thread waited for I/O, or was starved of CPU, at the last sample."""
        # State I is D without the load; Lustre's client waits in it.
        return self._starved or any(thread.state in (b"D", b"I") for thread in self._threads.values())

    def sample(self, pids: Iterable[int], now: float) -> Values:
        """Counters so far and gauges of this moment. `now` is monotonic seconds."""
        before, self._threads = self._threads, self._read_threads(pids)
        elapsed, self._sampled = now - (self._sampled or now), now
        self._starved = any(_is_starved(thread, before.get(tid, _UNBORN)) for tid, thread in self._threads.items())
        if not self._threads:
            return dict(self._totals)
        states = [thread.state for thread in self._threads.values()]
        self._add(Signal.IO_WAIT, states.count(b"D") * elapsed)
        gauges: Values = {Signal.RUNNABLE_THREADS: states.count(b"R")}
        by_process = self._work_since(before, elapsed)
        work = [each for threads in by_process.values() for each in threads]
        least = _WORKING * max((each.ran for each in work), default=0)
        if cpus := _affinity([each.tid for each in work if each.ran >= least] or self._threads):
            gauges[Signal.AFFINITY] = len(cpus)
        if any(thread.ran for thread in self._threads.values()):  # some kernels keep no scheduler statistics
            self._add(Signal.RUN_QUEUE_WAIT, sum(each.queued for each in work))
            self._add(Signal.CPU_WANTED, sum(each.wanted for each in work))
            self._add(Signal.BUSIEST_THREAD, max((each.wanted for each in work), default=0))
            self._add(Signal.THREAD_HANDOVERS, sum(self._handovers(*each, elapsed) for each in by_process.items()))
            gauges[Signal.WORKING_PROCESSES] = sum(
                sum(each.ran for each in threads) >= least for threads in by_process.values()
            )
            with contextlib.suppress(OSError, ValueError):
                stat = read_file(f"{self._proc}/stat")
                self._count_steal(stat, sum(each.ran for each in work))
                self._count_affinity_busy(stat, cpus)
        return self._totals | gauges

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
                    threads[tid] = self._read_thread(pid, tid)
        return threads

    def _read_thread(self, pid: int, tid: int) -> _Thread:
        path, old = f"{self._proc}/{pid}/task/{tid}", self._threads.get(tid)
        try:
            ran, queued, turns = map(int, read_file(f"{path}/schedstat").split()[:3])
        except FileNotFoundError:
            ran = queued = turns = 0
        if old and ran and ran / 1e9 == old.ran:  # it has not run, so it is as it was
            return old
        return _Thread(pid, ran / 1e9, queued / 1e9, turns, stat_fields(path)[0])

    def _work_since(self, before: dict[int, _Thread], elapsed: float) -> dict[int, list[_Activity]]:
        """The threads that ran, by process."""
        by_process: dict[int, list[_Activity]] = {}
        for tid, thread in self._threads.items():
            old = before.get(tid, _UNBORN)
            if (ran := thread.ran - old.ran) > 0:
                queued = max(thread.queued - old.queued, 0)
                wanted = max(ran, elapsed * ran / max(elapsed - queued, ran))
                work = _Activity(tid, ran, queued, max(thread.turns - old.turns, 0), wanted)
                by_process.setdefault(thread.pid, []).append(work)
        return by_process

    def _handovers(self, pid: int, threads: list[_Activity], elapsed: float) -> float:
        """The voluntary context switches of threads that each sleep often, while one of them is nearly always awake."""
        if len(threads) < 2 or not elapsed:
            return 0
        busiest = max(threads, key=lambda each: each.ran)
        peers = [each for each in threads if each.ran >= _PEER * busiest.ran]
        awake = sum(each.ran + each.queued for each in peers) / elapsed
        wanted = sum(each.wanted for each in peers) / elapsed
        if len(peers) < 2 or awake < 0.85 or not 0.5 <= wanted <= 0.9 * len(peers):
            return 0
        # Only `status` tells voluntary switches from forced ones. It is slow to read, so one thread stands for all.
        try:
            status = read_file(f"{self._proc}/{pid}/task/{busiest.tid}/status")
            voluntary, forced = map(int, status.rpartition(b"\nvoluntary_ctxt_switches:")[2].split()[:3:2])
        except (OSError, ValueError):
            return 0
        return sum(each.turns for each in peers) * voluntary / max(voluntary + forced, 1)

    def _count_steal(self, stat: bytes, ran: float) -> None:
        """The kernel counts steal by CPU, so the job is given the node's rate for the time that it ran."""
        user, nice, system, _, _, irq, softirq, steal = map(int, stat.split(None, 9)[1:9])
        (old_busy, old_steal), busy = self._node_times, user + nice + system + irq + softirq
        self._node_times = busy, steal
        self._add(Signal.CPU_STEAL, ran * max(steal - old_steal, 0) / max(busy - old_busy, 1))

    def _count_affinity_busy(self, stat: bytes, cpus: set[int]) -> None:
        """Leaves out a span in which the job moved to other CPUs. Raises ValueError if a CPU has no row."""
        if not cpus:
            return
        whole_node = len(cpus) == stat.count(b"\ncpu")
        starts = [0] if whole_node else [stat.index(b"\ncpu%d " % cpu) for cpu in cpus]
        jiffies = sum(int(field) for start in starts for field in stat[start : start + 80].split()[1:4])
        (old_cpus, old_jiffies), self._affinity_jiffies = self._affinity_jiffies, (cpus, jiffies)
        self._add(Signal.AFFINITY_BUSY, max(jiffies - old_jiffies, 0) / JIFFIES_PER_SECOND if cpus == old_cpus else 0)


def _is_starved(thread: _Thread, old: _Thread) -> bool:
    """It wants a CPU, and has queued for at least as long as it has run. The kernel counts a wait only at its end."""
    return thread.state == b"R" and thread.queued - old.queued >= thread.ran - old.ran


def _affinity(tids: Iterable[int]) -> set[int]:
    cpus: set[int] = set()
    for tid in tids:
        with contextlib.suppress(OSError):
            cpus |= os.sched_getaffinity(tid)
    return cpus
