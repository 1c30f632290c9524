"""One pretend node: real processes, with a simulated scheduler and simulated GPUs."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from msgspec.structs import replace

from jobwarden.model.check import Check
from jobwarden.model.job import Allocation, Job, Queue, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.model.units import GIB, HOUR, MIB
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample
from jobwarden.probes.process_tree import ProcessTree
from jobwarden.schedulers.base import NotRequeueableError, SchedulerError
from jobwarden.system.clock import SystemClock

CLUSTER, NODE = "demo", "gpu01"


class DemoJob:
    """A running process, and the agent's probe of it."""

    def __init__(self, jobid: str, user: str, name: str, gpu: int) -> None:
        self.key, self.born = jobid, SystemClock().monotonic()
        self.working = self.loaded = False
        self.gpu = Device(f"GPU-de300000-0000-0000-0000-00000000000{gpu}", gpu, gpu, "Simulated H100")
        workload = Path(__file__).with_name("workload.py")
        self.process = subprocess.Popen([sys.executable, "-I", workload], stdin=subprocess.PIPE, process_group=0)
        self._tree = ProcessTree(self.process.pid)
        self._values: Values = {Signal.MEMORY_LIMIT: 256 * MIB}
        self._job = Job(
            jobid=jobid,
            raw_id=jobid,
            user=user,
            name=name,
            partition="gpu",
            state=State.RUNNING,
            started=time.time(),
            elapsed=0,
            nodes=(Allocation(NODE, 1, (str(gpu),)),),
            restarts=0,
            interactive=False,
            time_limit=8 * HOUR,
            cpus=1,
        )

    @property
    def job(self) -> Job:
        return replace(self._job, elapsed=SystemClock().monotonic() - self.born) if self._job.live else self._job

    def start_working(self) -> None:
        if self.process.stdin and not self.working:
            self.process.stdin.write(b"\n")
            self.process.stdin.flush()
            self.working = self.loaded = True

    def stall(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        self.working = False

    def set_comment(self, comment: str) -> None:
        self._job = replace(self._job, comment=comment)

    def cancel(self) -> None:
        self._job = replace(self.job, state=State.CANCELLED, ended=time.time())
        self.process.kill()
        self.process.communicate(timeout=30)

    def cpu_seconds(self) -> float | None:
        self._values |= self._tree.sample()
        return self._values[Signal.CPU]

    def read(self) -> Values:
        return self._values


class DemoCluster:
    """The Scheduler, the agent's JobSource and its GpuSource."""

    kind = "slurm"

    def __init__(self) -> None:
        self.jobs: dict[str, DemoJob] = {}
        self._drained, self._random = time.monotonic(), Random(0)

    def submit(self, user: str, name: str) -> DemoJob:
        jobid = str(101 + len(self.jobs))
        self.jobs[jobid] = DemoJob(jobid, user, name, gpu=len(self.jobs))
        return self.jobs[jobid]

    def shut_down(self) -> None:
        for demo in self.find(0).values():
            demo.cancel()

    # The scheduler

    def cluster(self) -> str:
        return CLUSTER

    def queue(self) -> Queue:
        return Queue([demo.job for demo in self.jobs.values()])

    def ended_between(self, since: float, until: float) -> list[Job]:
        return []

    def jobs_on(self, node: str, raw_id: str | None = None) -> list[Job]:
        return [demo.job for demo in self.find(0).values()]

    def lookup(self, jobid: str) -> Job | None:
        return self.jobs[jobid].job

    def cancel(self, job: Job, reason: str, within: float = 120) -> None:
        self.jobs[job.jobid].cancel()

    def requeue_hold(self, job: Job, within: float = 120) -> None:
        raise NotRequeueableError("the demo's scheduler has no queue")

    def is_held(self, job: Job) -> bool:
        return False

    def signal(self, job: Job, name: str, *, script_only: bool, within: float = 120) -> None:
        raise SchedulerError("the demo's scheduler sends no signals")

    def notify(self, job: Job, text: str) -> None:
        raise SchedulerError("the demo's jobs have no output")

    def set_comment(self, job: Job, comment: str) -> None:
        self.jobs[job.jobid].set_comment(comment)

    def hold_pending(self, job: Job) -> None:
        raise SchedulerError("the demo's scheduler has no arrays")

    def store_summary(self, job: Job, summary: str) -> None:
        raise SchedulerError("the demo's scheduler keeps no accounts")

    def coordinators(self) -> dict[str, frozenset[str]]:
        return {}

    def nodes(self) -> list[str]:
        return [NODE]

    def addresses(self) -> dict[str, str]:
        return {}

    def checks(self, *, cancelling: bool) -> list[Check]:
        return []

    # The node's jobs

    def find(self, now: float) -> dict[str, DemoJob]:
        return {jobid: demo for jobid, demo in self.jobs.items() if demo.job.live}

    def owner(self, pid: int) -> str | None:
        return next((jobid for jobid, demo in self.jobs.items() if demo.process.pid == pid), None)

    def uid(self, pid: int) -> int:
        raise ProcessLookupError(pid)  # every simulated process is in a job

    def users_outside_jobs(self) -> set[str] | None:
        return set()

    # The GPUs

    def drain(self) -> GpuDrain:
        now = time.monotonic()
        seconds, self._drained = now - self._drained, now
        return GpuDrain(tuple(self._sample(demo, seconds) for demo in self.jobs.values()))

    def close(self) -> None:
        """There is no driver to let go of."""

    def _sample(self, demo: DemoJob, seconds: float) -> GpuSample:
        load = self._random.uniform(0.86, 0.98) if demo.working and demo.job.live else 0.0
        memory = 61 * GIB if demo.loaded and demo.job.live else 0
        watts = 70 + 550 * load
        growth = {Signal.GPU_BUSY: load * seconds, Signal.GPU_OBSERVED: seconds, Signal.GPU_ENERGY: watts * seconds}
        levels = {
            Signal.GPU_MEMORY: memory,
            Signal.GPU_MEMORY_TOTAL: 80 * GIB,
            Signal.GPU_POWER: watts,
            Signal.GPU_POWER_LIMIT: 700,
        }
        return GpuSample(demo.gpu, growth, levels, {demo.process.pid: memory} if memory else {})
