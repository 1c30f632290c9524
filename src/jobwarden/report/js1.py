"""Jobstats' stored summary, which `jobstats` and `reportseff` read from a Slurm job's AdminComment."""

import base64
import gzip
import json
import zlib

import msgspec

from jobwarden.model.job import Allocation, Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.units import MIB, MINUTE
from jobwarden.model.usage import GpuUsage, NodeUsage, Usage
from jobwarden.report.totals import allocations, node_cpu_time, node_cpus

Figures = dict[str, float | dict[str, float]]
_LARGEST = 16 * MIB  # unpacked


class _StoredNode(msgspec.Struct):
    gpu_utilization: dict[str, float] = {}


class _StoredSummary(msgspec.Struct):
    nodes: dict[str, _StoredNode]


def gpu_means(comment: str) -> list[float]:
    """Each GPU's mean use, from 0 to 1, in a stored summary. Empty if there is none that can be read."""
    if not comment.startswith("JS1:"):
        return []
    try:
        text = zlib.decompressobj(wbits=31).decompress(base64.b64decode(comment[4:]), _LARGEST)
        summary = msgspec.json.decode(text, type=_StoredSummary)
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        return []
    means = [percent / 100 for node in summary.nodes.values() for percent in node.gpu_utilization.values()]
    return means if all(0 <= mean <= 1 for mean in means) else []


def js1(job: Job, usage: Usage) -> str:
    """What is unknown is left out, as the format allows."""
    if job.elapsed < MINUTE:
        return "JS1:Short"
    read = [(held, usage.nodes[held.node]) for held in allocations(job, usage) if held.node in usage.nodes]
    if not read:
        return "JS1:None"
    summary = {
        "nodes": {held.node: _node(job, held, node) for held, node in read},
        "total_time": round(job.elapsed),
        "gpus": job.gpu_count or sum(len(node.gpus) for _, node in read),
    }
    packed = gzip.compress(json.dumps(summary, separators=(",", ":")).encode(), mtime=0)
    return "JS1:" + base64.b64encode(packed).decode()


def _node(job: Job, held: Allocation, node: NodeUsage) -> Figures:
    time = node_cpu_time(node)
    asked = job.memory_bytes and job.memory_bytes / max(len(job.nodes), 1)
    figures: Figures = {}
    figures |= _whole(
        {
            "cpus": node_cpus(job, held, node),
            "total_memory": node.last(Signal.MEMORY_LIMIT) or asked,
            "used_memory": 0 if node.peak(Signal.PROCESSES) == 0 else node.peak(Signal.MEMORY),
        }
    )
    if time:
        figures["total_time"] = round(time[0], 1)
    gpus = _by_number(node) if node.mapping is not Mapping.UNPROVEN else {}
    by_gpu = {
        "gpu_total_memory": _whole({key: gpu.last(Signal.GPU_MEMORY_TOTAL) for key, gpu in gpus.items()}),
        "gpu_used_memory": _whole({key: gpu.peak(Signal.GPU_MEMORY) for key, gpu in gpus.items()}),
        "gpu_utilization": {
            key: round(100 * use, 1) for key, gpu in gpus.items() if (use := gpu.utilization) is not None
        },
    }
    return figures | {name: values for name, values in by_gpu.items() if values}


def _by_number(node: NodeUsage) -> dict[str, GpuUsage]:
    return {gpu.index: gpu for gpu in node.gpus.values()}


def _whole(values: dict[str, float | None]) -> dict[str, float]:
    return {name: round(value) for name, value in values.items() if value is not None}
