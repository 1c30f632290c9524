"""Finds and parses Slurm's config files on a node."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from jobwarden.model.hosts import expand_hosts

_CONFIGLESS = "/run/slurm/conf"  # exists only where slurmd fetches its files, and then it reads no others
_USUAL_PLACES = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc")
_USUAL_PLUGIN_PLACES = ("lib*/slurm*", "lib/*/slurm*")
_ALIASES = {"files": "file", "link": "links"}
_DEEPEST_INCLUDE = 20

Line = dict[str, str]  # keys in lower case


def find_slurm_conf() -> Path | None:
    if os.path.exists(named := os.environ.get("SLURM_CONF", "")):
        return Path(named)
    if os.path.lexists(_CONFIGLESS):
        return Path(_CONFIGLESS, "slurm.conf")
    own = [f"{prefix}/etc"] if (prefix := _prefix()) else []  # as in a build from source
    paths = (Path(place, "slurm.conf") for place in (*own, *_USUAL_PLACES))
    return next(filter(os.path.exists, paths), None)


def has_plugin(name: str, plugin_dir: str) -> bool:
    """`plugin_dir` is slurm.conf's PluginDir, or empty for where Slurm is installed."""
    if plugin_dir:
        return any(os.path.exists(f"{place}/{name}.so") for place in plugin_dir.split(":"))
    prefix = _prefix()
    return bool(prefix and any(any(prefix.glob(f"{place}/{name}.so")) for place in _USUAL_PLUGIN_PLACES))


def read_lines(path: Path) -> list[Line]:
    """With the files that it includes. Raises OSError or ValueError unless all of them can be read."""
    lines: list[Line] = []
    _read_into(lines, path, path.parent, _DEEPEST_INCLUDE)
    return lines


def parse_line(text: str) -> Line:
    pairs = re.findall(r'(\w+)\s*=\s*("[^"]*"|\S*)', text)
    return {_ALIASES.get(key.lower(), key.lower()): value.strip('"') for key, value in pairs}


def setting(lines: list[Line], key: str) -> str:
    """Its last value, or an empty string."""
    return next((line[key] for line in reversed(lines) if key in line), "")


def lists_host(hostlist: str, host: str) -> bool:
    """Raises ValueError for a list that may name the host and cannot be read."""
    # The test of prefixes spares a large site's every other host list from being expanded.
    may_match = any(map(host.startswith, re.findall(r"(?:^|,)([^\[,]+|(?=\[))", hostlist)))
    return may_match and host in expand_hosts(hostlist)


def _prefix() -> Path | None:
    squeue = shutil.which("squeue")
    return Path(squeue).resolve().parent.parent if squeue else None


def _read_into(lines: list[Line], path: Path, home: Path, depth: int) -> None:
    for text in _logical_lines(path):
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", text, re.IGNORECASE):
            name = include[1]
            if "%c" in name and (cluster := setting(lines, "clustername")):
                name = name.replace("%c", cluster.lower())
            if not depth:
                raise ValueError(f"Include {name} is nested more than {_DEEPEST_INCLUDE} deep")
            if file := _included_file(name, path.parent, home):
                _read_into(lines, file, home, depth - 1)
        elif line := parse_line(text):
            lines.append(line)


def _logical_lines(path: Path) -> Iterator[str]:
    text = re.sub(r"(?<!\\)#.*", "", path.read_text(errors="replace"))
    yield from re.sub(r"\\[ \t]*\n", "", text).splitlines()


def _included_file(name: str, beside: Path, home: Path) -> Path | None:
    """Slurm 22.05 looks beside the including file, and later versions beside slurm.conf."""
    if "*" in name:
        if glob.glob(str(home / name)) or glob.glob(str(beside / name)):
            raise ValueError(f"Slurm does not expand the * in Include {name}; name each file")
        return None
    files = {file.resolve(): file for file in (beside / name, home / name) if file.exists()}
    if len(files) > 1:
        raise ValueError(f"Include {name} could mean a file in {beside} or in {home}; give its full path")
    return next(iter(files.values()), home / name)
