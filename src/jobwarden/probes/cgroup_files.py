"""Cgroup files that stay open, since opening one costs several times as much as reading it."""

import os
import resource
from collections.abc import Iterator

from jobwarden.probes.proc import CHUNK, read_file

_SPARE_DESCRIPTORS = 256  # for scrapes, the scheduler's commands and the state file


class KeptFiles:
    """A file that is missing or cannot be read gives no bytes."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}
        self._missing: set[str] = set()

    def read(self, path: str) -> bytes:
        if path in self._missing:
            return b""
        try:
            if (descriptor := self._open.get(path)) is None:
                return self._read_first(path)
            content = os.pread(descriptor, CHUNK, 0)
            return content if len(content) < CHUNK // 8 else self._read_rest(descriptor, content)
        except OSError:
            if path in self._open:
                os.close(self._open.pop(path))
            self._missing.add(path)
            return b""

    def look_again(self) -> None:
        """A scheduler may attach a controller after the job has begun."""
        self._missing.clear()

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _read_first(self, path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        if descriptor < resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS:
            self._open[path] = descriptor
            return self._read_rest(descriptor, b"")
        os.close(descriptor)
        return read_file(path)

    @staticmethod
    def _read_rest(descriptor: int, content: bytes) -> bytes:
        while chunk := os.pread(descriptor, CHUNK, len(content)):
            content += chunk
        return content


def number(text: bytes) -> int | None:
    """None for `max`, for -1 and for anything else that is not a count."""
    text = text.strip()
    return int(text) if text.isdigit() and len(text) <= 20 else None


def field(content: bytes, key: bytes) -> int | None:
    """The count on the line `key count`, found without parsing the other lines."""
    start = 0 if content.startswith(key + b" ") else content.find(b"\n" + key + b" ") + 1 or None
    if start is None or (end := content.find(b"\n", start)) < 0:
        return None
    return number(content[start + len(key) : end])


def count_cpus(cpu_list: bytes) -> int | None:
    """How many CPUs a list such as `0-3,8` names."""
    count = 0
    for span in cpu_list.split(b","):
        first, last = number(span.partition(b"-")[0]), number(span.rpartition(b"-")[2])
        if first is None or last is None or last < first:
            return None
        count += last - first + 1
    return count


def pids_below(directory: str) -> list[int]:
    """The processes of a cgroup and of all cgroups inside it."""
    lists = (content for _, content in read_below(directory, "cgroup.procs"))
    return [pid for content in lists for pid in map(number, content.split()) if pid]


def read_below(directory: str, file: str) -> Iterator[tuple[int, bytes]]:
    """For a cgroup and each cgroup inside it, its inode and what this file of it holds."""
    unread = [directory]
    while unread:
        directory = unread.pop()
        try:
            content, status = read_file(f"{directory}/{file}"), os.stat(directory)
            yield status.st_ino, content
            if status.st_nlink != 2:  # two links mean no child, and spare us a long listing
                unread += (entry.path for entry in os.scandir(directory) if entry.is_dir(follow_symlinks=False))
        except OSError:
            continue  # a step has just ended
