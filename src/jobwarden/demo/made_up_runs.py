"""Turns the plan of a made-up run into what the ledger would hold of it, through the real `fold`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from random import Random

from msgspec.structs import replace

from jobwarden.ledger.records import RunRecord
from jobwarden.measure.usage import fold
from jobwarden.model.job import Allocation, Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading, Values
from jobwarden.model.units import GIB, MINUTE
from jobwarden.model.usage import RECENT_STEP, RECENT_STEPS, Usage
from jobwarden.policy.state import RunPolicyState

READINGS = 16  # of a run that is not read in detail
DETAILED_READINGS = 100
_GPU_COUNTERS = (Signal.GPU_BUSY, Signal.GPU_OBSERVED, Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED)

Load = Callable[[int, float], float | None]  # of a GPU's place in the job, and the run time; None is unobserved


@dataclass(frozen=True)
class Plan:
    job: Job
    load: Load
    cpu_use: float = 0.7  # while it works
    memory_use: float = 0.55
    model: str = "NVIDIA H100 80GB HBM3"
    detailed: bool = False  # its last hours are read by the minute
    hangs_at: float = inf  # the run time from which its GPUs only wait, whatever their load
    gpu_memory: Callable[[float], float] | None = None  # by the run time; by default a large model, once it works


def record_of(plan: Plan, run_id: int, random: Random) -> RunRecord:
    job = plan.job
    step = max(job.elapsed / (DETAILED_READINGS if plan.detailed else READINGS), MINUTE)
    usage, nodes, before = Usage(step=step), [_MadeUpNode(plan, held, random) for held in job.nodes], 0.0
    for age in _ages(job.elapsed, step, plan.detailed):
        fold(usage, replace(job, elapsed=age), [node.read(before, age) for node in nodes], job.started + age)
        before = age
    return RunRecord(run_id, job.restarts or 0, job, usage, RunPolicyState(), judged=job.ended or 0.0)


def gpu_uuid(node: str, index: str) -> str:
    return f"GPU-de300000-0000-0000-{node[-2:]:0>4}-{index:0>12}"


def _ages(elapsed: float, step: float, detailed: bool) -> Iterator[float]:
    age, fine_from = 0.0, elapsed - RECENT_STEP * RECENT_STEPS if detailed else elapsed
    while age < elapsed:
        yield (age := min(age + step, fine_from) if age < fine_from else min(age + RECENT_STEP, elapsed))


class _MadeUpNode:
    def __init__(self, plan: Plan, held: Allocation, random: Random) -> None:
        self._plan, self._held, self._random = plan, held, random
        self._first = plan.job.nodes.index(held) * len(held.gpus)
        self._cpu = 0.0
        self._counters = {index: dict.fromkeys(_GPU_COUNTERS, 0.0) for index in held.gpus}
        self._loaded: set[str] = set()

    def read(self, before: float, age: float) -> Reading:
        plan, held, seconds = self._plan, self._held, age - before
        loads = [plan.load(self._first + place, age - seconds / 2) for place in range(len(held.gpus) or 1)]
        cpus, limit = held.cpus or 1, (plan.job.memory_bytes or 0) / len(plan.job.nodes)
        self._cpu += seconds * (cpus * self._noisy(plan.cpu_use) if any(load != 0 for load in loads) else 0.02)
        values: Values = {
            Signal.CPU: self._cpu,
            Signal.CPUS: cpus,
            Signal.PROCESSES: 3,
            Signal.MEMORY: limit * plan.memory_use,
            Signal.MEMORY_LIMIT: limit,
        }
        gpus = tuple(self._gpu(index, load, age, seconds) for index, load in zip(held.gpus, loads, strict=False))
        return Reading(held.node, "demo", age, values, gpus, Mapping.PROVEN)

    def _gpu(self, index: str, load: float | None, age: float, seconds: float) -> GpuReading:
        plan, hung = self._plan, bool(load) and age > self._plan.hangs_at
        counters, busy = self._counters[index], 1.0 if hung else self._noisy(load or 0)
        counters[Signal.GPU_MEMORY_BUSY] += 0 if hung else 0.4 * busy * seconds
        counters[Signal.GPU_MEMORY_OBSERVED] += 0 if load is None else seconds
        counters[Signal.GPU_BUSY] += busy * seconds
        counters[Signal.GPU_OBSERVED] += 0 if load is None else seconds
        if load:
            self._loaded.add(index)
        levels = {
            Signal.GPU_MEMORY: plan.gpu_memory(age) if plan.gpu_memory else 58 * GIB * (index in self._loaded),
            Signal.GPU_MEMORY_TOTAL: 80 * GIB,
            Signal.GPU_POWER: 118 if hung else 70 + 550 * busy,
            Signal.GPU_POWER_LIMIT: 700,
        }
        return GpuReading(gpu_uuid(self._held.node, index), index, {**counters, **levels}, self._plan.model)

    def _noisy(self, share: float) -> float:
        return min(share * self._random.uniform(0.94, 1.06), 1.0)
