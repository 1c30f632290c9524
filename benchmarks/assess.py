"""Times `assess` on a real Prometheus, against only fetching and decoding the same samples. The last line is JSON.

The store has Jobstats' newest form, which has the fewest samples to fetch for each that must be judged.
"""

import argparse
import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

import psutil

sys.path.insert(1, str(Path(__file__).parents[1]))

from jobwarden.config.telemetry import PrometheusConfig
from jobwarden.evaluator.replay.traced_past import SAMPLES_A_CHUNK
from jobwarden.model.units import DAY, HOUR
from jobwarden.telemetry.exporters import DUTY_CYCLE
from jobwarden.telemetry.query import QueryApi
from tests.assess.history import write_sacct
from tests.support.prometheus import prometheus
from tests.support.remote_write import encode_samples, write
from tests.support.waiting import until as wait_until

SCRAPE, GPUS_A_NODE, BLOCK = 30, 4, 6 * HOUR
VALUES = [struct.pack("<d", percent) for percent in range(101)]
KINDS = {"busy": 70, "light": 10, "never works": 7, "stops": 8, "comes and goes": 5}  # percent of the jobs


def loads(chance, noise, scrapes):
    """A job's percent at each scrape."""
    (kind,) = chance.choices(list(KINDS), KINDS.values())
    at = chance.randrange(len(noise) - scrapes)
    busy = noise[at : at + scrapes]
    if kind == "light":
        return bytes(percent // 3 for percent in busy)
    if kind == "never works":
        return bytes(scrapes)
    if kind == "stops":
        return busy[: chance.randrange(scrapes)].ljust(scrapes, b"\0")
    if kind == "comes and goes":
        turns = (busy[: chance.randrange(10, 60)] + bytes(chance.randrange(30, 500)) for _ in range(scrapes // 40 + 1))
        return b"".join(turns)[:scrapes].ljust(scrapes, b"\0")
    return busy


def plan(gpus, start, end):
    """Returns sacct's rows, and by block the (labels, first scrape, percents) of every GPU, held or free."""
    chance, rows, blocks = random.Random(1), [], defaultdict(list)
    noise, total = bytes(chance.choices(range(60, 101), k=20_000)), (end - start) // SCRAPE

    def store(node, numbers, job, first, percents):
        per_block = BLOCK // SCRAPE
        for block in range(first // per_block, (first + len(percents) - 1) // per_block + 1):
            since = max(first, block * per_block)
            part = percents[since - first : (block + 1) * per_block - first]
            blocks[block] += [(node, number, job, since, part) for number in numbers]

    for node in (f"gpu{number:03}" for number in range(gpus // GPUS_A_NODE)):
        for numbers in chance.choice([[[0], [1], [2], [3]], [[0], [1], [2, 3]], [[0, 1, 2, 3]]]):
            at = 0
            while at < total:
                scrapes = min(max(int(chance.expovariate(SCRAPE / (6 * HOUR))), 10), 2 * DAY // SCRAPE, total - at)
                job, owner = 1000 + len(rows), int(chance.paretovariate(0.5)) % 200
                began = start + at * SCRAPE
                rows.append(
                    {"jobid": job, "jobidraw": job, "user": f"user{owner}", "account": f"group{owner % 20}"}
                    | {"partition": "long" if scrapes * SCRAPE > 12 * HOUR else "short", "state": "COMPLETED"}
                    | {"start": began, "end": began + scrapes * SCRAPE, "elapsedraw": scrapes * SCRAPE}
                    | {"nodelist": node, "alloctres": f"cpu=8,gres/gpu={len(numbers)}"}
                )
                store(node, numbers, job, at, loads(chance, noise, scrapes))
                free = min(chance.randrange(40), total - at - scrapes)
                if free:
                    store(node, numbers, 0, at + scrapes, bytes(free))
                at += scrapes + free
    return rows, blocks


def fill(url, blocks, start):
    per_block = BLOCK // SCRAPE
    for block, parts in sorted(blocks.items()):
        # An encoded sample has three bytes before its value, and its time after it.
        blank = [encode_samples([(start + (block * per_block + n + 1) * SCRAPE - 7, 0)]) for n in range(per_block)]
        head, tails = blank[0][:3], [sample[11:] for sample in blank]
        values, series = [head + value for value in VALUES], defaultdict(bytes)
        for node, number, job, first, percents in parts:
            pieces = [b""] * (2 * len(percents))
            pieces[::2] = map(values.__getitem__, percents)
            pieces[1::2] = tails[first % per_block :][: len(percents)]
            series[node, number, job] += b"".join(pieces)
        write(url, ((_labels(*key), samples) for key, samples in series.items()))


def _labels(node, number, job):
    gpu = {"instance": f"{node}:9445", "minor_number": str(number), "uuid": f"GPU-{node}-{number}", "name": "H100"}
    return {"__name__": DUTY_CYCLE, "cluster": "big"} | gpu | ({"jobid": str(job)} if job else {})


def timed(server, work, *arguments):
    """Returns the result, the seconds, and the CPU seconds on both ends, which other work on the machine moves less."""

    def clocks():
        return time.perf_counter(), sum(os.times()[:4]) + sum(psutil.Process(server.process.pid).cpu_times()[:2])

    before, result, after = clocks(), work(server.url, *arguments), clocks()
    return result, after[0] - before[0], after[1] - before[1]


def fetch(url, gpus, since, until):
    """In queries of the size that `assess` asks for, with its client and its decoder."""
    api, length = QueryApi(PrometheusConfig(url=url), ""), SAMPLES_A_CHUNK // gpus * SCRAPE
    chunks = (api.numbers(DUTY_CYCLE, start, min(start + length, until)) for start in range(since, until, length))
    return sum(len(series.times) for chunk in chunks for series in chunk)


def assess(url, folder, since, until, options):
    """Returns its JSON and its peak memory in MiB."""
    first, last = (datetime.fromtimestamp(at, UTC).isoformat() for at in (since, until))
    argv = [sys.executable, "-m", "jobwarden", "assess", "--prometheus", url, "--since", first, "--until", last]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([*argv, "--json", *options], stdout=output, env=os.environ | {"PATH": str(folder)})
        peak = 0
        while process.poll() is None:  # its ru_maxrss would include this process's memory
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, int((status.partition("VmHWM:")[2].split() or [0])[0]))
            time.sleep(0.1)
        assert process.returncode == 0
        output.seek(0)
        return json.load(output), peak / 1024


def measure(server, folder, gpus, rows, since, until, options=()):
    rows = [row for row in rows if row["end"] > since]
    write_sacct(folder, rows)
    samples, *before = timed(server, fetch, gpus, since, until)
    (found, peak), seconds, cpu = timed(server, assess, folder, since, until, options)
    _, *after = timed(server, fetch, gpus, since, until)
    fetch_seconds, fetch_cpu = map(fmean, zip(before, after, strict=True))
    assert found["total"]["jobs"] == len(rows) and found["coverage"] > 0.99, found["total"]
    assert all(outcome["cancelled"]["low"] for outcome in found["policies"])
    figures = {"samples": samples, "jobs": len(rows), "peak_mib": peak, "seconds": seconds, "cpu_seconds": cpu}
    figures |= {"fetch_seconds": fetch_seconds, "fetch_cpu_seconds": fetch_cpu}
    figures |= {"ratio": seconds / fetch_seconds, "cpu_ratio": cpu / fetch_cpu}
    return {name: round(figure, 2) for name, figure in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=500)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--html", metavar="FILE", help="Keep the page of the whole period.")
    options = parser.parse_args()
    end = int(time.time()) // DAY * DAY
    start = end - options.days * DAY
    flags = ["--web.enable-remote-write-receiver", "--storage.tsdb.min-block-duration=1d"]
    flags += ["--storage.tsdb.max-block-duration=1d", f"--storage.tsdb.retention.time={options.days + 9}d"]
    with tempfile.TemporaryDirectory() as name, prometheus(Path(name) / "store", flags=flags) as server:
        rows, blocks = plan(options.gpus, start, end)
        fill(server.url, blocks, start)
        del blocks
        # Until the store has written its blocks, that work would be in the figures.
        head = "prometheus_tsdb_head_min_time_seconds "
        wait_until(
            lambda: end - float(server.get("/metrics").decode().split(f"\n{head}")[1].split()[0]) <= 1.5 * DAY,
            timeout=600,
        )
        setting = server, Path(name), options.gpus, rows
        tenth = measure(*setting, end - (end - start) // 10, end)
        whole = measure(*setting, start, end, ["--html", options.html] if options.html else [])
    growth = {"growth": "seconds", "cpu_growth": "cpu_seconds"}
    figures = {name: round(whole[key] / tenth[key], 1) for name, key in growth.items()}
    figures["met"] = whole["ratio"] <= 5 and whole["peak_mib"] < 1024 and figures["growth"] <= 12
    print(json.dumps({"gpus": options.gpus, "days": options.days, **whole, "tenth": tenth, **figures}))


if __name__ == "__main__":
    main()
