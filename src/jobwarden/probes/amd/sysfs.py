"""Reads sysfs. What a card does not have is empty or None. Any other failure, as in a reset, raises OSError."""

import errno
import os

from jobwarden.probes.cgroup_files import number
from jobwarden.probes.proc import CHUNK

ROOT_VARIABLE = "JOBWARDEN_SYSFS"
_ABSENT = {errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODATA, errno.ENODEV}


def sysfs_root() -> str:
    return os.environ.get(ROOT_VARIABLE) or "/sys"


def read(path: str) -> bytes:
    """In one call, since the driver fills its table anew for each."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, CHUNK)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _ABSENT:
            return b""
        raise


def read_word(path: str) -> str:
    return read(path).decode(errors="replace").strip()


def read_number(path: str) -> int | None:
    return number(read(path))


def names_in(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except FileNotFoundError:
        return []


def numbers_in(directory: str) -> list[int]:
    return sorted(int(name) for name in names_in(directory) if name.isdecimal())
