"""Runs one command, and measures it as an agent would a job."""

import os
import shlex
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.measure.command_gpus import CommandGpus
from jobwarden.measure.command_insight import LineWatch, WaitWatch
from jobwarden.measure.command_launchers import LauncherWatch
from jobwarden.measure.command_process import CommandProcess
from jobwarden.measure.usage import fold
from jobwarden.model.hosts import short_host
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Reading
from jobwarden.model.report import Report
from jobwarden.model.settings import Duration
from jobwarden.model.stuck import HotLine, Look
from jobwarden.model.text import counted
from jobwarden.model.usage import Tally, Usage
from jobwarden.probes.gpu_sources import open_gpu_source
from jobwarden.probes.guard import GuardedSource
from jobwarden.probes.look import RANK_VARIABLES
from jobwarden.probes.machine import MachineWatch, in_container
from jobwarden.probes.process_tree import ProcessTree
from jobwarden.probes.threads import ThreadWatch
from jobwarden.report.build import build_report
from jobwarden.schedulers.connect import own_share
from jobwarden.schedulers.inside import Share
from jobwarden.system.users import own_name

SETTINGS = DiagnosisSettings(min_runtime=Duration(10))
FIRST_WAIT, LONGEST_WAIT = 0.05, 1.0  # between samples; a short command gets a few too
_WAITING_CPUS, _LAUNCHING_CPUS = 0.1, 0.5  # the most that a command uses while it waits, or only relays output
_BUSY_CPUS = 0.1  # the least that a busy process uses
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class CommandResult(NamedTuple):
    report: Report
    returncode: int  # negative for a signal
    interrupted: bool  # by Ctrl-C at the terminal
    allocation: Share | None
    look: Look | None  # at a command that mostly waited
    hot_lines: list[HotLine]


def measure_command(argv: Sequence[str], cpus: int | None, *, stacks: bool = True) -> CommandResult:
    """`cpus` is how many it was meant to use; by default, all that it may. Without `stacks` it is only measured."""
    with closing(open_gpu_source()) as source:
        run = _Run(argv, cpus, source, stacks)
        while run.process.returncode is None:
            run.wait_and_sample()
    report, returncode = run.report(), run.process.returncode
    look = run.waits.result(report.elapsed, failed=returncode != 0)
    hot_lines = run.lines.result()
    return CommandResult(report, returncode, run.process.interrupted, run.share, look, [] if look else hot_lines)


def _share() -> Share | None:
    """A rank under `mpirun` or `torchrun` inherits the whole job's variables, though it has only a part."""
    share = own_share()
    return None if share and share.whole_job and os.environ.keys() & set(RANK_VARIABLES) else share


class _Run:
    def __init__(self, argv: Sequence[str], cpus: int | None, source: GuardedSource, stacks: bool) -> None:
        self._inherited = {child.pid for child in psutil.Process().children(recursive=True)}  # from a shell's `exec`
        self._source, self._stacks, self._trouble = source, stacks, ""
        self.share = share = _share()
        self._gpus = CommandGpus(
            source.drain(), os.environ, in_container=in_container(), allocated=share.gpus if share else None
        )
        self._launchers, self.lines = LauncherWatch(argv[0]), LineWatch()
        self._machine, self._threads = MachineWatch(), ThreadWatch()
        self._tree = ProcessTree(os.getpid(), include_root=False)
        self._wanted = 0.0  # CPU seconds, used or queued for
        self._usage = Usage(step=LONGEST_WAIT)
        self._host, cpus = short_host(socket.gethostname()), cpus or (share and share.cpus) or self._machine.usable_cpus
        user, started, self._origin = own_name(), time.time(), time.monotonic()
        self.process = CommandProcess(argv)
        self._job = Job(
            jobid=str(self.process.pid),
            raw_id=str(self.process.pid),
            user=user,
            state=State.RUNNING,
            started=started,
            elapsed=0.0,
            nodes=(Allocation(self._host, cpus),),
            name=os.fsencode(shlex.join(argv)).decode(errors="replace"),
            cpus=cpus,
            memory_bytes=share.memory_bytes if share else None,
        )
        self.waits = WaitWatch(self._host, self._job.jobid)

    def wait_and_sample(self) -> None:
        before = self._job.elapsed
        self.process.wait(min(max(before / 2, FIRST_WAIT), LONGEST_WAIT), self._strangers())
        drain, age = self._source.drain(), time.monotonic() - self._origin
        values = self._tree.sample(reaped=self.process.reaped_cpu, skip=self._strangers())
        values |= self._threads.sample(self._tree.pids, age) | self._machine.sample()
        if self.process.returncode:  # the cgroup may hold others, so a kill counts only if the command failed
            values[Signal.OOM_KILLS] = self._machine.oom_kills()
        gpus = self._gpus.read(drain, age - before, set(self._tree.pids))
        self._job = replace(self._job, elapsed=age, cpu_seconds=values[Signal.CPU])
        fold(self._usage, self._job, [Reading(self._host, "", age, values, gpus, Mapping.PROVEN)], time.time())
        seconds = age - before
        # Time in the queue counts, or a command on a crowded machine would seem to wait.
        wanted = values[Signal.CPU] + values.get(Signal.RUN_QUEUE_WAIT, 0.0)
        cpus, self._wanted = (wanted - self._wanted) / seconds, wanted
        resting = not self._gpus.at_work(drain)
        # A launcher beside work of the command's own, such as an ssh tunnel, hides nothing.
        launching = resting and cpus < _LAUNCHING_CPUS and self._launchers.note(seconds, self._tree.pids)
        if self._stacks and self.process.returncode is None:
            self._look_inside(seconds, waiting=resting and cpus < _WAITING_CPUS and not launching)

    def _look_inside(self, seconds: float, *, waiting: bool) -> None:
        busy = {pid: used for pid, used in self._tree.cpu_growth.items() if used >= _BUSY_CPUS * seconds}
        try:
            self.lines.note(self._job.elapsed, busy)
            self.waits.note(seconds, self._tree.pids, waiting=waiting)
        except Exception as error:  # whatever it is, the command still needs its signals and its exit status
            self._stacks, self._trouble = False, str(error) or type(error).__name__

    def report(self) -> Report:
        node, returncode = self._usage.nodes[self._host], self.process.returncode or 0
        unused = len(node.gpus.keys() - self._gpus.claimed)
        node.gpus = {uuid: gpu for uuid, gpu in node.gpus.items() if uuid in self._gpus.claimed}
        if largest := max(self.process.largest, self._tree.largest):  # a spike has no known place in the timeline
            memory = node.tallies.setdefault(Signal.MEMORY, Tally(0.0, 0.0, 0.0, 0.0, 0.0))
            memory.peak = max(memory.peak, largest)
        state = State.CANCELLED if -returncode in _STOPS else State.FAILED if returncode else State.COMPLETED
        code, number = (returncode, None) if returncode >= 0 else (None, -returncode)
        ended = self._job.started + self._job.elapsed
        job = replace(self._job, state=state, ended=ended, exit_code=code, exit_signal=number)
        advice_for = self.share.scheduler if self.share and self.share.whole_job else ""
        report = build_report(job, self._usage, cluster="", scheduler=advice_for, run=0, settings=SETTINGS)
        notes = report.notes + self._notes(unused)
        return self._launchers.correct(replace(report, scheduler="", machine=self._machine.facts(), notes=notes))

    def _notes(self, unused_gpus: int) -> list[str]:
        notes = []
        if self.share:
            notes.append(
                f"The command is measured against what job {self.share.jobid} gives it on this node. "
                "The job's other commands may need more."
            )
        if self._trouble:
            notes.append(f"Looking inside the command failed: {self._trouble}.")
        if self._gpus.problem:
            notes.append(f"Some GPU readings are missing: {self._gpus.problem}.")
        if unused_gpus and not self._gpus.claimed and not (self.share and self.share.gpus == 0):
            notes.append(
                f"The command was not seen on this machine's {counted(unused_gpus, 'GPU')}. If it was meant to use "
                f"one, name it in `{self._gpus.vendor.visible_devices}` to have that diagnosed."
            )
        if self._tree.pids:
            notes.append(f"It left {len(self._tree.pids)} of its processes running; they are counted up to its end.")
        return notes

    def _strangers(self) -> set[int]:
        return self._inherited | self._source.pids | self.lines.pids
