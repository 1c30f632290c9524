"""Folds the usage of each of the node's jobs, up to its last second."""

from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from jobwarden.agent.node_gpus import NodeGpus
from jobwarden.agent.run import NodeRun
from jobwarden.agent.state import LISTED
from jobwarden.agent.usage_files import UsageFiles
from jobwarden.measure.usage import fold
from jobwarden.model.agent_views import AgentUsage
from jobwarden.model.job import Job, State
from jobwarden.model.metrics import RECORDED
from jobwarden.model.readings import Reading, Values, with_signals
from jobwarden.model.usage import Usage
from jobwarden.system.clock import Clock

ENDED_SHOWN_FOR = 180  # seconds; longer than the slowest usual scrape
_MOST_ENDED_SHOWN = 200
_MOST_RUNS = 10  # of one job id
_FIRST_STEP = 60 / 64  # doubles to the evaluator's usual step
_LONGEST_GAP = 30  # between folds; a young job is folded more often
_SAVE_EVERY = 60
_LONGEST_WAIT_FOR_GRANT = 40


class _Followed:
    def __init__(self, run: NodeRun, earlier: list[AgentUsage], now: float) -> None:
        self.run, self.runs = run, earlier  # once `current` is set, it is the last of `runs`
        self.current: AgentUsage | None = None
        self.origin = run.state.born  # the monotonic time at which the timelines begin
        self.next_fold, self.next_save = now, now + _SAVE_EVERY


class JobUsage:
    def __init__(self, state_dir: Path, gpus: NodeGpus, node_size: Callable[[], Values], clock: Clock) -> None:
        self._node_size = node_size
        self._files, self._gpus, self._clock = UsageFiles(state_dir), gpus, clock
        self._followed: dict[str, _Followed] = {}
        self._ended: deque[tuple[float, str, Reading]] = deque(maxlen=_MOST_ENDED_SHOWN)

    def follow(self, runs: Mapping[str, NodeRun], now: float) -> None:
        """Call in every round, once the runs have advanced."""
        for jobid in [jobid for jobid, followed in self._followed.items() if runs.get(jobid) is not followed.run]:
            followed = self._followed.pop(jobid)
            self._fold(followed, reading := followed.run.last_reading(self._gpus, now))
            self._save(followed)
            self._ended.append((now, jobid, reading))
        for jobid, run in runs.items():
            if jobid not in self._followed:
                self._followed[jobid] = _Followed(run, self._files.load(jobid), now)
            if now >= (followed := self._followed[jobid]).next_fold:
                self._fold_live(followed)
                followed.next_fold = now + min((now - run.state.born) / 5, _LONGEST_GAP)
                if now >= followed.next_save:
                    self._save(followed)
                    followed.next_save = now + _SAVE_EVERY

    def runs_of(self, jobid: str) -> list[AgentUsage]:
        """Oldest first, and a live one as of the last round."""
        if (followed := self._followed.get(jobid)) is None:
            return self._files.load(jobid)
        self._fold_live(followed)
        return followed.runs

    def is_live(self, jobid: str, usage: AgentUsage) -> bool:
        return jobid in self._followed and self._followed[jobid].current is usage

    def lately_ended(self) -> dict[str, Reading]:
        """The last readings, by raw id."""
        since = self._clock.monotonic() - ENDED_SHOWN_FOR
        return {
            jobid: reading for ended, jobid, reading in self._ended if ended > since and jobid not in self._followed
        }

    def close(self) -> None:
        for followed in self._followed.values():
            self._fold_live(followed)
            self._save(followed)

    def _fold_live(self, followed: _Followed) -> None:
        run = followed.run
        # Only the grant's restart count tells whether this continues an earlier run. The counters wait for it.
        undecided = followed.runs and not (followed.current or run.state.grant)
        if not undecided or run.state.seen - run.found > _LONGEST_WAIT_FOR_GRANT:
            self._fold(followed, run.reading("", self._gpus))

    def _fold(self, followed: _Followed, reading: Reading) -> None:
        run = followed.run
        reading = with_signals(replace(reading, values=reading.values | self._node_size()), RECORDED)
        to_wall = self._clock.wall() - self._clock.monotonic()
        current = followed.current
        if current is None and followed.runs and _continues(last := followed.runs[-1], run, reading):
            current = last
            same_clock = (last.key, last.usage.epoch) == (run.state.key, reading.epoch)
            followed.origin = run.state.born - last.usage.offset if same_clock else last.started - to_wall
        elif current and len({current.last.restarts, reading.restarts} - {None}) > 1:  # the grant was an earlier run's
            current, followed.origin = None, run.state.born
        read_at, started = run.state.born + reading.clock, followed.origin + to_wall
        usage = Usage(current.step, {"": current.usage}) if current else Usage(_FIRST_STEP)
        elapsed = max(read_at - followed.origin, 0)
        job = Job(jobid=run.jobid, raw_id=run.jobid, user="", state=State.RUNNING, started=started, elapsed=elapsed)
        fold(usage, job, [reading], read_at + to_wall)
        if current:
            current.key, current.started, current.step, current.last = run.state.key, started, usage.step, reading
        elif node := usage.nodes.get(""):
            current = AgentUsage(
                key=run.state.key, started=started, first_read=reading.clock, step=usage.step, usage=node, last=reading
            )
            followed.runs = [*followed.runs, current][-_MOST_RUNS:]
        followed.current = current

    def _save(self, followed: _Followed) -> None:
        self._files.save(followed.run.jobid, followed.runs, self._clock.wall())


def _continues(last: AgentUsage, run: NodeRun, reading: Reading) -> bool:
    """True after a restart of the agent, and where a job has a cgroup only while one of its steps runs."""
    if last.usage.epoch == reading.epoch:
        return True
    if None not in (last.last.restarts, reading.restarts):
        return last.last.restarts == reading.restarts
    return last.key == run.state.key or last.key.startswith(LISTED) or run.state.key.startswith(LISTED)
