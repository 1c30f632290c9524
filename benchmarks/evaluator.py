"""Times the evaluator's cycle against Jobstats' seven queries a job, on one real Prometheus. The last line is JSON.

The evaluator, its adapters and its ledger are real, and have a process to themselves. `squeue` prints a file, and the
clock is moved on from cycle to cycle. docs/performance.md has the method.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import fmean, median
from unittest import mock

import psutil
import yaml

sys.path.insert(1, str(Path(__file__).parents[1]))

from big_cluster import CLUSTER, LIFETIME, START, agent_series, make_jobs, write_squeue
from jobstats_queries import ask_about, jobstats_series
from jobwarden.evaluator.turns import MOST_TURNS

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.cycle import Evaluator
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.writer import Ledger
from jobwarden.model.metrics import Signal
from jobwarden.model.units import HOUR, MIB, MINUTE
from jobwarden.notify.notifications import Notifications
from jobwarden.schedulers.connect import connect as connect_scheduler
from jobwarden.telemetry.connect import connect as connect_telemetry
from jobwarden.telemetry.transport import TelemetryClient
from tests.support.prometheus import prometheus
from tests.support.remote_write import write

YALE = Path(__file__).parents[1] / "configs/yale.yaml"
TIMED = [START + HOUR + turn * MINUTE for turn in range(1, MOST_TURNS + 1)]
SCRAPE, LOOKBACK = 30, 2 * MINUTE
PADDING = 20 * MINUTE  # fills each series' newest chunk about half way, as is usual: a query decodes it from its start
SAMPLED_JOBS = 100
FLAGS = ("--web.enable-remote-write-receiver", *(f"--storage.tsdb.{end}-block-duration=6h" for end in ("min", "max")))


class Central:
    """The evaluator's process."""

    def __init__(self, directory):
        self._now = START
        os.environ["PATH"] = f"{directory}{os.pathsep}{os.environ['PATH']}"
        gc.set_threshold(100_000)  # as `jobwarden evaluator` does
        # Slurm's adapter and Prometheus take the time from the host, so they are told ours.
        ask = TelemetryClient.ask

        def ask_at_our_time(client, url, params):
            return ask(client, url, params | {"time": self._now})._replace(date=self._now)

        mock.patch("time.time", self.wall).start()
        mock.patch.object(TelemetryClient, "ask", ask_at_our_time).start()
        config = load(directory / "evaluator.yaml", EvaluatorConfig)
        wiring = Wiring(
            config=config,
            cluster=CLUSTER,
            scheduler=connect_scheduler(config.scheduler),
            telemetry=connect_telemetry(config.telemetry, CLUSTER),
            notifier=Notifications(config, CLUSTER),
        )
        self._evaluator = Evaluator(wiring, Ledger(directory), self, Health())

    def wall(self):
        return float(self._now)

    monotonic = wall

    def boot(self):
        return "one boot"

    def cycle(self, now):
        self._now, began, cpu = now, time.perf_counter(), time.process_time()
        self._evaluator.run_once()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        return {"seconds": seconds, "cpu_seconds": cpu, "peak_mib": int(peak) * 1024 / MIB}


def start_central(directory):
    global central
    central = Central(directory)


def run_cycle(now):
    return central.cycle(now)


def prepare(directory, url):
    # A loaded machine must make the figure worse, and not fail the cycle.
    config = {
        "mode": "observe",
        "state_dir": str(directory),
        "scheduler": {"kind": "slurm", "timeout": "10m"},
        "telemetry": {"prometheus": {"url": url, "timeout": "10m"}},
        "rules": yaml.safe_load(YALE.read_text())["rules"],
    }
    (directory / "evaluator.yaml").write_text(yaml.safe_dump(config))
    (directory / "calls").touch()
    (directory / "squeue").write_text('#!/bin/sh\ncd "${0%/*}" && echo >> calls && exec cat squeue.json\n')
    (directory / "squeue").chmod(0o755)


def fill(server, jobs, cycles, lean):
    """Returns how many series the agents have, and the jobs that Jobstats' exporters have series for."""
    scrapes = [at - 9.877 for at in range(START - LOOKBACK, TIMED[-1] + 1, SCRAPE)]
    padded_from = TIMED[0] - (0 if lean else PADDING)
    read = [at for at in scrapes if at > padded_from or any(0 <= now - at <= LOOKBACK for now in cycles)]
    lasting = [job for job in jobs if job.started < START and job.started + LIFETIME > TIMED[-1]]
    sample = random.Random(1).sample(lasting, min(SAMPLED_JOBS, len(lasting)))
    write(server.url, jobstats_series(sample, scrapes))
    return write(server.url, agent_series(jobs, read, lean)), sample


def counters(server, directory):
    """As Prometheus and `squeue` count, and not as the evaluator does."""
    answered = re.findall(r'_requests_total\{.*"/api/v1/query"\} (\S+)', server.get("/metrics").decode())
    return {
        "queries": sum(map(float, answered)),
        "scheduler_calls": (directory / "calls").stat().st_size,
        "prometheus_cpu_seconds": cpu_seconds(server),
    }


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def baseline(server, sample, now):
    began, cpu = time.perf_counter(), time.process_time() + cpu_seconds(server)
    ask_about(server.url, sample, now)
    seconds, cpu = time.perf_counter() - began, time.process_time() + cpu_seconds(server) - cpu
    return {"jobstats_seconds_a_job": seconds / len(sample), "jobstats_cpu_seconds_a_job": cpu / len(sample)}


def play(server, directory, jobs, cycles, sample, lean):
    """The figures of each cycle. The baseline runs after each timed one, so that both meet the same load."""

    def collect_garbage():
        """One collection costs Prometheus more than a cycle does, and would fall on either side by chance."""
        if not lean:  # there it comes too often to be kept out
            server.get("/debug/pprof/heap", gc=1)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_central, (directory,)) as process:
        for now in cycles:
            write_squeue(directory / "squeue.json", jobs, now)
            if now in TIMED:
                collect_garbage()
            before = counters(server, directory)
            figures = process.submit(run_cycle, now).result()
            figures |= {name: value - before[name] for name, value in counters(server, directory).items()}
            if now in TIMED:
                collect_garbage()
                figures |= baseline(server, sample, now)
            print(f"minute {(now - START) // MINUTE}:", *(f"{k} {v:.4g}" for k, v in figures.items()), flush=True)
            yield figures


def check(directory, jobs, count):
    """Holds the ledger against the truth, and returns how often each verdict was given."""
    truth, found = {str(job.id): job for job in jobs}, Counter()
    with closing(Ledger(directory)) as ledger:
        for record in ledger.live_runs():
            job = truth[record.job.raw_id]
            right, given = job.right_verdicts(record.judged), {v.rule: v.status for v in record.verdicts}
            if record.judged < TIMED[0] or any(given[rule] not in right[rule] for rule in right):
                raise SystemExit(f"wrong verdicts for {job} at {record.judged}: {record.verdicts}")
            detailed = sum(Signal.GPU_POWER in gpu.tallies for gpu in record.usage.nodes[job.node].gpus.values())
            if job.started < START + HOUR and detailed != len(job.gpus):
                raise SystemExit(f"{job} was never read in detail")
            found.update(f"{rule} {status}" for rule, status in given.items())
    if found.total() != 2 * count:
        raise SystemExit(f"the ledger has {found.total() // 2} running jobs, not {count}")
    return dict(sorted(found.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--lean", action="store_true", help="fewer series, for a Prometheus short of memory")
    parser.add_argument("--whole-hour", action="store_true", help="warm up with 61 cycles, not 3 half an hour apart")
    options = parser.parse_args()
    if options.jobs < 10:
        parser.error("--jobs accepts 10 or more")
    if options.lean:
        os.environ["GOGC"] = "40"  # Prometheus then takes 1.4 times its live memory, not twice
    cycles = [*range(START, START + HOUR + 1, MINUTE if options.whole_hour else 30 * MINUTE), *TIMED]
    jobs = make_jobs(options.jobs, TIMED[-1])
    with tempfile.TemporaryDirectory() as name, prometheus(Path(name) / "prometheus", flags=FLAGS) as server:
        directory = Path(name)
        prepare(directory, server.url)
        series, sample = fill(server, jobs, cycles, options.lean)
        print(f"Prometheus holds {series:,} series", flush=True)
        figures = list(play(server, directory, jobs, cycles, sample, options.lean))
        server.stop()
        verdicts = check(directory, jobs, options.jobs)
    timed = figures[-len(TIMED) :]
    mean = {key: fmean(cycle[key] for cycle in timed) for key in timed[0]}
    # Medians, or one slow round would be scaled up with the sample.
    jobstats = median(cycle["jobstats_seconds_a_job"] for cycle in timed) * options.jobs
    jobstats_cpu = median(cycle["jobstats_cpu_seconds_a_job"] for cycle in timed) * options.jobs
    cpu = mean["cpu_seconds"] + mean["prometheus_cpu_seconds"]
    result = {
        "jobs": options.jobs,
        "series": series,
        "speedup": round(jobstats / mean["seconds"], 1),
        "cpu_speedup": round(jobstats_cpu / cpu, 1),
        "jobstats_seconds": round(jobstats, 1),
        **{key: round(mean[key], 2) for key in ("seconds", "cpu_seconds", "prometheus_cpu_seconds")},
        "first_cycle_seconds": round(figures[0]["seconds"], 2),
        "peak_mib": round(figures[-1]["peak_mib"]),
        **{key: round(max(cycle[key] for cycle in figures)) for key in ("queries", "scheduler_calls")},
        "verdicts": verdicts,
        "load": round(os.getloadavg()[0], 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
