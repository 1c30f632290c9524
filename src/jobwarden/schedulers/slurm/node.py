"""Slurm as one of its nodes sees it."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from jobwarden.config.agent import AgentConfig
from jobwarden.model.check import Check
from jobwarden.model.hosts import short_host
from jobwarden.schedulers.node import (
    LIST_UUIDS,
    Gpu,
    Numbering,
    PrologNote,
    are_amd,
    card_numbers,
    numbering_for,
    subdirectories,
)
from jobwarden.schedulers.slurm.node_checks import load_check, name_check
from jobwarden.schedulers.slurm.node_conf import NodeConfReader
from jobwarden.schedulers.slurm.node_gres import Version, gres_numbering
from jobwarden.schedulers.slurm.node_prolog import read_prolog_note
from jobwarden.system.commands import CommandError, run_command

_VERSION_LIFETIME, _VERSION_TIMEOUT = 60, 5
_V1_ROOT = re.compile(r"slurm(?:_(.+))?")
_V2_ROOT = re.compile(r"(?:(.+)_)?slurmstepd\.scope")
_JOB_CGROUP = re.compile(r"job_([0-9]+)|s[0-9A-HJKMNP-TV-Z]{13}")
_STEPD_TITLE = re.compile(rb"slurmstepd: \[([0-9]+)[.+]")
_HELPER_TITLES = (b"slurmstepd:", b"sleep\x00100000000\x00")  # the second holds the extern step open


class SlurmNode:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._conf = NodeConfReader(config).current
        self._last_version: Version | None = None
        self._version_expires = 0.0

    def name(self) -> str:
        return self._conf().name

    def cluster(self) -> str | None:
        return self._conf().cluster

    def contains_jobs(self) -> bool:
        return self._conf().contains_jobs

    def gpu_nodes(self) -> int | None:
        return self._conf().gpu_nodes

    def prolog_note(self, jobid: str) -> PrologNote | None:
        note = read_prolog_note(Path(self._config.prolog_dir, jobid), self.name())
        if note and self._conf().may_share:
            return replace(note, grant=replace(note.grant, gpus=None))  # the prolog cannot tell a shard from a GPU
        return note

    def gpu_numbers(self, gpus: Sequence[Gpu], *, shared: bool) -> dict[str, str]:
        return self.numbering(gpus, shared=shared).uuids

    def numbering(self, gpus: Sequence[Gpu], *, shared: bool) -> Numbering:
        setting, fix = numbering_for(gpus, self._config.gpu_numbering), f"remove the setting, or {LIST_UUIDS}"
        if are_amd(gpus) and not self._conf().constrains_devices:
            cause = "Slurm does not confine jobs to their GPUs, so ROCm may pick another than the one allocated"
            return Numbering({}, cause, "set ConstrainDevices=yes in cgroup.conf, and task/cgroup in TaskPlugin")
        if setting == "auto":
            return gres_numbering(self._conf(), gpus, self._config.proc_root, self._version, shared=shared)
        if isinstance(setting, str) and any(gpu.card for gpu in gpus):
            return Numbering({}, f"`gpu_numbering: {setting}` counts cards, but Slurm counts their slices too", fix)
        configured = sum(count for _, count in self._conf().gpu_counts)
        numbers = card_numbers(gpus, setting)
        if setting in ("nvml", "rsmi") and all(int(number) < configured - 1 for number in numbers):
            return Numbering({}, "a card has left the bus, so the indexes have shifted", "repair the card")
        return Numbering(numbers, "`gpu_numbering` leaves it out", fix)

    def name_check(self) -> Check:
        return name_check(self._conf())

    def load_check(self, search_interval: float) -> Check:
        return load_check(self._conf(), self._config.prolog_dir, self._version(), search_interval)

    def cgroup_roots(self, tree: str) -> list[str]:
        tops = subdirectories(tree) + [top for home in self._container_homes(tree) for top in subdirectories(home)]
        scopes = [scope for top in tops if top.name.endswith(".slice") for scope in subdirectories(top.path)]
        return [entry.path for entry in tops if self._is_ours(_V1_ROOT, entry.name)] + [
            entry.path for entry in tops + scopes if self._is_ours(_V2_ROOT, entry.name)
        ]

    def job_cgroups(self, root: str) -> Iterator[os.DirEntry[str]]:
        for entry in subdirectories(root):
            for child in subdirectories(entry.path) if entry.name.startswith("uid_") else (entry,):
                if _JOB_CGROUP.fullmatch(child.name):
                    yield child

    def job_id(self, directory: str) -> str | None:
        match = _JOB_CGROUP.fullmatch(os.path.basename(directory))
        return (match[1] or self._job_of_sluid(directory)) if match else None

    def is_helper(self, pid: int) -> bool:
        return self._root_title(pid).startswith(_HELPER_TITLES)

    def _version(self) -> Version | None:
        """Of the Slurm that is installed here, which the controller is not asked for."""
        if time.monotonic() >= self._version_expires:
            self._last_version, self._version_expires = None, time.monotonic() + _VERSION_LIFETIME
            with contextlib.suppress(CommandError):
                said = run_command(("scontrol", "--version"), timeout=_VERSION_TIMEOUT).stdout
                if match := re.match(rb"slurm\S* ([0-9]+)\.([0-9]+)\.([0-9]+)", said):
                    self._last_version = tuple(map(int, match.groups()))
        return self._last_version

    def _is_ours(self, pattern: re.Pattern[str], name: str) -> bool:
        match = pattern.fullmatch(name)
        return bool(match and (not match[1] or short_host(match[1]) == short_host(self.name())))

    def _container_homes(self, tree: str) -> list[str]:
        """In a container, slurmd builds its scope beside pid 1's cgroup."""
        with contextlib.suppress(OSError):
            match = re.search(r"^0::(/.*)$", Path(self._config.proc_root, "1/cgroup").read_text(), re.MULTILINE)
            if match and (home := match[1].removesuffix("/init.scope").rstrip("/")):
                return [tree + home]
        return []

    def _job_of_sluid(self, directory: str) -> str | None:
        """A SLUID does not hold the job's id, but the title of each step's slurmstepd does."""
        for step in subdirectories(directory):
            with contextlib.suppress(OSError, ValueError):
                for pid in Path(step.path, "slurm/cgroup.procs").read_bytes().split():
                    if match := _STEPD_TITLE.match(self._root_title(int(pid))):
                        return match[1].decode()
        return None

    def _root_title(self, pid: int) -> bytes:
        """Empty unless root runs the process: anyone can choose a title, or make /proc/PID look like root's."""
        process = Path(self._config.proc_root, str(pid))
        with contextlib.suppress(OSError):
            if b"\nUid:\t0\t" in (process / "status").read_bytes():
                return (process / "cmdline").read_bytes()
        return b""
