"""What one thread waits for, from its system call. Where ptrace is barred, from the kernel function that it is in."""

import os
import re
import select
import struct

from jobwarden.model.stuck import Wait
from jobwarden.probes.open_files import ITSELF, OpenFiles
from jobwarden.probes.proc import read_file, read_text

_MACHINES = ("x86_64", "aarch64")
# The numbers of the system calls of each family, on each of those machines.
_NUMBERS = {
    "read": ((0, 17, 19, 45, 47, 299), (63, 67, 65, 207, 212, 243)),
    "write": ((1, 18, 20, 44, 46, 74, 75), (64, 68, 66, 206, 211, 82, 83)),
    "descriptor": ((16, 42, 43, 217, 288), (29, 203, 202, 61, 242)),  # ioctl, connect, accept, getdents
    "lock": ((72, 73), (25, 32)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281, 441), (22, 441)),
    "path": ((257, 262, 332), (56, 79, 291)),  # openat, fstatat, statx
    "futex": ((202,), (98,)),
    "child": ((61, 247), (260, 95)),
    "sleep": ((35, 230), (101, 115)),
    "signal": ((34, 128, 130), (133, 137)),
}
_FAMILIES = {
    number: family
    for family, columns in _NUMBERS.items()
    for machine, numbers in zip(_MACHINES, columns, strict=True)
    if machine == os.uname().machine
    for number in numbers
}

RUNNING = Wait("running", "is running")
_SLEEP = Wait("sleep", "sleeps on a timer")
_FUTEX = Wait("futex", "waits for a lock, a queue or another thread")
_CHILD = Wait("child", "waits for a child process to end")
_SIGNAL = Wait("signal", "waits for a signal")
_PLAIN = {"sleep": _SLEEP, "child": _CHILD, "signal": _SIGNAL}
_BY_WCHAN = {
    r"^(nfs|rpc_|ptlrpc|cl_sync|osc_|mdc_|ldlm|cxi|ceph|fuse|request_wait)": Wait("file", "waits for a file server"),
    r"futex": _FUTEX,
    r"nanosleep": _SLEEP,
    r"^(do|kernel)_wait": _CHILD,
    r"sigsuspend|sigtimedwait|pause": _SIGNAL,
    r"pipe_write": Wait("pipe", "waits to write to a full pipe"),
    r"pipe_(read|wait)|fifo_open|wait_for_partner": Wait("pipe", "waits for the other end of a pipe"),
    r"lock_inode_wait|setlk|flock": Wait("file-lock", "waits for a lock on a file"),
    r"accept": Wait("socket", "waits for a connection"),
    r"^(sk_|tcp_|inet_|unix_|sock_)|more_packets": Wait("socket", "waits on a socket"),
    r"poll|select": Wait("events", "waits for input or a timer"),
    r"wait_woken": Wait("events", "waits on a socket or a terminal"),
}
_MOST_DESCRIPTORS = 1024


class Waits:
    """Of one process's threads."""

    def __init__(self, pid: int, files: OpenFiles, proc_root: str = "/proc") -> None:
        self.barred = False
        self._pid, self._files, self._directory = pid, files, f"{proc_root}/{pid}"

    def of(self, tid: int, state: str, wchan: str) -> Wait:
        call = self._call(tid)
        if state == "R":
            return RUNNING
        if state in "Tt":
            return Wait("stopped", "is stopped by " + ("a debugger" if state == "t" else "a signal, such as Ctrl-Z"))
        named = next((wait for pattern, wait in _BY_WCHAN.items() if re.search(pattern, wchan)), None)
        if wait := call and self._from_call(*call, named):
            return wait
        if named and named.kind == "file-lock":
            return self._lock(None)
        where = f" (in {wchan})" if wchan else ""
        if state == "D":
            return named or Wait("kernel", f"waits for a disk, a file server or a driver{where}")
        return named or Wait("unknown", f"waits for something that could not be named{where}")

    def _call(self, tid: int) -> tuple[str, list[int]] | None:
        try:
            number, *arguments = read_file(f"{self._directory}/task/{tid}/syscall").split()
            return _FAMILIES[int(number)], [int(argument, 16) for argument in arguments]
        except PermissionError:
            self.barred = True
        except (OSError, KeyError, ValueError):
            pass  # it is running, has ended, or is in another call
        return None

    def _from_call(self, family: str, arguments: list[int], named: Wait | None) -> Wait | None:
        first, second, third = arguments[:3]
        match family:
            case "read" | "write" | "descriptor":
                return self._on([(first, family == "write")])
            case "lock":
                return self._lock(self._files.targets[self._pid].get(first))
            case "poll":
                table = self._memory(first, 8 * min(second, _MOST_DESCRIPTORS))
                rows = struct.iter_unpack("ihh", table[: len(table) // 8 * 8])
                return self._on([(fd, bool(events & select.POLLOUT)) for fd, events, _ in rows]) if second else _SLEEP
            case "select":
                count = min(first, _MOST_DESCRIPTORS)
                sets = [int.from_bytes(self._memory(at, (count + 7) // 8), "little") for at in (second, third)]
                chosen = [(fd, bool(out)) for out, bits in enumerate(sets) for fd in range(count) if bits >> fd & 1]
                return self._on(chosen) if count else _SLEEP
            case "epoll":
                watched = re.findall(r"tfd: +([0-9]+) events: +(\w+)", read_text(f"{self._directory}/fdinfo/{first}"))
                return self._on([(int(fd), bool(int(events, 16) & select.POLLOUT)) for fd, events in watched])
            case "path" if path := self._memory(second, 512).partition(b"\0")[0].decode(errors="replace"):
                if named and named.kind == "pipe":
                    return Wait("pipe", f"waits for another process to open the named pipe {path}")
                return Wait("file", f"waits for the file {path}")
            case "futex":
                return Wait("futex", "waits for a lock shared with other processes") if self._shared(first) else _FUTEX
        return _PLAIN.get(family)

    def _on(self, descriptors: list[tuple[int, bool]]) -> Wait | None:
        """Each is a descriptor, and whether it is to be written. Sockets tell the most, so they come first."""
        found = {wait for each in descriptors[:_MOST_DESCRIPTORS] if (wait := self._on_one(*each))}
        waits = sorted(found, key=lambda wait: (wait.kind != "socket", wait.text))
        waits = [wait for wait in waits if not wait.text.endswith(ITSELF)] or waits  # an event loop's own wake-up pipe
        texts = [wait.text for wait in waits[:3]] + ([f"on {len(waits) - 3} more"] if waits[3:] else [])
        return Wait(waits[0].kind, "waits " + ", or ".join(texts)) if waits else None

    def _on_one(self, descriptor: int, writing: bool) -> Wait | None:
        target = self._files.targets[self._pid].get(descriptor, "")
        if peer := self._files.socket(target):
            return Wait("socket", f"to send to {peer}" if writing else f"for {peer}")
        if target.startswith("socket:"):
            return Wait("socket", "on a socket that is not TCP")
        if target.startswith("pipe:"):
            other = self._files.other_end(self._pid, descriptor)
            if writing:
                return Wait("pipe", "to write to a full pipe" + (f" that {other} should read" if other else ""))
            pipe = "its standard input" if descriptor == 0 else "a pipe"
            return Wait("pipe", f"for data on {pipe}" + (f" from {other}" if other else ""))
        if target.startswith(("/dev/pts/", "/dev/tty")):
            return Wait("terminal", "to write to its terminal" if writing else "for someone to type at its terminal")
        if target.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri/")):
            return Wait("gpu", "for the GPU's driver")
        return Wait("file", f"{'to write to' if writing else 'for'} {target}") if target.startswith("/") else None

    def _lock(self, path: str | None) -> Wait:
        queued_for, holder = self._files.awaited_lock(self._pid) or (None, None)
        text = f"waits for a lock on {path or queued_for or 'a file'}"
        if holder is None:
            return Wait("file-lock", f"{text}, whose holder is unknown and may be on another node")
        if holder == self._pid:
            return Wait("file-lock", f"{text}, which this process holds itself")
        outside = "" if holder in self._files.targets else ", outside this job"
        return Wait("file-lock", f"{text}, held by {self._files.name(holder)}{outside}")

    def _shared(self, address: int) -> bool:
        spans = re.findall(r"^(\w+)-(\w+) ...s ", read_text(f"{self._directory}/maps"), re.MULTILINE)
        return any(int(low, 16) <= address < int(high, 16) for low, high in spans)

    def _memory(self, address: int, size: int) -> bytes:
        try:
            with open(f"{self._directory}/mem", "rb", buffering=0) as memory:
                return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            return b""
