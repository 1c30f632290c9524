"""Facts of one process, from its directory under /proc. Each raises OSError once the process is gone."""

import os

JIFFIES_PER_SECOND = os.sysconf("SC_CLK_TCK")
CHUNK = 16384


def read_file(path: str) -> bytes:
    """A third of the cost of `open().read()`, which counts over thousands of small files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        content = b""
        while chunk := os.read(descriptor, CHUNK):
            content += chunk
        return content
    finally:
        os.close(descriptor)


def read_text(path: str) -> str:
    """Unlike the others here, gives an empty string if the file cannot be read."""
    try:
        return read_file(path).decode(errors="replace")
    except OSError:
        return ""


def stat_fields(process: str) -> list[bytes]:
    """The fields from the state on. The name before them is the owner's, and may hold anything."""
    if fields := read_file(f"{process}/stat").rpartition(b")")[2].split():
        return fields
    raise ProcessLookupError(process)


def started(process: str) -> float:
    """Seconds after boot, as in `Clock.monotonic`."""
    return int(stat_fields(process)[19]) / JIFFIES_PER_SECOND


def cpu_seconds(process: str) -> float:
    return sum(map(int, stat_fields(process)[11:13])) / JIFFIES_PER_SECOND


def real_uid(process: str) -> int:
    """Not the directory's owner, which any process can turn to root by refusing core dumps."""
    if uids := read_file(f"{process}/status").partition(b"\nUid:")[2].split(None, 1):
        return int(uids[0])
    raise ProcessLookupError(process)
