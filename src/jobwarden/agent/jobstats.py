"""The series that Jobstats' command and dashboard read, under the names and units of its two exporters."""

from collections import defaultdict

from jobwarden.agent.exposition import family, labels
from jobwarden.agent.snapshot import JobSnapshot, Snapshot
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Values
from jobwarden.probes.gpus import Device

_JOB_SERIES = {
    "cgroup_cpu_total_seconds": Signal.CPU,
    "cgroup_cpu_user_seconds": Signal.CPU_USER,
    "cgroup_cpu_system_seconds": Signal.CPU_SYSTEM,
    "cgroup_cpus": Signal.CPUS,
    "cgroup_memory_total_bytes": Signal.MEMORY_LIMIT,
    "cgroup_memory_rss_bytes": Signal.MEMORY,  # with shared memory, which Jobstats would otherwise add to it
    "cgroup_memory_cache_bytes": Signal.MEMORY_CACHE,
    "cgroup_memory_fail_count": Signal.OOM_KILLS,
}
_GPU_SERIES = {
    "nvidia_gpu_memory_used_bytes": Signal.GPU_MEMORY,
    "nvidia_gpu_memory_total_bytes": Signal.GPU_MEMORY_TOTAL,
    "nvidia_gpu_temperature_celsius": Signal.GPU_TEMPERATURE,
}

_Marks = dict[tuple[str, str], tuple[float, float]]  # busy and observed seconds, by epoch and GPU


class JobstatsSeries:
    """The duty cycle is the mean since the scrape before, not one sample."""

    def __init__(self, *, user_labels: bool) -> None:
        self._user_labels = user_labels
        self._marks: _Marks = {}

    def render(self, snapshot: Snapshot) -> bytes:
        series: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
        before, self._marks = self._marks, {}
        for job in snapshot.jobs:
            own = labels(cluster=snapshot.cluster, jobid=job.jobid)
            for name, value in _job_values(job.reading.values).items():
                series[name].append((own, value))
            for gpu in job.reading.gpus:
                if device := snapshot.devices.get(gpu.gpu):
                    held = f"{own},{self._gpu_labels(job, device)}"
                    for name, value in _gpu_values(job.jobid, gpu, device, self._duty(job, gpu, before)).items():
                        series[name].append((held, value))
        text = "".join(family(name, "gauge", "As Jobstats reads it.", rows) for name, rows in series.items())
        return text.encode(errors="replace")

    def _gpu_labels(self, job: JobSnapshot, device: Device) -> str:
        uid = job.grant.uid if job.grant and self._user_labels else None
        return labels(
            ordinal=device.index,
            minor_number=device.index if device.minor is None else device.minor,
            uuid=device.uuid,
            name=device.model,
            GPU_I_ID="" if device.gpu_instance is None else device.gpu_instance,
            userid="" if uid is None else uid,
        )

    def _duty(self, job: JobSnapshot, gpu: GpuReading, before: _Marks) -> float | None:
        key = job.reading.epoch, gpu.gpu
        busy, observed = self._marks[key] = gpu.values.get(Signal.GPU_BUSY, 0), gpu.values.get(Signal.GPU_OBSERVED, 0)
        old_busy, old_observed = before.get(key, (0, 0))
        return (busy - old_busy) / (observed - old_observed) if observed > old_observed else None


def _job_values(values: Values) -> dict[str, float]:
    named = {name: values[signal] for name, signal in _JOB_SERIES.items() if signal in values}
    if Signal.MEMORY in values and Signal.MEMORY_CACHE in values:
        named["cgroup_memory_used_bytes"] = values[Signal.MEMORY] + values[Signal.MEMORY_CACHE]
        named.setdefault("cgroup_memory_total_bytes", -1)
    return named


def _gpu_values(jobid: str, gpu: GpuReading, device: Device, duty: float | None) -> dict[str, float]:
    named = {name: gpu.values[signal] for name, signal in _GPU_SERIES.items() if signal in gpu.values}
    if Signal.GPU_POWER in gpu.values:
        named["nvidia_gpu_power_usage_milliwatts"] = gpu.values[Signal.GPU_POWER] * 1000
    if duty is not None and device.card:
        named["nvidia_gpu_graphics_util_percent"] = duty  # 0 to 1, in spite of its name
    elif duty is not None:
        named["nvidia_gpu_duty_cycle"] = duty * 100
    if jobid.isdecimal():
        named["nvidia_gpu_jobId"] = int(jobid)
    return named
