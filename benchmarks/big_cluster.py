"""A made-up cluster whose truth is known: what its `squeue --json` prints, and what its agents export.

A node has 64 cores, 8 GPUs and 5 slots. A slot runs one job after another, each for four hours.
"""

import json
import random
import uuid
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from jobwarden.model.metrics import METRICS, Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.units import GIB, HOUR, MINUTE
from jobwarden.model.verdict import Status
from tests.support.remote_write import encode_samples

CLUSTER = "bench"
START = 1_780_016_400  # an hour into one of Prometheus's six-hour blocks
LIFETIME = 4 * HOUR
STILL_LISTED = 5 * MINUTE  # Slurm's MinJobAge
SLOT_GPUS = ((0,), (1,), (2,), (3,), (4, 5, 6, 7))
CORES, CORES_A_GPU = 64, 8
USERS = 500
MODEL = "NVIDIA H100 80GB HBM3"
STALLS_AFTER = 20 * MINUTE
# The busy share of a job's GPUs, and for how long it lasts: one job in 20 never uses them, and one stalls.
HABITS = [(0.0, 0), (0.6, STALLS_AFTER), *[(use, LIFETIME) for use in (0.45, 0.7, 0.93)] * 6]

CAPTURE = Path(__file__).parents[1] / "tests/data/slurm/squeue-26.05-whole-record.json"
EXPORTED = {signal: metric for signal, metric in METRICS.items() if signal is not Signal.GPU_VACANT}  # only on MIG
_PROFILING = {signal for signal in Signal if signal.name.startswith(("GPU_FP", "GPU_PCIE", "GPU_NVLINK"))} | {
    *(Signal.GPU_PROFILED, Signal.GPU_SM_ACTIVE, Signal.GPU_OCCUPANCY, Signal.GPU_TENSOR, Signal.GPU_DRAM)
}
_CONSTANTS = {
    **dict.fromkeys((Signal.INFO, Signal.GPU_INFO, Signal.AGENT_INFO, Signal.SOURCE_UP), 1),
    **dict.fromkeys((Signal.CPUS, Signal.CPU_QUOTA, Signal.AFFINITY, Signal.PROCESSES, Signal.NODE_GPUS), 8),
    **dict.fromkeys((Signal.MEMORY_LIMIT, Signal.GPU_MEMORY_TOTAL), 80 * GIB),
    Signal.OOM_KILLS: 0,
    Signal.GPU_POWER_LIMIT: 700,
    Signal.NODE_CPUS: CORES,
    Signal.NODE_MEMORY: 1024 * GIB,
}


class Job(NamedTuple):
    id: int
    node: str
    gpus: tuple[int, ...]
    started: int
    use: float
    busy_for: int

    def busy_seconds(self, at):
        return self.use * min(max(at - self.started, 0), self.busy_for)

    def right_verdicts(self, at):
        """What each of Yale's rules may say. A recent stall may be unknown, since the warm-up's readings are sparse."""
        age = at - self.started
        idle = self.busy_seconds(at) - self.busy_seconds(at - HOUR) < 0.1 * HOUR
        lately = {Status.UNKNOWN} if age < HOUR else {Status.BREACH if idle else Status.CLEAR}
        if self.busy_for == STALLS_AFTER and age < 2 * HOUR:
            lately.add(Status.UNKNOWN)
        never = Status.CLEAR if self.use else Status.BREACH if age > 30 * MINUTE else Status.UNKNOWN
        return {"never-used": {never}, "idle-gpu": lately}


def make_jobs(count, until):
    """Every job that runs between START and `until`; `count` of them at any moment."""
    chance, jobs = random.Random(1), []
    for slot in range(count):
        node, place = divmod(slot, len(SLOT_GPUS))
        first = START - chance.randrange(LIFETIME // MINUTE) * MINUTE - 40
        for started in range(first, until, LIFETIME):
            jobs.append(Job(0, f"gpu{node:05}", SLOT_GPUS[place], started, *chance.choice(HABITS)))
    return [job._replace(id=4_000_000 + n) for n, job in enumerate(sorted(jobs, key=lambda job: job.started))]


def write_squeue(path, jobs, now):
    """Whole records of Slurm 26.05, as compact as the adapter asks for."""
    reply = json.loads(CAPTURE.read_text())
    model = reply["jobs"][0]
    listed = (job for job in jobs if job.started <= now < job.started + LIFETIME + STILL_LISTED)
    head, tail = msgspec.json.encode(reply | {"jobs": ["JOBS"]}).split(b'"JOBS"')
    with path.open("wb") as file:
        for number, job in enumerate(listed):
            file.write((b"," if number else head) + msgspec.json.encode(model | _record(job, now, model)))
        file.write(tail)


def _record(job, now, model):
    def number(value):
        return {"set": True, "infinite": False, "number": value}

    gpus, cpus, user = len(job.gpus), len(job.gpus) * CORES_A_GPU, job.id % USERS
    tres, running = f"cpu={cpus},mem={80 * gpus}G,node=1,billing={cpus},gres/gpu={gpus}", now < job.started + LIFETIME
    share = {"index": 0, "name": job.node, "cpus": {"count": cpus, "used": 0}, "sockets": _sockets(job.gpus)}
    share["memory"] = {"used": 0, "allocated": 81920 * gpus}
    resources = model["job_resources"]
    return {
        "job_id": job.id,
        "step_id": model["step_id"] | {"sluid": f"s{job.id:013}", "job_id": number(job.id)},
        "job_state": ["RUNNING" if running else "COMPLETED"],
        "name": f"train-{job.id}",
        "user_name": f"user{user}",
        "account": f"group{user // 10}",
        "cluster": CLUSTER,
        "nodes": job.node,
        "batch_host": job.node,
        "cpus": number(cpus),
        "gres_detail": [f"gpu:h100:{gpus}(IDX:{','.join(map(str, job.gpus))})"] if running else [],
        "job_resources": resources | {"nodes": resources["nodes"] | {"list": job.node, "allocation": [share]}},
        "tres_per_node": f"gres/gpu:{gpus}",
        "tres_req_str": tres,
        "tres_alloc_str": tres,
        "submit_time": number(job.started - 90),
        "start_time": number(job.started),
        "end_time": number(job.started + LIFETIME * (2 if running else 1)),
        "time_limit": number(2 * LIFETIME // MINUTE),
    }


@cache
def _sockets(gpus):
    """Slurm lists every core of the node in every job's record."""
    half = CORES // 2
    cores = [
        {"index": core % half, "status": ["ALLOCATED" if core // CORES_A_GPU in gpus else "UNALLOCATED"]}
        for core in range(CORES)
    ]
    return msgspec.Raw(msgspec.json.encode([{"index": 0, "cores": cores[:half]}, {"index": 1, "cores": cores[half:]}]))


def agent_series(jobs, scrapes, lean):
    """Every metric that an agent exports. `lean` leaves out GPU profiling, and what only dashboards read."""
    metrics = {s: m for s, m in EXPORTED.items() if not (lean and (m.use == "dashboard" or s in _PROFILING))}

    @cache
    def samples(signal, started, use, busy_for):
        job = Job(0, "", (), started, use, busy_for)
        return encode_samples((at, _value(signal, job, at)) for at in scrapes if 0 < at - started < LIFETIME)

    def series(scope, job, facts):
        target = {"instance": f"{job.node}:9821", "job": "jobwarden-agent"}
        facts = {"cluster": CLUSTER, "node": job.node} | facts
        for signal, metric in metrics.items():
            if metric.scope == scope:
                habit = (job.use, job.busy_for) if signal is Signal.GPU_BUSY else (0, 0)
                labels = {label: facts[label] for label in metric.labels} | target | {"__name__": metric.name}
                yield labels, samples(signal, job.started, *habit)

    for node in sorted({job.node for job in jobs}):
        yield from series("node", Job(0, node, (), START - HOUR, 0, 0), {"version": "1.0.0", "source": "nvml"})
    for job in jobs:
        facts = {"jobid": str(job.id), "epoch": f"{job.id:012x}", "restarts": "0", "mapping": "proven"}
        facts |= {"user": f"user{job.id % USERS}", "account": f"group{job.id % USERS // 10}", "partition": "gpu"}
        yield from series("job", job, facts)
        for index in job.gpus:
            card = {"gpu": gpu_uuid(job.node, index), "index": str(index), "model": MODEL}
            yield from series("gpu", job, facts | card | {"shared": "false"})


def reading_of(job, at, signals):
    """What the series say, as an agent gives it to the evaluator."""

    def values(*scopes):
        return {signal: float(_value(signal, job, at)) for signal in _measures(signals, scopes)}

    gpus = tuple(GpuReading(gpu_uuid(job.node, index), str(index), values("gpu"), MODEL) for index in job.gpus)
    return Reading("", f"{job.id:012x}", float(at - job.started), values("job", "node"), gpus, Mapping.PROVEN, 0)


@cache
def _measures(signals, scopes):
    return [s for s, metric in EXPORTED.items() if s in signals and metric.scope in scopes and not metric.extra_labels]


@cache
def gpu_uuid(node, index):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}"


def _value(signal, job, at):
    age, name = at - job.started, METRICS[signal].name
    if signal in _CONSTANTS:
        return _CONSTANTS[signal]
    if signal in (Signal.CLOCK, Signal.GPU_OBSERVED):
        return round(age, 3)
    if signal is Signal.GPU_BUSY:
        return round(job.busy_seconds(at), 3)
    value = (0.4 * age if METRICS[signal].counter else 300) + random.random()
    return round(value * 1e8) if "bytes" in name else round(value, 3)
