"""Made-up runs, read minute by minute through the real `fold`. The defaults are a healthy job.

report_of(Node(gpus=[Gpu(use=0.03), Gpu()]), Node(read=False), scheduler="lsf")

A figure may be a function of the run's age in seconds.
"""

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.measure.usage import fold
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import COUNTERS, Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.units import GIB, HOUR
from jobwarden.model.usage import Usage
from jobwarden.report.build import build_report


class Source:
    """`signals` are gauges, or the rates of counters, by the value of their Signal. None leaves one out."""

    def __init__(self, signals):
        self.signals, self.counters = {Signal(name): value for name, value in signals.items()}, {}

    def values(self, age, seconds):
        now = {signal: value(age) if callable(value) else value for signal, value in self.signals.items()}
        now = {signal: value for signal, value in now.items() if value is not None}
        for signal in now.keys() & COUNTERS:
            self.counters[signal] = self.counters.get(signal, 0) + now[signal] * seconds
        return now | self.counters


class Gpu(Source):
    def __init__(self, use=0.9, *, model="NVIDIA A100-SXM4-80GB", shared=False, **signals):
        usual = {"vram": 60 * GIB, "vram_total": 80 * GIB, "power": 300, "power_limit": 400}
        super().__init__({"busy": use, "observed": None if use is None else 1} | usual | signals)
        self.model, self.shared = model, shared


class Node(Source):
    def __init__(self, cpus=8, busy=7.0, *, gpus=(), read=True, mapping=Mapping.PROVEN, **signals):
        super().__init__({"cpu": busy, "cpus": cpus, "processes": 3, "memory": 20 * GIB, "limit": 32 * GIB} | signals)
        self.cpus, self.gpus, self.read, self.mapping = cpus, gpus, read, mapping


def idle_gpu(**signals):
    return Gpu(0, **{"vram": 0, "power": 60} | signals)


def unused_node(cpus=8, **more):
    return Node(cpus, None, processes=0, memory=None, limit=None, **more)


def run_of(*nodes, elapsed=HOUR, interval=60, **fields):
    names = [f"gpu{number:02}" for number in range(1, len(nodes) + 1)]
    held = tuple(
        Allocation(name, node.cpus, tuple(map(str, range(len(node.gpus)))))
        for name, node in zip(names, nodes, strict=True)
    )
    fields = {"jobid": "42", "raw_id": "42", "user": "ana", "name": "train", "state": State.RUNNING} | fields
    fields = {"started": 1_800_000_000.0, "nodes": held, "cpus": sum(node.cpus for node in nodes)} | fields
    usage = Usage(step=interval)
    for age in range(interval, elapsed + 1, interval):
        readings = [reading_of(name, node, age, interval) for name, node in zip(names, nodes, strict=True) if node.read]
        fold(usage, Job(elapsed=age, **fields), readings, fields["started"] + age)
    return Job(elapsed=elapsed, **fields), usage


def report_of(*nodes, scheduler="slurm", settings=None, **fields):
    job, usage = run_of(*nodes, **fields)
    return build_report(job, usage, cluster="lab", scheduler=scheduler, run=1, settings=settings or DiagnosisSettings())


def forum_case():
    """Two LSF hosts with 48 slots and four GPUs each. The script used 18 s of CPU in 71 s, on the first."""
    first = Node(48, 18 / 71, gpus=[idle_gpu() for _ in range(4)], memory=GIB // 4, limit=None)
    second = unused_node(48, gpus=[idle_gpu() for _ in range(4)])
    return report_of(first, second, scheduler="lsf", elapsed=71, state=State.COMPLETED, cpu_seconds=18)


def reading_of(name, node, age, seconds):
    gpus = tuple(
        GpuReading(f"GPU-{name}-{index}", str(index), gpu.values(age, seconds), gpu.model, gpu.shared)
        for index, gpu in enumerate(node.gpus)
    )
    return Reading(name, "epoch", age, node.values(age, seconds), gpus, node.mapping)
