"""What a set of processes has open, and who is at the other end.

It reads only /proc and never the files themselves, since those may be on a server that hangs.
"""

import contextlib
import ipaddress
import os
import re
import stat
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jobwarden.model.text import listed
from jobwarden.probes.proc import read_text

ITSELF = "this process itself"
_SYN_SENT, _LISTEN = "02", "0A"
_LOCK = re.compile(r"^([0-9]+): +(-> +)?\S+ +\S+ +\S+ +(-?[0-9]+) +\S+:([0-9]+) ", re.MULTILINE)


class Socket(NamedTuple):
    local: str
    remote: str
    state: str


class OpenFiles:
    def __init__(self, pids: Iterable[int], proc_root: str = "/proc") -> None:
        self._proc = proc_root
        self.targets = {pid: self._read_targets(pid) for pid in pids}  # by process, then by descriptor
        self._holders: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for pid, targets in self.targets.items():
            for descriptor, target in targets.items():
                self._holders[target].append((pid, descriptor))
        self._sockets: dict[str, Socket] = {}
        for pid in {self._link(f"{pid}/ns/net"): pid for pid in self.targets}.values():
            self._sockets |= self._read_sockets(pid)
        self._by_ends = {(each.local, each.remote): target for target, each in self._sockets.items()}
        self._locks = _LOCK.findall(read_text(f"{proc_root}/locks"))

    def socket(self, target: str) -> str | None:
        """For a TCP socket, what one would wait for on it."""
        if not (found := self._sockets.get(target)):
            return None
        if found.state == _LISTEN:
            return f"a connection to its port {found.local.rpartition(':')[2]}"
        if found.state == _SYN_SENT:
            return f"{found.remote}, which has not answered the call"
        peers = self._holders.get(self._by_ends.get((found.remote, found.local), ""))
        return found.remote + (f" ({self.name(peers[0][0])})" if peers else "")

    def connections(self, pid: int) -> list[str]:
        sockets = filter(None, map(self._sockets.get, self.targets[pid].values()))
        return sorted({f"listens on {each.local}" if each.state == _LISTEN else each.remote for each in sockets})

    def other_end(self, pid: int, descriptor: int) -> str:
        """The processes of the set that hold a pipe's other end. Empty if there are none."""
        writes, holders = self._writes(pid, descriptor), self._holders[self.targets[pid][descriptor]]
        others = sorted({holder for holder, number in holders if self._writes(holder, number) != writes})
        return listed([ITSELF if other == pid else self.name(other) for other in others], 3)

    def awaited_lock(self, pid: int) -> tuple[str | None, int | None] | None:
        """The file and the holder of a lock for which the kernel has queued this process. None is unknown."""
        for number, queued, waiter, inode in self._locks:
            if queued and int(waiter) == pid:
                holder = next((int(row[2]) for row in self._locks if row[0] == number and not row[1]), 0)
                return self._path_of(pid, inode), holder if holder > 0 else None
        return None

    def name(self, pid: int) -> str:
        name = read_text(f"{self._proc}/{pid}/comm").strip()
        return f"{name} {pid}" if name else f"process {pid}"

    def _path_of(self, pid: int, inode: str) -> str | None:
        for descriptor, target in self.targets[pid].items():
            if target.startswith("/") and f"\nino:\t{inode}\n" in read_text(f"{self._proc}/{pid}/fdinfo/{descriptor}"):
                return target
        return None

    def _writes(self, pid: int, descriptor: int) -> bool:
        try:
            return bool(os.lstat(f"{self._proc}/{pid}/fd/{descriptor}").st_mode & stat.S_IWUSR)
        except OSError:
            return False

    def _link(self, path: str) -> str:
        try:
            return os.readlink(os.fsencode(f"{self._proc}/{path}")).decode(errors="replace")
        except OSError:
            return ""

    def _read_targets(self, pid: int) -> dict[int, str]:
        with contextlib.suppress(OSError):
            numbers = sorted(map(int, os.listdir(f"{self._proc}/{pid}/fd")))
            return {number: target for number in numbers if (target := self._link(f"{pid}/fd/{number}"))}
        return {}

    def _read_sockets(self, pid: int) -> dict[str, Socket]:
        tables = (read_text(f"{self._proc}/{pid}/net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
        rows = (line.split() for table in tables for line in table)
        return {
            target: Socket(_address(row[1]), _address(row[2]), row[3])
            for row in rows
            if (target := f"socket:[{row[9]}]") in self._holders
        }


def _address(spelled: str) -> str:
    """The kernel prints an address as words in the machine's byte order."""
    words, _, port = spelled.partition(":")
    packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
    address = ipaddress.ip_address(packed)
    if isinstance(address, ipaddress.IPv6Address):
        return f"{address.ipv4_mapped or f'[{address}]'}:{int(port, 16)}"
    return f"{address}:{int(port, 16)}"
