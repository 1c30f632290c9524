"""Runs the programs under `jobwarden run`, on two CPUs, and checks a trouble against its fixed twin."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.needs import need
from tests.support.nvml import FakeGpus

PROGRAMS = Path(__file__).with_name("programs")
CPUS = sorted(os.sched_getaffinity(0))[:2]
ON_THOSE = ("taskset", "--cpu-list", ",".join(map(str, CPUS)))
LONGEST = 180
OF_THE_MACHINE = ("crowded-node", "cpu-steal")


class Program(NamedTuple):
    command: str  # a file of programs/, and its variant
    cpus: int = 2
    gpus: int = 0
    neighbours: int = 0  # busy processes that run beside it


class Result(NamedTuple):
    report: dict
    done: float
    rate: float
    lost_cpus: float  # kept busy by anything else, by the harness's own count

    @property
    def findings(self):
        return [finding["id"] for finding in self.report["findings"]]

    @property
    def figures(self):
        rows = self.report["nodes"] + self.report["gpus"]
        means = [{name: round(value, 2) for name, value in row.items() if isinstance(value, float)} for row in rows]
        return f"{self.findings} {means}"

    @property
    def own_findings(self):
        """Without those about the machine, if it was indeed busy with other things."""
        return [name for name in self.findings if name not in OF_THE_MACHINE or self.lost_cpus < 0.2]


def work_a_second(result):
    return result.rate


def work_an_unqueued_second(result):
    """The same on a quiet machine. Elsewhere the CPU time that others took is given back, since their load changes."""
    (node,) = result.report["nodes"]
    return result.rate * min(node["wanted_cpus"], node["affinity_cpus"]) / node["busy_cpus"]


def work_a_cpu_second(result):
    """For a program with many threads, which would otherwise gain from taking more of a loaded machine."""
    return result.done / result.report["cpu_seconds"]


class Trouble(NamedTuple):
    cause: str
    program: Program
    twin: Program
    advice: str  # words of the advice that the twin follows
    gain: float  # the least that the twin must gain
    measure: Callable[[Result], float] = work_a_second
    side_by_side: bool = False  # both fit on the CPUs at once


@contextmanager
def load(processes, apart=False):
    """Busy processes, spread evenly over the CPUs. Unless `apart`, a kernel with autogroup counts them all as one."""
    cpus = islice(cycle(CPUS), processes)
    spinners = [
        subprocess.Popen(
            ["taskset", "--cpu-list", str(cpu), "sh", "-c", "while :; do :; done"], start_new_session=apart
        )
        for cpu in cpus
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait(60)


def run(program, python):
    need(len(CPUS) == 2, "two CPUs")
    name, *variant = program.command.split()
    with tempfile.TemporaryDirectory() as folder, load(program.neighbours, apart=True):
        env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(program.gpus)))
        gpus = FakeGpus(Path(folder, "gpus"), program.gpus, gpm=True) if program.gpus else None
        path = Path(folder, "report.json")
        argv = [*ON_THOSE, sys.executable, "-m", "jobwarden", "run", "--json", path, "--cpus", str(program.cpus)]
        argv += ["--", python, PROGRAMS / f"{name}.py", *variant]
        began, busy_before = time.monotonic(), _busy_seconds()
        score = _follow(argv, env | (gpus.env if gpus else {}), gpus)
        report = json.loads(path.read_text())
        lost = (_busy_seconds() - busy_before - report["cpu_seconds"]) / (time.monotonic() - began)
    return Result(report, score["done"], score["rate"], lost)


def _follow(argv, env, gpus):
    """Passes what the program says of its GPUs to the stand-in. Returns its score."""
    score = None
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, start_new_session=True) as process:
        watchdog = threading.Timer(LONGEST, _kill_group, [process.pid])
        watchdog.start()
        try:
            for facts in (json.loads(line) for line in process.stdout if line.startswith(b"{")):
                if "gpu" in facts:
                    gpus.set(facts.pop("gpu"), **facts)
                else:
                    score = facts
            process.wait(LONGEST)
        finally:
            watchdog.cancel()
            _kill_group(process.pid)
    assert score, f"it ended with {process.returncode}, and no score"
    return score


def _kill_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _busy_seconds():
    times = psutil.cpu_times(percpu=True)
    return sum(times[cpu].user + times[cpu].nice + times[cpu].system + times[cpu].steal for cpu in CPUS)


def check_trouble(trouble, python):
    """Returns a line for the table of results."""
    with ThreadPoolExecutor(2 if trouble.side_by_side else 1) as pool:
        before, after = pool.map(run, (trouble.program, trouble.twin), (python, python))
    found = before.findings if trouble.cause in OF_THE_MACHINE else before.own_findings
    assert found[:1] == [trouble.cause], before.figures
    assert trouble.advice in before.report["findings"][before.findings.index(trouble.cause)]["advice"], before.figures
    assert after.report["diagnosed"]
    assert after.own_findings == [], after.figures
    was, now = trouble.measure(before), trouble.measure(after)
    assert now > trouble.gain * was, f"from {was:.3g} to {now:.3g}"
    gain = f"{now / was:.1f}x" if was else "from none to some"
    return f"{_listed(before):34} {gain} {trouble.measure.__name__.replace('_', ' ')}; the twin has {_listed(after)}"


def check_healthy(program, python):
    result = run(program, python)
    assert result.report["diagnosed"]
    assert result.own_findings == [], result.figures
    return _listed(result)


def _listed(result):
    return ", ".join(result.findings) or "no finding"
