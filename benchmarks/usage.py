"""Times `usage` and `actions` on a million jobs, against a ledger with only the period. The last line is JSON.

The periods are in the middle of the year, so the large ledger has jobs before and after them.
"""

import argparse
import json
import math
import random
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import requests
from ledger import compare

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.prices import Prices
from jobwarden.ledger.database import FILE_NAME
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.measure.usage import fold
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.settings import Address
from jobwarden.model.units import DAY, HOUR, MINUTE
from jobwarden.model.usage import Usage
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals
from jobwarden.web.server import WebServer

BLOCK = 1000  # jobs that are made one by one; the rest are copies at later times
NEW_YEAR, JUNE = (datetime(2025, month, 1, tzinfo=UTC).timestamp() for month in (1, 6))
YEAR = 365 * DAY
PERIODS = {"month": 30 * DAY, "week": 7 * DAY, "day": DAY}
LENGTHS = {10 * MINUTE: 40, HOUR: 35, 8 * HOUR: 20, 3 * DAY: 5}  # with the percentage of jobs
QUESTIONS = ("usage?", "usage?group_by=user", "usage?user=user7", "usage?account=lab2", "actions?group_by=user")
PRICES = Prices(cpu_hour=0.02, gpu_hour={"H100": 2.5, "A100": 1.2})
SUMS = ("gpu_hours", "wasted_gpu_hours", "freed_gpu_hours", "cpu_hours", "energy_kwh", "cost", "wasted_cost")


def finished_run(number, started, chance):
    """Its GPU works for a part of its time."""
    (length,), model = chance.choices(list(LENGTHS), LENGTHS.values()), chance.choice(list(PRICES.gpu_hour))
    worked, usage = chance.random() * length, Usage(step=MINUTE)
    job = Job(
        jobid=str(number),
        raw_id=str(number),
        user=f"user{number % 200}",
        account=f"lab{number % 20}",
        state=State.COMPLETED if number % 50 else State.CANCELLED,
        started=started,
        ended=started + length,
        elapsed=length,
        time_limit=2 * length,
        nodes=(Allocation("gpu01", 8, ("0",)),),
    )
    for age in range(length // 20, length + 1, length // 20):
        values = {Signal.GPU_BUSY: min(age, worked), Signal.GPU_OBSERVED: age, Signal.GPU_ENERGY: 300 * age}
        gpu = GpuReading("GPU-0", "0", values, model=model)
        fold(usage, job, [Reading("gpu01", "e", age, {Signal.CPU: 4 * age}, (gpu,), Mapping.PROVEN)], started + age)
    return RunRecord(number, 0, job, usage, RunPolicyState())


def fill_year(state_dir, jobs):
    """The copies have no timelines or verdicts, which are in tables that these questions do not open."""
    span, chance = YEAR * BLOCK / jobs, random.Random(0)
    with closing(Ledger(state_dir)) as ledger, ledger.transaction():
        for number in range(1, BLOCK + 1):
            record = finished_run(number, NEW_YEAR + span * (number - 1) / BLOCK, chance)
            job = record.job
            ledger.add_run(record, totals(job, record.usage), job.ended, 0)
            for kind in [Kind.WARN] * (number % 10 == 0) + [Kind.CANCEL] * (job.state is State.CANCELLED):
                names = {"run_id": number, "jobid": job.jobid, "user": job.user}
                ledger.save_action(Action(at=job.ended - 1, kind=kind, outcome=Outcome.DONE, **names), 0)
        for copy in range(1, jobs // BLOCK):
            changed = {name: f"{name} + {copy * BLOCK}" for name in ("id", "run_id", "jobid", "raw_id")}
            changed |= {name: f"{name} + {copy * span}" for name in ("started", "ended", "saved", "at")}
            for table in ("runs", "charges", "actions"):
                columns = [changed.get(row[1], row[1]) for row in ledger.db.execute(f"PRAGMA table_info({table})")]
                ledger.db.execute(
                    f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE rowid <= {BLOCK}"
                )


def fill_period(state_dir, year_dir, since, until):
    """Copies the runs that touch the period, and returns their number."""
    with closing(Ledger(state_dir)) as ledger:
        ledger.db.execute("ATTACH ? AS year", [str(year_dir / FILE_NAME)])
        with ledger.transaction():
            ledger.db.execute(
                "INSERT INTO runs SELECT * FROM year.runs WHERE ended >= ? AND started < ?", (since, until)
            )
            for table in ("charges", "actions"):
                ledger.db.execute(
                    f"INSERT INTO {table} SELECT * FROM year.{table} WHERE run_id IN (SELECT id FROM runs)"
                )
        return ledger.db.execute("SELECT count(*) FROM runs").fetchone()[0]


@contextmanager
def empty_site():
    with tempfile.TemporaryDirectory(prefix="jobwarden-bench.") as state_dir:
        config = EvaluatorConfig(listen=Address("127.0.0.1:0"), state_dir=state_dir, prices=PRICES)
        with WebServer(config, bytes) as server:
            yield Path(state_dir), server.url


def ask(url, question, since, until):
    period = {"since": round(since), "until": round(until)}
    reply = requests.get(f"{url}/api/v1/{question}", period, timeout=300, proxies={"http": ""})
    reply.raise_for_status()
    return reply.json()["rows"]


def time_period(year_dir, year_url, since, until):
    with empty_site() as (state_dir, url):
        result = {"jobs": fill_period(state_dir, year_dir, since, until)}
        for question in QUESTIONS:
            answer = lambda url, question=question: json.dumps(ask(url, question, since, until))  # noqa: E731
            result[question.rstrip("?")] = compare(answer, [url, year_url], 11)
        return result


def time_year(url):
    """Also checks that the months add up to the year."""
    rows, seconds = {}, {}
    for question in ("usage?", "usage?group_by=month"):
        began = time.perf_counter()
        rows[question] = ask(url, question, NEW_YEAR, NEW_YEAR + YEAR)
        seconds[question.rstrip("?")] = round(time.perf_counter() - began, 1)
    (year,), months = rows.values()
    for name in SUMS:
        assert year[name] > 0 and math.isclose(sum(month[name] for month in months), year[name]), name
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, choices=range(BLOCK, 10**7 + 1, BLOCK), metavar="N")
    jobs = parser.parse_args().jobs
    with empty_site() as (state_dir, url):
        fill_year(state_dir, jobs)
        results = {name: time_period(state_dir, url, JUNE, JUNE + length) for name, length in PERIODS.items()}
        year = time_year(url)
    worst = max(result[question.rstrip("?")]["ratio"] for result in results.values() for question in QUESTIONS)
    print(json.dumps({"jobs": jobs, "worst_ratio": worst, **results, "year_seconds": year}))


if __name__ == "__main__":
    main()
