"""Eight hours of made-up jobs, as each exporter would have stored them and as sacct would list them."""

import base64
import gzip
import json
import sys
import time
from collections import defaultdict
from dataclasses import dataclass

from jobwarden.model.units import HOUR, MINUTE
from tests.support.remote_write import encode_samples

SCRAPE, LENGTH = 30, 8 * HOUR
START = (time.time() // HOUR - 9) * HOUR
FORMS = {
    "ours": "jobwarden",
    "jobstats-0.2.0": "jobstats",
    "jobstats-0.2.1": "jobstats",
    "jobstats-0.2.2": "jobstats",
    "jobstats-upgraded": "jobstats",  # each of the three in turn
    "dcgm": "dcgm",
}


@dataclass
class Run:
    """Times are hours from START. `loads` are the (time, percent) at which the load changes."""

    jobid: int
    user: str
    gpus: tuple[str, ...]  # as node:number
    start: float
    end: float
    loads: tuple[tuple[float, int], ...]
    idle_gpus: tuple[str, ...] = ()
    label_stays: float = 0  # after its end
    labelled: tuple[str, ...] = ()  # the GPUs that bear its label, if not its own
    restarts: int = 0
    tres: str = ""

    def load(self, gpu, hour):
        return 0 if gpu in self.idle_gpus else [load for since, load in self.loads if since < hour][-1]


IDLE, BUSY = ((-9, 0),), ((-9, 90),)
RUNS = [
    Run(101, "ana", ("a:0", "a:1"), 0.5, 6.5, IDLE),
    Run(102, "ben", ("a:2",), -3, 9, BUSY),
    Run(103, "cai", ("a:3",), 0.5, 7.5, ((0, 80), (1.5, 0), (5, 80))),  # regret
    Run(104, "dee", ("b:0",), 0.5, 7.5, ((0, 80), (1.5, 0), (3, 80))),  # warned, and back at work in time
    Run(105, "ben", ("b:1", "c:0"), 0.5, 7.5, BUSY, idle_gpus=("b:1",)),
    Run(106, "ben", ("gap:0",), 0.5, 7.5, BUSY),
    Run(107, "cai", ("hidden:0",), 0.5, 5.5, ((0, 0), (1, 90), (5, 0))),  # works only while its node is not scraped
    Run(108, "dee", ("shared:0",), 0.5, 7.5, BUSY, tres="gres/shard=1"),
    Run(109, "eve", ("shared:0",), 0.5, 7.5, IDLE, tres="gres/shard=1"),
    Run(110, "eve", ("stale:0",), 0.5, 1.5, BUSY, label_stays=6),
    Run(111, "dee", ("again:0",), 0.5, 1.25, IDLE),
    Run(111, "dee", ("again:0",), 1.5, 2.25, IDLE, restarts=1),
    Run(111, "dee", ("again:1",), 5, 7.5, BUSY, restarts=2),
    Run(112, "eve", ("shift:0",), 0.5, 7.5, BUSY, labelled=("shift:1",)),
]
UNSCRAPED = {"gap": (2, 5), "hidden": (1, 5)}


def series(form):
    """(labels, samples) pairs, with the form as the cluster's name."""
    found, counters = defaultdict(list), defaultdict(float)
    gpus = sorted({gpu for run in RUNS for gpu in (*run.gpus, *run.labelled)})
    for second in range(7 - 10 * MINUTE, LENGTH, SCRAPE):
        hour = second / HOUR
        live = [run for run in RUNS if run.start < hour <= run.end]
        version = f"jobstats-0.2.{min(max(int(hour / 2), 0), 2)}" if form == "jobstats-upgraded" else form
        for gpu in gpus:
            node, number = gpu.split(":")
            holders = [run for run in live if gpu in run.gpus]
            load = max((run.load(gpu, hour) for run in holders), default=0)
            named = [r for r in RUNS if gpu in (r.labelled or r.gpus) and r.start < hour <= r.end + r.label_stays]
            if form == "ours":
                samples = list(_ours(node, number, load, holders, hour, counters))
            elif form == "dcgm":
                samples = _dcgm(node, number, load, named, bool(holders))
            else:
                samples = _jobstats(version, node, number, load, named, holders)
            since, until = UNSCRAPED.get(node, (0, 0))
            for name, labels, value in samples if not since < hour <= until else ():
                place = {"__name__": name, "cluster": form, "instance": f"{node}.example.org:9400"}
                found[tuple((place | labels).items())].append((START + second, value))
    return [(dict(labels), encode_samples(dict(samples).items())) for labels, samples in found.items()]


def _ours(node, number, load, holders, hour, counters):
    for run in holders:
        job = {"node": node, "jobid": str(run.jobid)}
        gpu, key, age = job | {"gpu": f"GPU-{node}-{number}"}, (id(run), node, number), (hour - run.start) * HOUR
        counters[key] += load / 100 * min(age, SCRAPE)
        epoch = {"epoch": f"e{run.restarts}", "restarts": str(run.restarts)}
        yield (
            "jobwarden_job_clock_seconds_total",
            job | epoch | {"mapping": "unproven" if run.labelled else "proven"},
            age,
        )
        yield "jobwarden_job_info", job | {"user": run.user, "account": "lab", "partition": "gpu"}, 1
        yield (
            "jobwarden_job_gpu_info",
            gpu | {"index": number, "model": "H100", "shared": str(bool(run.tres)).lower()},
            1,
        )
        yield "jobwarden_job_gpu_busy_seconds_total", gpu, counters[key]
        yield "jobwarden_job_gpu_observed_seconds_total", gpu, age


def _dcgm(node, number, load, named, has_process):
    gpu = {"gpu": number, "UUID": f"GPU-{node}-{number}", "Hostname": node, "modelName": "H100"}
    for labels in [gpu | {"hpc_job": str(run.jobid)} for run in named] or [gpu]:
        yield "DCGM_FI_DEV_GPU_UTIL", labels, load
        yield "DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, 0  # a false 0
        yield "DCGM_FI_DEV_FB_USED", labels, 30_000 * has_process


def _jobstats(version, node, number, load, named, holders):
    gpu = {"minor_number": number, "uuid": f"GPU-{node}-{number}", "name": "H100"}
    jobid = named[-1].jobid if named else 0  # the last prolog wins
    job = {"jobid": str(jobid), "userid": "0"} if jobid and version != "jobstats-0.2.0" else {}
    yield "nvidia_gpu_duty_cycle", gpu | job, load
    if version != "jobstats-0.2.2":
        yield "nvidia_gpu_jobId", gpu, jobid
    elif jobid:
        yield "nvidia_gpu_jobId", gpu | job, jobid
    for run in holders:
        yield "cgroup_cpus", {"jobid": str(run.jobid)}, 4


def summary(*percents):
    nodes = {"a": {"gpu_utilization": {str(number): percent for number, percent in enumerate(percents)}}}
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps({"nodes": nodes}).encode())).decode()


def sacct_row(run, **changes):
    start, end = (round(START + hour * HOUR) for hour in (run.start, run.end))
    return {
        "jobid": run.jobid,
        "jobidraw": run.jobid,
        "user": run.user,
        "state": "COMPLETED",
        "start": start,
        "end": end,
        "elapsedraw": end - start,
        "nodelist": ",".join(dict.fromkeys(gpu.partition(":")[0] for gpu in run.gpus)),
        "alloctres": f"cpu=4,{run.tres or f'gres/gpu={len(run.gpus)}'}",
        "account": "physics" if run.user < "c" else "vision",
        "partition": "gpu",
    } | changes


_SACCT = """#!{python} -IS
import json, sys
given = dict(argument[2:].partition("=")[::2] for argument in sys.argv[1:])
since, until = int(given["starttime"][3:]), int(given["endtime"][3:])
for line in open(sys.argv[0] + ".rows"):
    start, end, text = line.split(" ", 2)
    if int(start) <= until and int(end) >= since:
        row = json.loads(text)
        print("".join(str(row.get(field, "")) + given["delimiter"] for field in given["format"].split(",")))
"""


def write_sacct(folder, rows):
    """Slurm cannot run jobs in the past, so this stands in. test_on_slurm.py has the real one."""
    (folder / "sacct.rows").write_text("".join(f"{row['start']} {row['end']} {json.dumps(row)}\n" for row in rows))
    (folder / "sacct").write_text(_SACCT.format(python=sys.executable))
    (folder / "sacct").chmod(0o755)
