"""The baseline: the seven queries that Jobstats makes for each job, and the series that they read."""

import random

import requests
from big_cluster import CLUSTER, gpu_uuid

from jobwarden.model.units import GIB, HOUR
from tests.support.remote_write import encode_samples

QUERIES = (
    "max_over_time(cgroup_memory_total_bytes{X}[{D}s])",
    "max_over_time(((cgroup_memory_rss_bytes{X} + cgroup_memory_shmem_bytes{X}) or 1*cgroup_memory_rss_bytes{X})"
    "[{D}s:])",
    "max_over_time(cgroup_cpu_total_seconds{X}[{D}s])",
    "max_over_time(cgroup_cpus{X}[{D}s])",
    "max_over_time(nvidia_gpu_memory_total_bytes{Y}[{D}s:])",
    "max_over_time(nvidia_gpu_memory_used_bytes{Y}[{D}s:])",
    "avg_over_time((nvidia_gpu_duty_cycle{Y} or (nvidia_gpu_graphics_util_percent{Y} * 100))[{D}s:])",
)
_OF_JOBS = {
    "cgroup_memory_total_bytes": lambda age: 80 * GIB,
    "cgroup_memory_rss_bytes": lambda age: random.randrange(GIB),
    "cgroup_memory_shmem_bytes": lambda age: random.randrange(GIB),
    "cgroup_cpu_total_seconds": lambda age: 3 * age + random.random(),
    "cgroup_cpus": lambda age: 8,
}
_OF_GPUS = {
    "nvidia_gpu_memory_total_bytes": lambda age: 80 * GIB,
    "nvidia_gpu_memory_used_bytes": lambda age: random.randrange(GIB),
    "nvidia_gpu_duty_cycle": lambda age: random.randrange(100),
}


def jobstats_series(jobs, scrapes):
    samples = {
        name: encode_samples((at, value(at - scrapes[0])) for at in scrapes)
        for name, value in (_OF_JOBS | _OF_GPUS).items()
    }
    for job in jobs:
        labels = {"cluster": CLUSTER, "jobid": str(job.id), "instance": f"{job.node}:9306", "job": "jobstats"}
        yield from ((labels | {"__name__": name}, samples[name]) for name in _OF_JOBS)
        for index in job.gpus:
            card = {"minor_number": str(index), "uuid": gpu_uuid(job.node, index), "instance": f"{job.node}:9445"}
            yield from ((labels | card | {"__name__": name}, samples[name]) for name in _OF_GPUS)


def ask_about(url, jobs, now):
    """One query after another, each on a connection of its own, over the last hour."""
    for job in jobs:
        selector = f"cluster='{CLUSTER}',jobid='{job.id}'"
        for query in QUERIES:
            text = query.format(X=f"{{{selector},step='',task=''}}", Y=f"{{{selector}}}", D=HOUR)
            with requests.Session() as session:
                session.trust_env = False
                reply = session.get(f"{url}/api/v1/query", params={"query": text, "time": now}, timeout=60).json()
            if len(reply["data"]["result"]) != (len(job.gpus) if "nvidia" in query else 1):
                raise SystemExit(f"the baseline found the wrong series: {text}")
