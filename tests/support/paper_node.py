"""The real agent on a node made of plain files and a stepped clock, so that every figure is exact."""

import os
import pwd
import shutil
from pathlib import Path
from types import SimpleNamespace

from jobwarden.agent import poll_timer, scheduler_poller
from jobwarden.agent.agent import Agent
from jobwarden.agent.cgroup_jobs import CgroupJobs
from jobwarden.config.agent import AgentConfig
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.connect import connect_node
from tests.support.clock import FakeClock
from tests.support.metrics_page import Page
from tests.support.waiting import until

CAPTURED_CGROUP = Path(__file__).parents[1] / "data/agent/slurm-26.05-cgroup"
SCOPE = "system.slice/node1_slurmstepd.scope"
UID = 41001
_FIRST_PID = 5_000_000  # above the kernel's limit, so never a real process


class PaperGpus:
    def __init__(self):
        self.devices = [Device(f"GPU-{n}", n, n, "H100") for n in range(4)]
        self.load, self.pids = {}, {}  # by UUID; a load of None is no signal, and pids of None an unreadable list
        self.problem, self.missing = None, set()

    def drain(self):
        present = (device for device in self.devices if device.uuid not in self.missing)
        return GpuDrain(tuple(map(self._sample, present)), self.problem)

    def close(self):
        pass

    def _sample(self, device):
        load = self.load.get(device.uuid, 0)
        growth = {} if load is None else {Signal.GPU_BUSY: load, Signal.GPU_OBSERVED: 1.0}
        levels = {Signal.GPU_MEMORY: 8 << 30, Signal.GPU_MEMORY_TOTAL: 80 << 30, Signal.GPU_POWER: 70.5}
        return GpuSample(device, growth, levels, self.pids.get(device.uuid, {}))


class PaperScheduler:
    def __init__(self):
        self.jobs, self.down = {}, False
        self.questions = []  # a raw id, or None for all of a node's jobs
        self.answers_for_one_job = True

    @property
    def calls(self):
        return len(self.questions)

    def cluster(self):
        return "lab"

    def jobs_on(self, node, raw_id=None):
        self.questions.append(raw_id)
        if self.down:
            raise SchedulerError("slurmctld is down")
        jobs = [job for job in self.jobs.values() if any(part.node == node for part in job.nodes)]
        return [job for job in jobs if raw_id in (None, job.raw_id) or not self.answers_for_one_job]


class PaperNode:
    def __init__(self, directory, monkeypatch):
        self.dir, self.clock = directory, FakeClock()
        self.gpus, self.scheduler = PaperGpus(), PaperScheduler()
        self.agent, self.settings = None, {}
        self._last_pid = _FIRST_PID
        monkeypatch.setattr(scheduler_poller, "_SHORTEST_GAP", 0.001)
        monkeypatch.setattr(scheduler_poller, "_LONGEST_BACK_OFF", 0.01)
        self.phase = 0  # in place of the random share of an interval by which the agent's questions are put off
        monkeypatch.setattr(poll_timer, "random", SimpleNamespace(random=lambda: self.phase))
        monkeypatch.setattr(os, "cpu_count", lambda: 8)
        monkeypatch.setattr(pwd, "getpwuid", lambda uid: _account({0: "root", UID: "ana"}[uid], uid))
        monkeypatch.setattr(pwd, "getpwnam", lambda name: _account(name, {"ana": UID}[name]))
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        self.write("slurm.conf", "ClusterName=lab\nNodeName=node[1-2] Gres=gpu:h100:4\n")
        self.write("gres.conf", "Name=gpu Type=h100 File=/dev/nvidia[0-3]\n")
        self.write("cgroup/cgroup.controllers", "cpuset cpu memory\n")
        self.write("proc/1/status", "Name:\tinit\nUid:\t0\t0\t0\t0\n")
        self.write("proc/1/cgroup", "0::/init.scope\n")
        (directory / "state").mkdir()
        (directory / "prolog").mkdir(mode=0o755)

    def write(self, name, text):
        (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
        (self.dir / name).write_text(text)

    def start(self, **settings):
        """Like a start after `kill -9`: an agent before it saves nothing on its way out."""
        self.stop()
        self.settings |= settings
        places = {"state_dir": "state", "cgroup_root": "cgroup", "proc_root": "proc", "prolog_dir": "prolog"}
        defaults = {key: str(self.dir / name) for key, name in places.items()}
        config = AgentConfig(**defaults | {"node": "node1", "scheduler": SchedulerConfig(kind="slurm")} | self.settings)
        local = connect_node(config)
        self._jobs = CgroupJobs(config, local)
        self.agent = Agent(
            config,
            jobs=self._jobs,
            unmeasured=self._jobs.unmeasured,
            gpus=self.gpus,
            scheduler=self.scheduler,
            facts=local,
            clock=self.clock,
        )
        self.agent.run_once()
        self._wait_for_answers()
        return self.wait()

    def stop(self):
        if self.agent:
            self.agent._poller.close()
            for job in self._jobs._jobs.values():
                job.close()

    def wait(self, count=1):
        """Every question to the scheduler is answered before the next round."""
        for _ in range(count):
            self.clock.advance(1)
            self.agent.run_once()
            self._wait_for_answers()
        return Page(self.agent.scrape())

    def _wait_for_answers(self):
        assert self.agent._poller.tried.wait(60)
        until(lambda: self.scheduler.down or not self.agent._poller.problem)

    def allocate(self, jobid, gpus=(), *, shared=False, restarts=0, elapsed=0, state=State.RUNNING, **fields):
        here = Allocation("node1", 2, tuple(map(str, gpus)), shared)
        self.scheduler.jobs[str(jobid)] = Job(
            **{"jobid": str(jobid), "raw_id": str(jobid), "user": "ana", "account": "physics", "partition": "gpu"}
            | {"state": state, "started": self.clock.wall() - elapsed, "elapsed": elapsed, "restarts": restarts}
            | {"nodes": (here,), **fields}
        )

    def launch(self, jobid, *, age=0, name=None):
        """Makes a cgroup as Slurm 26.05 does, with a slurmstepd and one task. Returns the task's pid."""
        cgroup = f"{SCOPE}/{name or f'job_{jobid}'}"
        shutil.copytree(CAPTURED_CGROUP, self.dir / "cgroup" / cgroup, dirs_exist_ok=True)
        self.write(f"cgroup/{cgroup}/cgroup.procs", "")
        self.write(f"cgroup/{cgroup}/step_batch/cgroup.procs", "")
        self.spawn(f"{cgroup}/step_batch/slurm", uid=0, title=f"slurmstepd: [{jobid}.batch]", age=age)
        return self.spawn(f"{cgroup}/step_batch/user", age=age)

    def submit(self, jobid, gpus=(), *, age=0, **allocation):
        self.allocate(jobid, gpus, elapsed=age, **allocation)
        return self.launch(jobid, age=age)

    def finish(self, jobid, *, keep_cgroup=False):
        self.scheduler.jobs.pop(str(jobid), None)
        cgroup = self.dir / "cgroup" / SCOPE / f"job_{jobid}"
        for procs in cgroup.rglob("cgroup.procs"):
            for pid in procs.read_text().split():
                shutil.rmtree(self.dir / "proc" / pid)
            procs.write_text("")
        if not keep_cgroup:
            cgroup.rename(self.dir / f"removed-{self._last_pid}-{jobid}")  # so that its inode is not used again

    def spawn(self, cgroup, *, uid=UID, title="python", age=0):
        """The process begins half a round from now, less its age."""
        pid = self._last_pid = self._last_pid + 1
        started = int((self.clock.monotonic() - age + 0.5) * os.sysconf("SC_CLK_TCK"))
        stat = f"{pid} (a) R (b) S {'0 ' * 18}{started} 0\n"
        files = {"stat": stat, f"task/{pid}/stat": stat, f"task/{pid}/schedstat": "2000000000 500000000 9\n"}
        files |= {"status": f"Name:\tx\nUid:\t{uid}\t0\t0\t0\n", "cmdline": f"{title}\0", "cgroup": f"0::/{cgroup}\n"}
        for name, text in files.items():
            self.write(f"proc/{pid}/{name}", text)
        self.write(f"cgroup/{cgroup}/cgroup.procs", f"{pid}\n")
        return pid

    def slurmd(self, *options, uid=0):
        """Returns its pid."""
        pid = self.spawn("system.slice/slurmd.service", uid=uid, title="\0".join(["/usr/sbin/slurmd", *options]))
        self.write(f"proc/{pid}/comm", "slurmd\n")
        return pid

    def prolog(self, jobid, gpus="", visible=None, *, restarts=0, age=0):
        lines = ["SLURM_JOB_USER=ana", "SLURM_JOB_PARTITION=gpu", f"SLURM_JOB_RESTART_COUNT={restarts}"]
        lines += ["SLURM_JOB_NODELIST=node[0-2]", "SLURM_JOB_CPUS_PER_NODE=7,3(x2)", f"SLURM_JOB_GPUS={gpus}"]
        self.write(f"prolog/{jobid}", "\n".join([*lines, f"CUDA_VISIBLE_DEVICES={visible or gpus}", "END\n"]))
        (self.dir / f"prolog/{jobid}").chmod(0o644)
        os.utime(self.dir / f"prolog/{jobid}", (0, self.clock.wall() - age + 0.25))


def _account(name, uid):
    return pwd.struct_passwd((name, "x", uid, uid, "", "/", "/bin/sh"))
