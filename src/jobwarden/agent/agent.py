"""The node agent: a round drains the GPUs and follows the jobs, and a scrape shows the last round."""

import logging
import os
import threading
from collections.abc import Callable, Set
from pathlib import Path

from jobwarden.agent.evaluators import Evaluators
from jobwarden.agent.exposition import render
from jobwarden.agent.health import SourceHealth
from jobwarden.agent.job_tracker import JobTracker
from jobwarden.agent.job_usage import JobUsage
from jobwarden.agent.jobs import JobSource
from jobwarden.agent.jobstats import JobstatsSeries
from jobwarden.agent.node_gpus import NodeGpus
from jobwarden.agent.outside_cpu import OutsideCpu
from jobwarden.agent.poll_timer import PollTimer
from jobwarden.agent.scheduler_poller import Question, SchedulerPoller
from jobwarden.agent.server import TEXT_FORMAT
from jobwarden.agent.snapshot import JobSnapshot, Snapshot
from jobwarden.agent.state import StateFile, new_epoch
from jobwarden.agent.views import Query, readings_view, usage_view
from jobwarden.config.agent import AgentConfig
from jobwarden.model.agent_views import MESSAGEPACK
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import GpuSource
from jobwarden.schedulers.base import Scheduler
from jobwarden.schedulers.node import NodeFacts, PlainNode
from jobwarden.system.clock import Clock, SystemClock

log = logging.getLogger(__name__)

_WAIT_FOR_FIRST_ANSWER = 3
_DENIED = "the agent may not read every GPU; take PrivateDevices, DevicePolicy and DeviceAllow out of its unit"


class Agent:
    """`run_once` and `answer` may be called from different threads."""

    interval = 1.0

    def __init__(
        self,
        config: AgentConfig,
        *,
        jobs: JobSource,
        gpus: GpuSource,
        scheduler: Scheduler | None,
        facts: NodeFacts | None = None,
        unmeasured: Callable[[], Set[str | None]] = set,
        clock: Clock | None = None,
        gpu_interface: str = "nvml",
    ) -> None:
        """`unmeasured` gives the jobs that `jobs` has seen a trace of and cannot measure."""
        self._config, self._jobs, self._gpu_source = config, jobs, gpus
        self._unmeasured, self._clock = unmeasured, clock or SystemClock()
        self._gpu_interface = gpu_interface
        self._facts = facts or PlainNode(config.gpu_numbering, config.node_name)
        self.node = self._facts.name()
        self._state_file = StateFile(Path(config.state_dir), self._clock.boot(), config.gpu_numbering)
        saved = self._state_file.load()
        self._cluster = saved.cluster
        timer = PollTimer(self._facts, config.poll_interval, self._clock.monotonic())
        self._tracker = JobTracker(self._facts, self._clock, timer, saved.runs)
        self._gpus = NodeGpus(self._facts, jobs)
        self._outside = OutsideCpu(config.proc_root, jobs)
        self._poller = SchedulerPoller(scheduler, jobs, self._clock, config.scheduler.cluster or self._facts.cluster())
        self._jobstats = JobstatsSeries(user_labels=config.user_labels) if "jobstats" in config.compat else None
        self._usage = JobUsage(Path(config.state_dir), self._gpus, self._node_size, self._clock)
        self._evaluators = Evaluators()
        self._health = SourceHealth()
        self._lock = threading.Lock()
        self._last_round = self._clock.monotonic()
        self._served: Snapshot | None = None  # these two hold until the next round
        self._page: bytes | None = None

    def start(self) -> None:
        """Gives the scheduler a moment, so that the first scrape has the labels of all later ones."""
        self.run_once()
        self._poller.tried.wait(_WAIT_FOR_FIRST_ANSWER)
        self.run_once()

    def run_once(self) -> None:
        drain = self._gpu_source.drain()  # may take seconds, which a scrape must not wait for
        with self._lock:
            now = self._clock.monotonic()
            self._follow_jobs(now)
            self._gpus.update(drain, now)
            self._health.report(self._gpu_interface, drain.problem or (drain.denied and _DENIED))
            runs = self._tracker.runs
            newly_used = any(run.has_reached_more(self._gpus) for run in runs.values())
            for run in runs.values():
                run.advance(self._gpus, now, now - self._last_round)
            self._usage.follow(runs, now)
            self._ask(now)
            if newly_used:
                self._save()  # a stray process must not be forgotten in a crash
            self._last_round, self._served, self._page = now, None, None

    def answer(self, query: Query) -> tuple[str, bytes]:
        """The content type and body for a request of /metrics."""
        if "view" not in query:
            return TEXT_FORMAT, self.scrape()
        with self._lock:
            if query["view"] == ["readings"]:
                return MESSAGEPACK, readings_view(self._saved_snapshot(), query)
            if query["view"] == ["usage"]:
                wall = self._clock.wall()
                return MESSAGEPACK, usage_view(self._usage, self._cluster, self.node, wall, query, self._evaluators)
        raise UsageError("view must be readings or usage")

    def scrape(self) -> bytes:
        with self._lock:
            if self._page is None:
                snapshot = self._saved_snapshot()
                self._page = render(snapshot, user_labels=self._config.user_labels)
                if self._jobstats:
                    self._page += self._jobstats.render(snapshot)
            return self._page

    def close(self) -> None:
        self._poller.close()
        self._gpu_source.close()
        with self._lock:
            self._usage.close()
            self._save()

    def _ask(self, now: float) -> None:
        unmeasured = self._unmeasured() if self._health.up["cgroup"] else {None}
        question = self._tracker.question(self._gpus.devices, unmeasured, now)
        if question or not (self._cluster or self._poller.cluster):
            with_processes = {jobid for jobid, run in self._tracker.runs.items() if run.probe}
            self._poller.ask(question or Question(), self.node, with_processes)

    def _follow_jobs(self, now: float) -> None:
        if (name := self._facts.name()) != self.node:
            log.info("this node is %s to the scheduler, not %s", name, self.node)
            self.node = name
        try:
            self._tracker.follow_processes(self._jobs.find(now), now)
            self._health.report("cgroup")
        except OSError as error:
            self._health.report("cgroup", error)
        while answer := self._poller.take():
            self._tracker.take_answer(answer, now)
        self._health.report("scheduler", self._poller.problem)
        self._cluster = self._poller.cluster or self._cluster or self._facts.cluster() or ""

    def _saved_snapshot(self) -> Snapshot:
        if self._served is None:
            snapshot = self._snapshot()
            self._served = snapshot if self._save() else self._snapshot()
        return self._served

    def _snapshot(self) -> Snapshot:
        outside, jobs = self._outside.seconds(self._tracker.runs.values(), self._clock.monotonic()), []
        for jobid, run in sorted(self._tracker.runs.items()):
            reading = run.reading(self.node, self._gpus)
            if run in outside:
                reading.values[Signal.OUTSIDE_CPU] = outside[run]
            jobs.append(JobSnapshot(jobid, run.state.grant, reading))
        values = self._node_size() | self._gpus.unowned_work(self._tracker.states().values())
        ended = self._usage.lately_ended()
        return Snapshot(self._cluster, self.node, jobs, self._gpus.devices, values, self._health.up, ended)

    def _node_size(self) -> Values:
        return {
            Signal.NODE_CPUS: os.sysconf("SC_NPROCESSORS_ONLN"),
            Signal.NODE_MEMORY: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            **({Signal.NODE_GPUS: len(self._gpus.devices)} if self._gpus.complete else {}),
        }

    def _save(self) -> bool:
        """Comes before every scrape's reply, so that a restart never resumes an epoch below what was served."""
        try:
            self._state_file.save(self._cluster, self._tracker.states())
        except OSError as error:
            if self._health.up.get("state", True) and not self._state_file.discard():
                for run in self._tracker.runs.values():
                    run.state.epoch = new_epoch()  # the file keeps the old ones
            self._health.report("state", f"cannot save, so a restart will start the counters again: {error}")
            return False
        self._health.report("state")
        return True
