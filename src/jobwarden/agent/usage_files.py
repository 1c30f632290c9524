"""Each job's usage on disk, where it outlasts the job, a restart and a reboot."""

import contextlib
import os
import re
from pathlib import Path

import msgspec

from jobwarden.model.agent_views import AgentUsage
from jobwarden.model.units import DAY
from jobwarden.system.files import write_atomically

KEPT_FOR, MOST_FILES = 7 * DAY, 5000
_MOST_UNSAVED = 200
_PRUNE_AFTER = 100  # new files

_JOB_ID = re.compile(r"[0-9]{1,20}(?:\[[0-9]{1,20}\])?")
_decode = msgspec.msgpack.Decoder(list[AgentUsage]).decode


class UsageFiles:
    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir / "usage"
        self._unsaved: dict[str, bytes] = {}  # while the disk is full or cannot be written
        self._new_files = _PRUNE_AFTER

    def load(self, jobid: str) -> list[AgentUsage]:
        """The job's runs, oldest first. None if its file is missing or damaged."""
        if not _JOB_ID.fullmatch(jobid):
            return []
        try:
            return _decode(self._unsaved.get(jobid) or (self._directory / jobid).read_bytes())
        except (OSError, msgspec.DecodeError, UnicodeError):
            return []

    def save(self, jobid: str, runs: list[AgentUsage], wall: float) -> None:
        if not _JOB_ID.fullmatch(jobid):
            return
        content, path = msgspec.msgpack.encode(runs), self._directory / jobid
        self._unsaved.pop(jobid, None)
        try:
            if not path.exists():
                self._make_room(wall)
            write_atomically(path, content, 0o600, sync=False)
        except OSError:  # the state file fails too, and that is reported
            self._unsaved[jobid] = content
            if len(self._unsaved) > _MOST_UNSAVED:
                del self._unsaved[next(iter(self._unsaved))]

    def _make_room(self, wall: float) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._new_files += 1
        if self._new_files > _PRUNE_AFTER:
            self._new_files = 0
            newest_first = sorted(((f.stat().st_mtime, f.name) for f in os.scandir(self._directory)), reverse=True)
            # Counted from the newest file too, so that a step of the clock deletes nothing.
            oldest = min(wall, newest_first[0][0]) - KEPT_FOR if newest_first else 0
            for rank, (written, name) in enumerate(newest_first):
                if rank >= MOST_FILES or written < oldest:
                    with contextlib.suppress(OSError):
                        os.unlink(self._directory / name)
