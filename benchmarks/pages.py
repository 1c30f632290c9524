"""Times each page on a ledger of a million jobs against a thousand. The last line is JSON.

Both hold the demo's month and a few live jobs, so the same rows are shown. The rest are older copies of that month.
"""

import argparse
import json
import secrets
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import requests
from ledger import compare, finished_run
from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.demo import month
from jobwarden.ledger.records import EvaluatorStatus
from jobwarden.ledger.writer import Ledger
from jobwarden.model.job import State
from jobwarden.model.units import DAY
from jobwarden.model.verdict import Status, Verdict
from jobwarden.report.totals import totals
from jobwarden.web.access import SECRET_HEADER
from jobwarden.web.server import WebServer

LIVE_JOBS = 20
SECRET = secrets.token_hex(16)
SUMMARIES = ("", "account/language", "jobs", "actions", "usage", "live")
JOBS = (month.LONG_JOB, month.WIDE_JOB, month.ARRAY, month.REQUEUED_JOB)
PAGES = {  # of an admin, an owner and a coordinator
    "ops": (
        *SUMMARIES,
        *("user/cai", "jobs?sort=started&page=10", "jobs?state=FAILED", "jobs?format=csv", "actions?sort=user"),
        *("actions?group_by=user", "actions?format=csv", "usage?group_by=day", "search?q=a"),
        *(f"job/{jobid}" for jobid in JOBS),
    ),
    "cai": (*SUMMARIES, f"job/{month.HELD_JOB}", "account/robotics"),
    "dee": (*SUMMARIES, "user/cai", "user/lou"),
}
NOT_FOUND = {"ops": ("job/1", "user/nobody"), "cai": ("search?q=lou", "search?q=robotics"), "dee": ("search?q=lou",)}


def fill(state_dir, jobs, now):
    """The copies lie in the year before the month. They have no timelines, which a page reads only by a run's id."""
    with closing(Ledger(state_dir)) as ledger:
        db = ledger.db
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -300000")
        month.fill_month(ledger, now)
        size = ledger.last_run_id()
        copies = round(jobs / size) - 1
        with ledger.transaction():
            for copy in range(copies, 0, -1):
                earlier = (month.DAYS + 1) * DAY + copy / copies * 365 * DAY
                changed = {name: f"{name} - {copy * size}" for name in ("id", "run_id")}
                changed |= {name: f"'{copy}' || {name}" for name in ("jobid", "raw_id", "array")}
                changed |= {name: f"{name} - {earlier}" for name in ("started", "ended", "saved", "at")}
                for table in ("runs", "cases", "charges", "actions"):
                    columns = [changed.get(row[1], row[1]) for row in db.execute(f"PRAGMA table_info({table})")]
                    db.execute(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE rowid > 0")
            add_live_jobs(ledger, now)
            ledger.set_mark("status", EvaluatorStatus("bench", "slurm", "enforce", DAY, now))
        db.execute("PRAGMA journal_mode = WAL")
        return db.execute("SELECT count(*) FROM runs").fetchone()[0]


def add_live_jobs(ledger, now):
    for number in range(LIVE_JOBS):
        record = finished_run(number, now)
        record.job = replace(record.job, user="cai", account="language", state=State.RUNNING, ended=None)
        record.verdicts = [Verdict(rule="idle-gpu", status=Status.BREACH, reason="", warned=True, deadline=now + DAY)]
        ledger.add_run(record, totals(record.job, record.usage), now, 0)


def serve(state_dir):
    secret_file = state_dir / "proxy.secret"
    secret_file.write_text(SECRET)
    web = {"admins": ["ops"], "coordinators": {"language": ["dee"]}, "proxy": {"secret_file": str(secret_file)}}
    settings = {"listen": "127.0.0.1:0", "state_dir": str(state_dir), "visibility": "owner", "web": web}
    return WebServer(convert(settings | {"prices": month.PRICES}, EvaluatorConfig, "the benchmark"), bytes)


def measure(user, path, status, urls, now):
    period = {"since": round(now - month.DAYS * DAY), "until": round(now)}  # fixed, so that the answers do not move
    headers = {"X-Forwarded-User": user, SECRET_HEADER: SECRET}

    def ask(url):
        reply = requests.get(f"{url}/{path}", period, headers=headers, timeout=300, proxies={"http": ""})
        assert reply.status_code == status, f"{user} got status {reply.status_code} for /{path}"
        return reply.content

    return compare(ask, urls, 11)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, choices=range(1000, 10**7 + 1, 1000), metavar="N")
    jobs, now, urls, sizes = parser.parse_args().jobs, time.time(), [], []
    with ExitStack() as stack:
        for size in (1000, jobs):
            state_dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobwarden-bench.")))
            sizes.append(fill(state_dir, size, now))
            urls.append(stack.enter_context(serve(state_dir)).url)
        results = {
            f"{user} /{path}": measure(user, path, status, urls, now)
            for status, pages in ((200, PAGES), (404, NOT_FOUND))
            for user, paths in pages.items()
            for path in paths
        }
    print(json.dumps({"jobs": sizes, "worst_ratio": max(each["ratio"] for each in results.values()), **results}))


if __name__ == "__main__":
    main()
