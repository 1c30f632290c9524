"""Looks at some processes of this machine, and changes nothing in them."""

import contextlib
import os
import queue
import re
import threading
import time
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from jobwarden.model.stuck import Process, Thread, Wait
from jobwarden.probes import proc
from jobwarden.probes.open_files import OpenFiles
from jobwarden.probes.stacks import PythonThread, is_python, python_threads, with_source
from jobwarden.probes.waits import Waits
from jobwarden.system.commands import CommandError

RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
_CPU_SPAN = 0.25  # seconds over which CPU use is measured
_PATIENCE = 2  # seconds for one process, before the next is begun
_MOST_THREADS = 512
_UNKNOWN = Wait("unknown", "could not be read in time")
_UNMATCHED = Wait("unknown", "is in Python")


def look_at(pids: Sequence[int], within: float, rank_variable: str = "") -> list[Process]:
    """Takes at most about `within` seconds. A process that there was no time for has only its name."""
    give_up, found = time.monotonic() + within, dict[int, Process]()
    before, began = {pid: _cpu_seconds(pid) for pid in pids}, time.monotonic()
    time.sleep(_CPU_SPAN)
    for pid in pids:
        with contextlib.suppress(OSError):
            used = (proc.cpu_seconds(f"/proc/{pid}") - before[pid]) / (time.monotonic() - began)
            parent, name = int(proc.stat_fields(f"/proc/{pid}")[1]), proc.read_text(f"/proc/{pid}/comm").strip()
            unread = [Thread(tid=pid, name=name, wait=_UNKNOWN)]
            found[pid] = Process(pid=pid, parent=parent, name=name, busy_cpus=round(used, 2), threads=unread)
    files, done = OpenFiles(found), queue.SimpleQueue[None]()

    def read(pid: int) -> None:
        try:
            with contextlib.suppress(OSError):
                found[pid] = _with_waits(found[pid], files)
                found[pid] = _with_command(found[pid], rank_variable)
                found[pid] = _with_stacks(found[pid])
                found[pid] = _with_sources(found[pid])
        finally:
            done.put(None)

    # Each in a thread, since a read can hang with the process. Parents first, since time may run out.
    for pid in sorted(found, key=lambda pid: _depth(pid, found)):
        if (left := give_up - time.monotonic()) > 0:
            threading.Thread(target=read, args=(pid,), daemon=True).start()
            with contextlib.suppress(queue.Empty):
                done.get(timeout=min(left, _PATIENCE))
    return [process for pid, process in list(found.items()) if os.path.exists(f"/proc/{pid}")]


def _cpu_seconds(pid: int) -> float:
    try:
        return proc.cpu_seconds(f"/proc/{pid}")
    except OSError:
        return 0.0


def _depth(pid: int, found: dict[int, Process]) -> int:
    depth = 0
    while (pid := found[pid].parent) in found and depth < len(found):
        depth += 1
    return depth


def _with_waits(process: Process, files: OpenFiles) -> Process:
    pid, threads = process.pid, []
    waits = Waits(pid, files)
    tids = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda tid: (tid != pid, tid))
    for tid in tids[:_MOST_THREADS]:
        task = f"/proc/{pid}/task/{tid}"
        with contextlib.suppress(OSError):
            fields = _at_rest(task) if tid == pid and not process.busy_cpus else proc.stat_fields(task)
            wchan = proc.read_text(f"{task}/wchan").removeprefix("0")
            if fields[0] != b"Z":
                wait = waits.of(tid, fields[0].decode(), wchan)
            elif tids[1:]:
                continue  # only the first thread has ended
            else:
                wait = _ended(int(fields[49]))
            threads.append(Thread(tid=tid, name=proc.read_text(f"{task}/comm").strip(), wait=wait, wchan=wchan))
    return replace(
        process, threads=threads or process.threads, connections=files.connections(pid), ptrace_barred=waits.barred
    )


def _at_rest(task: str) -> list[bytes]:
    """A thread that polls is sometimes caught awake, which says nothing of its wait."""
    for _ in range(10):
        if (fields := proc.stat_fields(task))[0] != b"R":
            break
        time.sleep(0.003)
    return fields


def _ended(status: int) -> Wait:
    """The kernel gives 0 also where it hides the status."""
    if os.WIFSIGNALED(status):
        return Wait("ended", f"was killed by signal {os.WTERMSIG(status)}")
    return Wait("ended", f"has ended with exit code {os.WEXITSTATUS(status)}" if status else "has ended")


def _with_command(process: Process, rank_variable: str) -> Process:
    program, *arguments = proc.read_text(f"/proc/{process.pid}/cmdline").rstrip("\0").split("\0")
    command = " ".join([os.path.basename(program), *arguments])[:500]
    environment = "\0" + proc.read_text(f"/proc/{process.pid}/environ")
    names = filter(None, (*RANK_VARIABLES, rank_variable))
    ranks = (re.search(rf"\0{name}=([0-9]{{1,9}})\0", environment) for name in names)
    return replace(process, command=command, rank=next((int(rank[1]) for rank in ranks if rank), None))


def _with_stacks(process: Process) -> Process:
    if process.ptrace_barred or not is_python(process.pid):
        return process
    try:
        spied = python_threads(process.pid)
    except CommandError as error:
        return replace(process, no_stack=str(error))
    matched, unmatched = _match(spied, process.pid, {thread.tid for thread in process.threads})
    threads = [
        replace(thread, name=each.thread_name or thread.name, stack=each.stack())
        if (each := matched.get(thread.tid))
        else thread
        for thread in process.threads
    ]
    threads += [
        Thread(tid=None, name=each.thread_name or "", wait=_UNMATCHED, stack=each.stack()) for each in unmatched
    ]
    return replace(process, threads=threads)


def _match(
    spied: list[PythonThread], pid: int, tids: Collection[int | None]
) -> tuple[dict[int | None, PythonThread], list[PythonThread]]:
    """By thread id, and the rest. The ids are missing before Python 3.11, and others inside a container."""
    matched: dict[int | None, PythonThread] = {
        each.os_thread_id: each for each in spied if each.os_thread_id and each.os_thread_id in tids
    }
    rest = [each for each in spied if each.os_thread_id not in matched]
    if rest and pid not in matched:
        matched[pid] = rest.pop()  # the oldest
    return matched, rest


def _with_sources(process: Process) -> Process:
    frames = {frame for thread in process.threads for frame in thread.stack}
    read = {frame: with_source(frame, process.pid) for frame in frames}
    threads = [replace(thread, stack=[read[frame] for frame in thread.stack]) for thread in process.threads]
    return replace(process, threads=threads)
