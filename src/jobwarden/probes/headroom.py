"""How much memory this process can take before a cgroup above it runs out.

It imports nothing large, since it is asked before the memory is taken.
"""

import os

NEEDED_TO_LOOK = 48 * 2**20  # for the interpreter, and py-spy beside it

_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file"))
_V2 = ("memory.max", "memory.current", ("active_file", "inactive_file"))


def memory_headroom(proc_root: str = "/proc", cgroup_root: str = "/sys/fs/cgroup") -> int | None:
    """Bytes, counting file cache as free. None if no limit can be read."""
    unified = os.path.exists(f"{cgroup_root}/cgroup.controllers")
    limit_file, usage_file, cache_keys = _V2 if unified else _V1
    tree, wanted = (cgroup_root, "") if unified else (f"{cgroup_root}/memory", "memory")
    lines = (line.split(":", 2) for line in _text(f"{proc_root}/self/cgroup").splitlines())
    parts = next((path.split("/") for _, names, path in lines if wanted in names.split(",")), [])
    rooms = []
    for depth in range(1, len(parts) + 1):
        directory = tree + "/".join(parts[:depth])
        limit, used = _text(f"{directory}/{limit_file}"), _text(f"{directory}/{usage_file}")
        if limit.isdigit() and used.isdigit():
            rows = (line.split() for line in _text(f"{directory}/memory.stat").splitlines())
            rooms.append(int(limit) - int(used) + sum(int(row[1]) for row in rows if row[0] in cache_keys))
    return min(rooms, default=None)


def has_room_to_look() -> bool:
    room = memory_headroom()
    return room is None or room >= NEEDED_TO_LOOK


def _text(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().strip()
    except OSError:
        return ""
