"""Times `report` and `jobs` on a ledger of a million finished jobs against a thousand. The last line is JSON.

Both ledgers hold the same last week, so the same rows are shown. The rest are older jobs of the same users.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import requests

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.ledger.database import FILE_NAME
from jobwarden.ledger.records import EvaluatorStatus, RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.measure.usage import fold
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.settings import Address
from jobwarden.model.units import DAY, GIB, HOUR, MIB, MINUTE
from jobwarden.model.usage import Usage
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals
from jobwarden.web.server import WebServer

RECENT = 1000
FIRST_ID = 10_000_000  # of the recent jobs; the old ones count down from it
QUESTIONS = {  # the command, and the request that it makes
    "report": (["report", f"{FIRST_ID + 500}"], f"report?job={FIRST_ID + 500}"),
    "jobs_of_user": (["jobs", "--user", "user7", "--json"], "jobs?user=user7"),
    "jobs_of_account": (["jobs", "--account", "lab2", "--json"], "jobs?account=lab2"),
    "jobs_of_all": (["jobs", "--all", "--json", "--limit", "40"], "jobs?limit=40"),
    "jobs_by_name": (["jobs", "--all", "--name", "train7", "--json"], "jobs?name=train7"),
    "jobs_by_user": (["jobs", "--group-by", "user", "--json"], "jobs?group_by=user"),
}


def finished_run(number, now):
    jobid, ended, busy = str(FIRST_ID + number), now - (RECENT - number) * 5 * MINUTE, number % 97 / 97
    job = Job(
        jobid=jobid,
        raw_id=jobid,
        user=f"user{number % 50}",
        account=f"lab{number % 10}",
        name=f"train{number % 20}",
        state=State.COMPLETED,
        started=ended - HOUR,
        ended=ended,
        elapsed=HOUR,
        nodes=(Allocation("gpu01", 8, ("0",)),),
    )
    usage = Usage(step=MINUTE)
    for age in range(MINUTE, HOUR + 1, MINUTE):
        gpu = GpuReading("GPU-0", "0", {Signal.GPU_BUSY: busy * age, Signal.GPU_OBSERVED: age, Signal.GPU_MEMORY: GIB})
        fold(
            usage,
            job,
            [Reading("gpu01", "e", age, {Signal.CPU: 4 * age, Signal.MEMORY: GIB}, (gpu,), Mapping.PROVEN)],
            job.started + age,
        )
    return RunRecord(FIRST_ID + number, 0, job, usage, RunPolicyState())


def fill(state_dir, jobs, now):
    """The old jobs are copies of the recent ones, under other ids and spread over the year before."""
    with closing(Ledger(state_dir)) as ledger:
        db = ledger.db
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -300000")
        with ledger.transaction():
            ledger.set_mark("status", EvaluatorStatus("bench", "slurm", "observe", 60.0, now))
            for number in range(RECENT):
                record = finished_run(number, now)
                ledger.add_run(record, totals(record.job, record.usage), now, 0)
            for copy in range(jobs // RECENT - 1, 0, -1):
                back, earlier = copy * RECENT, 8 * DAY + copy * RECENT / jobs * 365 * DAY
                changed = dict.fromkeys(("id", "jobid", "raw_id"), f"id - {back}") | {"run_id": f"run_id - {back}"}
                changed |= {name: f"{name} - {earlier}" for name in ("started", "ended")}
                for table in ("runs", "usages", "cases"):
                    columns = [changed.get(row[1], row[1]) for row in db.execute(f"PRAGMA table_info({table})")]
                    db.execute(
                        f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE rowid >= {FIRST_ID}"
                    )
        db.execute("PRAGMA journal_mode = WAL")
        return db.execute("SELECT count(*) FROM runs").fetchone()[0]


def compare(ask, urls, repeats):
    """Median seconds on each ledger. They take turns, so that other load falls on both alike."""
    times, answers = {url: [] for url in urls}, set()
    for _ in range(repeats):
        for url in urls:
            began = time.perf_counter()
            answers.add(ask(url))
            times[url].append(time.perf_counter() - began)
    assert len(answers) == 1, "the two ledgers gave different answers"
    small, large = map(statistics.median, times.values())
    return {"small_ms": round(small * 1000, 1), "large_ms": round(large * 1000, 1), "ratio": round(large / small, 2)}


def measure(arguments, target, urls):
    def command(url):
        argv = [sys.executable, "-m", "jobwarden", *arguments, "--server", url]
        return subprocess.run(argv, capture_output=True, check=True, timeout=300).stdout

    def request(url):
        reply = requests.get(f"{url}/api/v1/{target}", timeout=300, proxies={"http": ""})
        reply.raise_for_status()
        return reply.content

    # Python's start-up is most of a command's time and would hide a slow query, so the request is timed alone too.
    return {"request": compare(request, urls, 41), "command": compare(command, urls, 5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, choices=range(RECENT, FIRST_ID, RECENT), metavar="N")
    jobs, now, urls = parser.parse_args().jobs, time.time(), []
    with ExitStack() as stack:
        for size in (RECENT, jobs):
            state_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobwarden-bench.")))
            stored = fill(state_dir, size, now)
            config = EvaluatorConfig(listen=Address("127.0.0.1:0"), state_dir=str(state_dir))
            urls.append(stack.enter_context(WebServer(config, bytes)).url)
        results = {name: measure(*question, urls) for name, question in QUESTIONS.items()}
        mebibytes = round((state_dir / FILE_NAME).stat().st_size / MIB)
    worst = max(timing["ratio"] for result in results.values() for timing in result.values())
    print(json.dumps({"jobs": stored, "ledger_mib": mebibytes, "worst_ratio": worst, **results}))


if __name__ == "__main__":
    main()
