"""GPU work that belongs to no job. It may still be a job's: Docker's daemon and ssh run it outside the cgroup."""

import logging

from msgspec import Struct

from jobwarden.agent.state import RunState, new_epoch
from jobwarden.model.units import MIB

log = logging.getLogger(__name__)

LONGEST_EXIT = 10  # seconds for which a process that has ended may stay on a GPU's list, or a new one be missing
LONGEST_PAUSE = 600  # seconds between the bursts of a GPU that still counts as at work
_SHORTEST_REST = 2  # seconds without work that part a job's last work from what comes after
_DAEMON_MEMORY = 80 * MIB  # a process with less is taken to only hold the GPU open, as Xorg and an MPS server do


class GpuUse(Struct, frozen=True, gc=False):
    """One GPU at one drain."""

    busy: bool
    pause: float  # seconds since it last worked, or may have
    empty: bool  # it has no process, and no memory in use
    has_job_process: bool
    outsiders: dict[int, int]  # the uid of each process that is in no job, by pid
    memory: dict[int, int | None]  # by pid


class _Work(Struct, frozen=True, gc=False):
    since: float
    outsiders: dict[int, int]  # that may have done it; empty if the list names nobody
    certain: bool  # False while a job or a job's process may yet turn up to explain it


class UnownedWork:
    """In each round, call `update` and then `add_run` for every run that holds a GPU."""

    def __init__(self) -> None:
        self._now = 0.0
        self._runs: list[RunState] = []
        self._held_at: dict[str, dict[int | None, float]] = {}  # by UUID and uid, when that user's job last held it
        self._explained_at: dict[str, float] = {}  # when the GPU last had a process that accounts for its work
        self._unrested: set[str] = set()  # GPUs that have read busy ever since a job held them
        self._work: dict[str, _Work] = {}
        self._logged: set[str] = set()

    def update(self, uses: dict[str, GpuUse], now: float) -> None:
        self._remember()  # of the round before, for which all holders are known by now
        self._now, self._runs = now, []
        self._unrested &= {uuid for uuid, use in uses.items() if use.pause < _SHORTEST_REST}
        self._work = {uuid: work for uuid, use in uses.items() if (work := self._find_work(uuid, use))}
        self._explained_at = {uuid: when for uuid, when in self._explained_at.items() if now - when < LONGEST_EXIT}
        self._held_at = {
            uuid: recent
            for uuid, holders in self._held_at.items()
            if (recent := {uid: when for uid, when in holders.items() if now - when < LONGEST_PAUSE})
        }

    def add_run(self, run: RunState) -> None:
        self._runs.append(run)
        for uuid in run.held or ():
            self._held_at.setdefault(uuid, {})[_uid(run)] = self._now
            self._unrested.add(uuid)

    def suspects(self, run: RunState) -> set[str]:
        """The GPUs that the run does not hold, and that have lately done work that may be the run's."""
        if not run.held:
            return set()
        recent = {uuid for uuid, when in run.unowned_work.items() if self._now - when < LONGEST_PAUSE}
        return recent.union(uuid for uuid in self._work if self._may_work_for(uuid, run)) - run.held.keys()

    def _find_work(self, uuid: str, use: GpuUse) -> _Work | None:
        now = self._now
        workers = {pid: uid for pid, uid in use.outsiders.items() if not _is_daemon(use.memory[pid])}
        if workers and use.pause < LONGEST_EXIT:
            self._explained_at[uuid] = now
            return _Work(now, workers, certain=True)
        if use.has_job_process:
            self._explained_at[uuid] = now
            return None
        if (earlier := self._work.get(uuid)) and not earlier.certain:
            return _Work(earlier.since, earlier.outsiders | use.outsiders, now - earlier.since >= LONGEST_EXIT)
        stuck = use.empty and uuid in self._unrested  # a job has left it reading busy, with nothing on it
        if use.busy and not stuck and uuid not in self._explained_at:
            return _Work(now, use.outsiders, certain=False)
        return None

    def _may_work_for(self, uuid: str, run: RunState) -> bool:
        """Work on a neighbour's GPU is the neighbour's, unless another user's process may have done it, or root's."""
        if uuid in (run.held or ()):
            return False
        work = self._work[uuid]
        holders = {uid for uid, when in self._held_at.get(uuid, {}).items() if when > work.since - LONGEST_EXIT}
        if not work.outsiders:
            return not holders
        return _uid(run) is None or any(uid in (0, _uid(run)) or uid not in holders for uid in work.outsiders.values())

    def _remember(self) -> None:
        """Keeps certain work in the runs' state, so that it outlasts the process and a restart of the agent."""
        remembered: set[str] = set()
        certain = [uuid for uuid, work in self._work.items() if work.certain]
        for run in self._runs:
            if certain or run.unowned_work:
                kept = {uuid: when for uuid, when in run.unowned_work.items() if self._now - when < LONGEST_PAUSE}
                run.unowned_work = kept | {uuid: self._now for uuid in certain if self._may_work_for(uuid, run)}
                remembered.update(run.unowned_work)
                if run.unowned_work and not kept:
                    run.epoch = new_epoch()  # or a reader that misses every scrape in doubt would count it all as idle
        self._logged &= remembered
        for uuid in sorted(remembered.intersection(certain) - self._logged):
            self._logged.add(uuid)
            _log(uuid, self._work[uuid])


def _uid(run: RunState) -> int | None:
    return run.grant.uid if run.grant else None


def _is_daemon(memory: int | None) -> bool:
    return memory is not None and memory < _DAEMON_MEMORY


def _log(uuid: str, work: _Work) -> None:
    named = ", ".join(f"process {pid} (uid {uid})" for pid, uid in sorted(work.outsiders.items()))
    log.warning(
        "%s works outside every job, for %s. A job on this node may have started that work, "
        "so idle GPU jobs here are not judged until %d minutes after it ends",
        uuid,
        named or "a process that the agent cannot see",
        LONGEST_PAUSE // 60,
    )
