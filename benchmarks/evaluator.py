"""Times the evaluator's cycle against Jobstats' seven queries a job, on one real Prometheus. The last line is JSON.

docs/performance.md has the method.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean, median

import psutil
import yaml

sys.path.insert(1, str(Path(__file__).parents[1]))

import slurm_commands
from big_cluster import LIFETIME, START, agent_series, make_jobs
from central import Central, CentralProcess
from jobstats_queries import ask_about, jobstats_series
from simulated_agents import simulated_agents

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.ledger.writer import Ledger
from jobwarden.model.metrics import Signal
from jobwarden.model.units import HOUR, MINUTE
from tests.support.prometheus import prometheus
from tests.support.remote_write import write
from tests.support.smtp import MailServer

YALE = Path(__file__).parents[1] / "configs/yale.yaml"
TIMED = [START + HOUR + minute * MINUTE for minute in range(1, 11)]
ENFORCED = [TIMED[-1] + minute * MINUTE for minute in (2, 5, 8)]
LAST = ENFORCED[-1] + 3 * MINUTE
SCRAPE, LOOKBACK = 30, 2 * MINUTE
PADDING = 20 * MINUTE  # fills each series' newest chunk about half way, as is usual: a query decodes it from its start
SAMPLED_JOBS = 100
FLAGS = ("--web.enable-remote-write-receiver", *(f"--storage.tsdb.{end}-block-duration=6h" for end in ("min", "max")))


def fill(server, jobs, cycles, lean):
    """Returns how many series the agents have, and the jobs that Jobstats' exporters have series for."""
    scrapes = [at - 9.877 for at in range(START - LOOKBACK, LAST + 1, SCRAPE)]
    padded_from = TIMED[0] - (0 if lean else PADDING)
    read = [at for at in scrapes if at > padded_from or any(0 <= now - at <= LOOKBACK for now in cycles)]
    lasting = [job for job in jobs if job.started < START and job.started + LIFETIME > TIMED[-1]]
    sample = random.Random(1).sample(lasting, min(SAMPLED_JOBS, len(lasting)))
    write(server.url, jobstats_series(sample, [at for at in scrapes if at < TIMED[-1]]))
    return write(server.url, agent_series(jobs, read, lean)), sample


def counters(server, directory):
    """As Prometheus and `squeue` count, and not as the evaluator does."""
    answered = re.findall(r'_requests_total\{.*"/api/v1/query"\} (\S+)', server.get("/metrics").decode())
    return {
        "queries": sum(map(float, answered)),
        "scheduler_calls": slurm_commands.listings(directory),
        "prometheus_cpu_seconds": cpu_seconds(server),
    }


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def baseline(server, sample, now):
    began, cpu = time.perf_counter(), time.process_time() + cpu_seconds(server)
    ask_about(server.url, sample, now)
    seconds, cpu = time.perf_counter() - began, time.process_time() + cpu_seconds(server) - cpu
    return {"jobstats_seconds_a_job": seconds / len(sample), "jobstats_cpu_seconds_a_job": cpu / len(sample)}


def play(server, centrals, move_to, cycles, sample, lean):
    """The figures of each cycle. The baseline runs after each timed one, so that both meet the same load."""
    central, direct = centrals
    directory = central.directory.parent

    def collect_garbage():
        """One collection costs Prometheus more than a cycle does, and would fall on either side by chance."""
        if now in TIMED and not lean:  # there it comes too often to be kept out
            server.get("/debug/pprof/heap", gc=1)

    for now in cycles:
        move_to(now)
        collect_garbage()
        before = counters(server, directory)
        figures = central.call(Central.cycle, now)
        figures |= {name: value - before[name] for name, value in counters(server, directory).items()}
        recorded = central.call(Central.record)
        figures |= {"recorder_seconds": recorded["seconds"], "peak_mib": recorded["peak_mib"]}
        if direct:
            figures |= {f"direct_{name}": value for name, value in direct.call(Central.cycle, now).items()}
            figures["direct_recorder_seconds"] = direct.call(Central.record)["seconds"]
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
                raise SystemExit(f"{job} has no recorded usage")
            found.update(f"{rule} {status}" for rule, status in given.items())
    if found.total() != 2 * count:
        raise SystemExit(f"the ledger has {found.total() // 2} running jobs, not {count}")
    return dict(sorted(found.items()))


def enforce(central, jobs, rules):
    """Switches to `enforce`, with a short deadline. Returns how many jobs are cancelled, all of which must be idle."""
    directory, idle = central.directory.parent, [job for job in jobs if job.busy_for < LIFETIME]
    with MailServer() as mail:
        central.configure(mode="enforce", email=mail.config(), rules=[rule | {"cancel_after": "2m"} for rule in rules])
        for now in ENFORCED:
            slurm_commands.move_to(directory, jobs, now, idle)
            print(f"enforcing: {central.call(Central.cycle_in_real_time, now)['seconds']:.1f} s", flush=True)
    cancelled = slurm_commands.cancelled(directory)
    if wrong := cancelled - {job.id for job in idle}:
        raise SystemExit(f"working jobs were cancelled: {wrong}")
    return len(cancelled)


def measure(options, stack):
    """Returns the figures of each cycle, and those of the whole run."""
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    cycles = [*range(START, START + HOUR + 1, MINUTE if options.whole_hour else 30 * MINUTE), *TIMED]
    jobs, rules = make_jobs(options.jobs, LAST), yaml.safe_load(YALE.read_text())["rules"]
    url, move_agents = stack.enter_context(simulated_agents(jobs, load(YALE, EvaluatorConfig).policy().signals))
    server = stack.enter_context(prometheus(directory / "prometheus", flags=FLAGS))
    series, sample = fill(server, jobs, cycles, options.lean)
    print(f"Prometheus holds {series:,} series", flush=True)
    slurm_commands.install(directory)

    def start(name, **telemetry):
        telemetry["agents"] = {"url": url, "timeout": "1m"}
        return stack.enter_context(CentralProcess(directory / name, mode="observe", rules=rules, telemetry=telemetry))

    def move_to(now):
        slurm_commands.move_to(directory, jobs, now)
        move_agents(now)

    central = start("by-prometheus", prometheus={"url": server.url, "timeout": "10m", "ask_agents": options.agents})
    direct = start("direct") if options.agents and not options.lean else None
    figures = list(play(server, (central, direct), move_to, cycles, sample, options.lean))
    verdicts = check(central.directory, jobs, options.jobs)
    if direct:
        check(direct.directory, jobs, options.jobs)
    return figures, {"series": series, "verdicts": verdicts, "cancelled": enforce(central, jobs, rules)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--lean", action="store_true", help="fewer series, for a Prometheus short of memory")
    parser.add_argument("--whole-hour", action="store_true", help="warm up with 61 cycles, not 3 half an hour apart")
    parser.add_argument("--no-agents", dest="agents", action="store_false", help="record from Prometheus alone")
    options = parser.parse_args()
    if options.jobs < 10:
        parser.error("--jobs accepts 10 or more")
    if options.lean:
        os.environ["GOGC"] = "40"  # Prometheus then takes 1.4 times its live memory, not twice
    options.whole_hour |= not options.agents  # or the recorder would find too little history to read
    with ExitStack() as stack:
        figures, whole_run = measure(options, stack)
    timed = figures[-len(TIMED) :]
    mean = {key: fmean(cycle[key] for cycle in timed) for key in timed[0]}
    # Medians, or one slow round would be scaled up with the sample.
    jobstats = median(cycle["jobstats_seconds_a_job"] for cycle in timed) * options.jobs
    jobstats_cpu = median(cycle["jobstats_cpu_seconds_a_job"] for cycle in timed) * options.jobs
    cpu = mean["cpu_seconds"] + mean["prometheus_cpu_seconds"]
    result = {
        "jobs": options.jobs,
        "speedup": round(jobstats / mean["seconds"], 1),
        "speedup_with_recorder": round(jobstats / (mean["seconds"] + mean["recorder_seconds"]), 1),
        "cpu_speedup": round(jobstats_cpu / cpu, 1),
        "jobstats_seconds": round(jobstats, 1),
        **{key: round(mean[key], 2) for key in mean if key.endswith("seconds")},
        "first_cycle_seconds": round(figures[0]["seconds"], 2),
        "peak_mib": round(figures[-1]["peak_mib"]),
        **{key: round(max(cycle[key] for cycle in figures)) for key in ("queries", "scheduler_calls")},
        **whole_run,
        "load": round(os.getloadavg()[0], 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
