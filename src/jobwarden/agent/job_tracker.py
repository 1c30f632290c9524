"""Which runs are on this node and what each was granted, from their processes, the prolog and the scheduler."""

from collections.abc import Collection, Mapping, Set
from typing import TypeVar

from msgspec.structs import replace

from jobwarden.agent.jobs import JobProbe
from jobwarden.agent.poll_timer import PollTimer
from jobwarden.agent.run import NodeRun
from jobwarden.agent.scheduler_poller import Answer, Listed, Question
from jobwarden.agent.state import LISTED, RunState
from jobwarden.schedulers.node import Grant, NodeFacts, PrologNote
from jobwarden.system.clock import Clock

_LONGEST_PROLOG = 30  # a file written longer before the job's first process may be an earlier run's
_SHORTEST_PATIENCE, _LONGEST_PATIENCE = 2, 300  # between questions about a run that the scheduler does not list
_ENDS_REMEMBERED = 1000

T = TypeVar("T")


class JobTracker:
    def __init__(self, facts: NodeFacts, clock: Clock, timer: PollTimer, saved: dict[str, RunState]) -> None:
        self.runs: dict[str, NodeRun] = {}
        self._facts, self._clock, self._timer = facts, clock, timer
        self._saved = saved
        self._ended: dict[str, float] = {}  # when each job last had a process here
        self._strays: dict[str, tuple[int | None, set[str]]] = {}  # of ended cgroups: the restart count, and the GPUs
        self._for_next_poll = {jobid for jobid, state in saved.items() if state.key.startswith(LISTED)}
        self._unmeasured: Set[str | None] = set()
        self._searched = False
        self._started = clock.monotonic()

    def states(self) -> dict[str, RunState]:
        return {jobid: run.state for jobid, run in self.runs.items()}

    def follow_processes(self, probes: Mapping[str, JobProbe], now: float) -> None:
        for jobid, run in list(self.runs.items()):
            if (probe := probes.get(jobid)) and _continues(run.state, probe):
                run.probe = probe
            elif probe or run.probe:
                self._end(run)
        for jobid in probes.keys() - self.runs.keys():
            self.runs[jobid] = self._begin(jobid, probes[jobid], now)
        self._recall_strays()

    def take_answer(self, answer: Answer, now: float) -> None:
        for jobid, run in list(self.runs.items()):
            listed = answer.jobs.get(jobid)
            gone = not listed and answer.jobid in (None, jobid) and jobid not in answer.changing
            if run.probe and listed and answer.asked >= run.found:
                run.accept(self._with_uuids(run, listed.grant))
                run.next_question = None
            elif not run.probe and (gone or (listed and _key(listed) != run.state.key)):
                del self.runs[jobid]
        for jobid, listed in answer.jobs.items():
            if jobid not in self.runs and self._ended.get(jobid, -1) < answer.asked:
                self.runs[jobid] = self._begin_without_processes(jobid, listed, answer.asked, now)
            if (known := self.runs.get(jobid)) and not known.probe:
                self._follow_without_processes(known, listed, answer)
        self._for_next_poll |= answer.changing & (self._unmeasured | self._saved.keys())
        if answer.jobid is None:
            self._saved = {}
        self._recall_strays()

    def question(self, gpus: Collection[str], unmeasured: Set[str | None], now: float) -> Question | None:
        """What to ask now. `unmeasured` has the jobs of cgroups that give no run, and None if some may be missed."""
        jobids = set()
        for jobid, run in self.runs.items():
            if run.next_question is not None and now >= run.next_question:
                run.next_question = now + min(max(now - run.found, _SHORTEST_PATIENCE), _LONGEST_PATIENCE)
                jobids.add(jobid)
        self._for_next_poll.update(filter(None, unmeasured - self._unmeasured))
        self._unmeasured = unmeasured
        if self._timer.poll_is_due(now):
            jobids |= self._for_next_poll - self.runs.keys()
            jobids |= {jobid for jobid, run in self.runs.items() if not run.probe}
            self._for_next_poll = set()
        search = False
        if self._timer.search_is_due(now) and (None in unmeasured or not self._facts.contains_jobs()):
            search, self._searched = not self._searched or self._has_free(gpus), True
        return Question(frozenset(jobids), search) if jobids or search else None

    def _has_free(self, gpus: Collection[str]) -> bool:
        free = set(gpus)
        for run in self.runs.values():
            if run.probe and run.state.grant and not run.state.grant.shared:
                free.difference_update(run.state.held or ())
        return bool(free)

    def _begin(self, jobid: str, probe: JobProbe, now: float) -> NodeRun:
        state = self._saved.pop(jobid, None)
        if not state or not _continues(state, probe):
            if state and not state.untouched:
                self._ended[jobid] = state.seen
            state = RunState(key=probe.key, born=min(probe.born, now), seen=now)
        run = NodeRun(jobid, state, probe, now)
        if not state.grant and (note := self._facts.prolog_note(jobid)) and self._is_fresh(note, run):
            run.accept(note.grant)
        if not state.grant or state.grant.gpus is None or state.grant.cpus is None:
            older_than_agent = state.born < self._started  # then every node may be asking, after an installation
            run.next_question = self._timer.first_poll if older_than_agent else now + self._timer.new_job_delay()
        return run

    def _end(self, run: NodeRun) -> None:
        del self.runs[run.jobid]
        state = run.state
        if state.grant and state.held is not None and (strays := state.used - state.held.keys()):
            _remember(self._strays, run.jobid, (state.grant.restarts, strays))
        if run.probe:
            _remember(self._ended, run.jobid, state.seen)
            if state.grant and state.grant.gpus and not self._facts.contains_jobs():
                self._for_next_poll.add(run.jobid)  # it may only be between two steps

    def _recall_strays(self) -> None:
        """A run can outlast its cgroup, which may come and go with each step."""
        for jobid in self._strays.keys() & self.runs.keys():
            if grant := self.runs[jobid].state.grant:
                restarts, strays = self._strays.pop(jobid)
                if None in (restarts, grant.restarts) or restarts == grant.restarts:
                    self.runs[jobid].state.used |= strays

    def _begin_without_processes(self, jobid: str, listed: Listed, asked: float, now: float) -> NodeRun:
        state = self._saved.pop(jobid, None)
        if not state or state.key != _key(listed):
            born = asked - max(listed.elapsed, 0)
            last_process = state.seen if state and not state.untouched else self._ended.get(jobid)
            state = RunState(key=_key(listed), born=born, seen=now, untouched=not last_process or last_process < born)
        return NodeRun(jobid, state, None, now)

    def _follow_without_processes(self, run: NodeRun, listed: Listed, answer: Answer) -> None:
        """What the job starts through ssh is in no cgroup, so any such process of its owner may be the job's."""
        run.accept(self._with_uuids(run, listed.grant))
        empty = answer.users_outside_jobs is not None and listed.grant.user not in answer.users_outside_jobs
        run.empty_until = answer.asked + 2 * self._timer.poll_interval + 10 if empty else 0
        run.state.untouched &= empty

    def _with_uuids(self, run: NodeRun, grant: Grant) -> Grant:
        """The prolog's UUIDs, if its file is of the run that the scheduler describes."""
        note = self._facts.prolog_note(run.jobid) if grant.gpus and not grant.shared else None
        if not note or note.grant.uuids.keys() != set(grant.gpus or ()):
            return grant
        counted = None not in (note.grant.restarts, grant.restarts)
        same_run = note.grant.restarts == grant.restarts if counted else self._is_fresh(note, run)
        return replace(grant, uuids=note.grant.uuids) if same_run else grant

    def _is_fresh(self, note: PrologNote, run: NodeRun) -> bool:
        written = self._clock.monotonic() - (self._clock.wall() - note.written)
        return written > max(run.state.born - _LONGEST_PROLOG, self._ended.get(run.jobid, float("-inf")))


def _remember(latest: dict[str, T], jobid: str, fact: T) -> None:
    latest.pop(jobid, None)
    latest[jobid] = fact
    if len(latest) > _ENDS_REMEMBERED:
        del latest[next(iter(latest))]


def _continues(state: RunState, probe: JobProbe) -> bool:
    """A cgroup with none of the processes that it had may have been handed to a later run."""
    return state.key == probe.key and probe.born <= state.seen


def _key(listed: Listed) -> str:
    return f"{LISTED}{listed.grant.restarts}:{listed.started}"
