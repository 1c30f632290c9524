"""Finds the jobs of this node in its cgroups."""

import logging
import os
from collections.abc import Mapping

from jobwarden.agent.cgroup_job import CgroupJob
from jobwarden.config.agent import AgentConfig
from jobwarden.probes import proc
from jobwarden.probes.cgroup import trees
from jobwarden.probes.cgroup_files import field, pids_below
from jobwarden.schedulers.node import CgroupNames
from jobwarden.system.users import known_name

log = logging.getLogger(__name__)

_ROOT_SEARCH_GAP = 60
_WALKS_PER_ROUND = 16
_LONGEST_RETRY = 30
_LONGEST_SET_UP = 10  # for which a cgroup is empty when its job starts or ends

_Place = tuple[str, int]  # a directory and its inode, which a requeue changes


class CgroupJobs:
    def __init__(self, config: AgentConfig, names: CgroupNames) -> None:
        self._config, self._names = config, names
        self._tree = ""
        self._roots: list[str] = []
        self._next_root_search = 0.0
        self._jobs: dict[_Place, CgroupJob] = {}
        self._passed_over: dict[_Place, tuple[float, float]] = {}  # since when, and when to look again
        self._unmeasured: dict[_Place, str | None] = {}
        self._by_name: dict[str, CgroupJob] = {}
        self._node_kills: int | None = None

    def find(self, now: float) -> Mapping[str, CgroupJob]:
        if not self._jobs or now >= self._next_root_search:
            self._search_roots(now)
        places = {(entry.path, entry.inode()) for root in self._roots for entry in self._names.job_cgroups(root)}
        for place in [place for place, job in self._jobs.items() if place not in places or not job.still_runs(now)]:
            self._drop(place, places)
        if self._jobs:
            self._count_oom_kills()
        self._passed_over = {place: times for place, times in self._passed_over.items() if place in places}
        for place in places - self._jobs.keys():
            self._adopt(place, now)
        self._unmeasured = {place: jobid for place, jobid in self._unmeasured.items() if place in self._passed_over}
        due = sorted((job for job in self._jobs.values() if job.next_walk <= now), key=lambda job: job.next_walk)
        for job in due[:_WALKS_PER_ROUND]:
            job.walk(now)
        self._by_name = {os.path.basename(job.name): job for job in self._jobs.values()}
        # Of two cgroups with one id, the older is what a requeue left behind.
        return {job.jobid: job for job in sorted(self._jobs.values(), key=lambda job: job.born)}

    def unmeasured(self) -> set[str | None]:
        """The jobs of cgroups that have been passed over for a while. None stands for any whose id cannot be told."""
        return set(self._unmeasured.values())

    def owner(self, pid: int) -> str | None:
        memberships = os.fsdecode(proc.read_file(f"{self._config.proc_root}/{pid}/cgroup")).replace("\n", "/\n")
        for part in memberships.split("/"):
            if (job := self._by_name.get(part)) and f"{job.name}/" in memberships:
                return job.jobid
        return None

    def uid(self, pid: int) -> int:
        return proc.real_uid(f"{self._config.proc_root}/{pid}")

    def users_outside_jobs(self) -> set[str] | None:
        root = self._config.proc_root
        if not os.path.exists(f"{root}/1/status"):
            return None  # /proc hides other users' processes
        uids = set()
        for pid in filter(str.isdigit, os.listdir(root)):
            try:
                if (uid := proc.real_uid(f"{root}/{pid}")) not in uids and self.owner(int(pid)) is None:
                    uids.add(uid)
            except (FileNotFoundError, ProcessLookupError):
                continue
            except OSError:
                return None
        # A uid with no name is a container's or a service's: a job's owner always has one.
        return set(filter(None, map(known_name, uids)))

    def _search_roots(self, now: float) -> None:
        if not (mounted := trees(self._config.cgroup_root)):
            raise FileNotFoundError(f"no cgroups are mounted at {self._config.cgroup_root}")
        self._next_root_search = now + _ROOT_SEARCH_GAP
        for tree in mounted:
            self._tree, self._roots = tree, self._names.cgroup_roots(tree)
            if self._roots:
                break

    def _drop(self, place: _Place, places: set[_Place]) -> None:
        job = self._jobs.pop(place)
        made_anew = any(other != place and other[0] == place[0] for other in places)
        if not made_anew:
            job.take_last_reading()
        job.close()

    def _count_oom_kills(self) -> None:
        """The node's count says only when to look. Where it is hidden, the walks find the kills."""
        try:
            kills = field(proc.read_file(f"{self._config.proc_root}/vmstat"), b"oom_kill")
        except OSError:
            return
        if kills != self._node_kills:
            self._node_kills = kills
            for job in self._jobs.values():
                job.count_oom_kills()

    def _adopt(self, place: _Place, now: float) -> None:
        """Passes over a cgroup that is empty, which may be a leftover, or whose job cannot be told yet."""
        since, retry = self._passed_over.get(place, (now, now))
        if now < retry:
            return
        self._passed_over[place] = since, now + min((now - since) / 4, _LONGEST_RETRY)
        directory, inode = place
        occupied, jobid = bool(pids_below(directory)), self._names.job_id(directory)
        if now - since >= _LONGEST_SET_UP and (occupied or jobid):
            self._unmeasured[place] = jobid
        if not occupied:
            return
        if not jobid:
            if retry - since < _LONGEST_RETRY <= now - since:
                log.warning("cannot tell which job the cgroup %s belongs to", directory)
            return
        name = directory.removeprefix(self._tree)
        job = CgroupJob(jobid, directory, name, f"{name}:{inode}", self._config, self._names.is_helper)
        if job.still_runs(now):
            job.walk(now)
            self._jobs[place] = job
            del self._passed_over[place]
