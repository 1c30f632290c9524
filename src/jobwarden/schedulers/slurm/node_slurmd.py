"""The options of the slurmd that runs on this host. They can name the node, and describe a dynamic one."""

import argparse
import contextlib
import os
import re
from pathlib import Path

from msgspec import Struct


class Slurmd(Struct, frozen=True):
    name: str | None = None  # -N
    conf_file: str | None = None  # -f
    dynamic: bool = False  # -Z
    dynamic_conf: str = ""  # --conf
    future: bool = False  # -F: the controller chooses the name


_options = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
_options.add_argument("-N", dest="name")
_options.add_argument("-f", dest="conf_file")
_options.add_argument("-Z", dest="dynamic", action="store_true")
_options.add_argument("--conf", default="")
_options.add_argument("-F", dest="future", nargs="?", const="")
_options.add_argument("-C", "-G", "-V", dest="only_prints", action="store_true")
_options.add_argument("-b", "-c", "-D", "-M", "-s", "-v", action="store_true")  # as in -DN
_options.add_argument("-d", "-L", "-n")


def find_slurmds(proc_root: str) -> dict[int, Slurmd]:
    """By pid. Empty where /proc hides root's processes."""
    try:
        pids = map(int, filter(str.isdecimal, os.listdir(proc_root)))
    except OSError:
        return {}
    return {pid: slurmd for pid in pids if (slurmd := read_slurmd(proc_root, pid))}


def read_slurmd(proc_root: str, pid: int) -> Slurmd | None:
    """None for any other process: anyone can choose a name, and a container's slurmd is another node's."""
    with contextlib.suppress(OSError, argparse.ArgumentError):
        if Path(f"{proc_root}/{pid}/comm").read_bytes() != b"slurmd\n":
            return None
        status = Path(f"{proc_root}/{pid}/status").read_bytes()
        if b"\nUid:\t0\t" not in status or re.search(rb"\nNSpid:\t[0-9]+\t", status):
            return None
        argv = os.fsdecode(Path(f"{proc_root}/{pid}/cmdline").read_bytes()).split("\0")
        given = _options.parse_known_args(argv[1:])[0]
        if argv[0] and not given.only_prints:
            return Slurmd(given.name, given.conf_file, given.dynamic, given.conf, given.future is not None)
    return None
