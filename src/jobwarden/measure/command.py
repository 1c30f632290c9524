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
from jobwarden.measure.command_process import CommandProcess
from jobwarden.measure.usage import fold
from jobwarden.model.hosts import short_host
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Reading
from jobwarden.model.report import Report
from jobwarden.model.settings import Duration
from jobwarden.model.text import counted
from jobwarden.model.usage import Usage
from jobwarden.probes.gpu_sources import DriverSource, open_gpu_source
from jobwarden.probes.machine import MachineWatch, in_container
from jobwarden.probes.process_tree import ProcessTree
from jobwarden.probes.threads import ThreadWatch
from jobwarden.report.build import build_report
from jobwarden.system.users import own_name

SETTINGS = DiagnosisSettings(min_runtime=Duration(10))
FIRST_WAIT, LONGEST_WAIT = 0.05, 1.0  # between samples; a short command gets a few too
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class CommandResult(NamedTuple):
    report: Report
    returncode: int  # negative for a signal
    interrupted: bool  # by Ctrl-C at the terminal


def measure_command(argv: Sequence[str], cpus: int | None) -> CommandResult:
    """`cpus` is how many it was meant to use; by default, all that it may."""
    with closing(open_gpu_source()) as source:
        run = _Run(argv, cpus, source)
        while run.process.returncode is None:
            run.wait_and_sample()
    return CommandResult(run.report(), run.process.returncode, run.process.interrupted)


class _Run:
    def __init__(self, argv: Sequence[str], cpus: int | None, source: DriverSource) -> None:
        self._inherited = {child.pid for child in psutil.Process().children(recursive=True)}  # from a shell's `exec`
        self._source = source
        self._gpus = CommandGpus(source.drain(), os.environ, in_container=in_container())
        self._machine, self._threads = MachineWatch(), ThreadWatch()
        self._tree = ProcessTree(os.getpid(), include_root=False)
        self._usage = Usage(step=LONGEST_WAIT)
        self._host, cpus = short_host(socket.gethostname()), cpus or self._machine.usable_cpus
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
        )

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

    def report(self) -> Report:
        node, returncode = self._usage.nodes[self._host], self.process.returncode or 0
        unused = len(node.gpus.keys() - self._gpus.claimed)
        node.gpus = {uuid: gpu for uuid, gpu in node.gpus.items() if uuid in self._gpus.claimed}
        state = State.CANCELLED if -returncode in _STOPS else State.FAILED if returncode else State.COMPLETED
        code, number = (returncode, None) if returncode >= 0 else (None, -returncode)
        ended = self._job.started + self._job.elapsed
        job = replace(self._job, state=state, ended=ended, exit_code=code, exit_signal=number)
        report = build_report(job, self._usage, cluster="", scheduler="", run=0, settings=SETTINGS)
        return replace(report, machine=self._machine.facts(), notes=report.notes + self._notes(unused))

    def _notes(self, unused_gpus: int) -> list[str]:
        notes = []
        if self._gpus.problem:
            notes.append(f"Some GPU readings are missing: {self._gpus.problem}.")
        if unused_gpus and not self._gpus.claimed:
            notes.append(
                f"The command was not seen on this machine's {counted(unused_gpus, 'GPU')}. If it was meant to use "
                "one, name it in `CUDA_VISIBLE_DEVICES` to have that diagnosed."
            )
        if self._tree.pids:
            notes.append(f"It left {len(self._tree.pids)} of its processes running; they are counted up to its end.")
        return notes

    def _strangers(self) -> set[int]:
        return self._inherited | self._source.pids
