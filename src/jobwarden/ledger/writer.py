"""Writing the ledger. Nothing is on disk until the `transaction` around it ends."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import count
from pathlib import Path

import msgspec

from jobwarden.ledger.charges import save_charges
from jobwarden.ledger.database import connect, ledger_errors, open_for_writing
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import CycleRecord, Judged, RunRecord
from jobwarden.ledger.schema import STILL_LIVE, UNCHARGED_MARK
from jobwarden.model.action import Action
from jobwarden.model.job import Job
from jobwarden.model.report import Totals

TOTALS = ("cpu_utilization", "gpu_utilization", "cpu_hours", "gpu_hours", "wasted_cpu_hours", "wasted_gpu_hours")
MOST_PRUNED = 5000  # runs a call, so that shortening the retention does not stall a cycle

_NAMES = ("jobid", "raw_id", "array", "user", "account", "partition", "state", "started")
_RUN_COLUMNS = ("id", "run", *_NAMES, "ended", "saved", "saved_tick", *TOTALS, "job")
_ADD_RUN = f"INSERT INTO runs ({', '.join(_RUN_COLUMNS)}) VALUES ({', '.join('?' * len(_RUN_COLUMNS))})"
_SAVE_JOB = f"UPDATE runs SET {', '.join(f'{column} = ?' for column in (*_NAMES, 'ended', 'job'))} WHERE id = ?"
_SAVE_TOTALS = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in ('saved', 'saved_tick', *TOTALS))} WHERE id = ?"
_SAVE_ACTION = (
    "INSERT OR REPLACE INTO actions (id, run_id, at, tick, kind, outcome, user, rule, action, account)"
    " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9,"
    " coalesce((SELECT account FROM runs WHERE id = ?2), json_extract(?9, '$.account')))"
)
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode  # settings are subclasses of float
_to_json = msgspec.json.Encoder(enc_hook=float).encode


class Ledger(Reader):
    """For one thread. `for_another_thread` gives a second connection."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        with ledger_errors(state_dir):
            super().__init__(open_for_writing(state_dir))
            self._run_ids = count(self.last_run_id() + 1)

    def for_another_thread(self) -> "Ledger":
        other = copy(self)  # shares the counter of run ids
        with ledger_errors(self.state_dir):
            other.db = connect(self.state_dir)
        return other

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with ledger_errors(self.state_dir), self.db:
            self.db.execute("BEGIN IMMEDIATE")  # so that what is read in it stays true
            yield

    def last_run_id(self) -> int:
        last: int = self.db.execute("SELECT coalesce(max(id), 0) FROM runs").fetchone()[0]
        return last

    def new_run_id(self) -> int:
        return next(self._run_ids)

    def add_run(self, record: RunRecord, totals: Totals, wall: float, tick: float) -> None:
        job = record.job
        names, sums = (getattr(job, name) for name in _NAMES), (getattr(totals, name) for name in TOTALS)
        self.db.execute(_ADD_RUN, (record.id, record.run, *names, _ended(job, wall), wall, tick, *sums, _encode(job)))
        self.db.execute("INSERT INTO usages VALUES (?, ?)", (record.id, _encode(record.usage)))
        save_charges(self.db, record)
        self.save_verdicts([record])

    def save_job(self, run_id: int, job: Job, wall: float) -> None:
        self.db.execute(_SAVE_JOB, (*(getattr(job, name) for name in _NAMES), _ended(job, wall), _encode(job), run_id))

    def save_usage(self, record: RunRecord, totals: Totals, wall: float, tick: float) -> None:
        self.db.execute(_SAVE_TOTALS, (wall, tick, *(getattr(totals, name) for name in TOTALS), record.id))
        self.db.execute("UPDATE usages SET usage = ? WHERE run_id = ?", (_encode(record.usage), record.id))
        save_charges(self.db, record)

    def charge_earlier_runs(self, count: int) -> None:
        """Adds `charges` for so many of the runs that an earlier release recorded, the newest first."""
        last = self.mark(UNCHARGED_MARK, int)
        runs = list(
            self.runs_where("id IN (SELECT id FROM runs WHERE id <= ? ORDER BY id DESC LIMIT ?)", [last, count])
        )
        for run in runs:
            save_charges(self.db, run)
        self.set_mark(UNCHARGED_MARK, runs[0].id - 1 if len(runs) == count else 0)

    def save_verdicts(self, runs: Iterable[Judged]) -> None:
        """With the policy's state and the progress."""
        self.db.executemany(
            "INSERT OR REPLACE INTO cases VALUES (?, ?, ?, ?, ?)",
            [(r.id, r.judged, _encode(r.verdicts), _encode(r.policy_state), _encode(r.progress)) for r in runs],
        )

    def save_cycle(self, frame: CycleRecord) -> None:
        encoded = zlib.compress(_encode(frame), 1)
        self.db.execute("INSERT INTO cycles (tick, wall, frame) VALUES (?, ?, ?)", (frame.tick, frame.wall, encoded))

    def save_action(self, action: Action, tick: float) -> None:
        """Adds an action and gives it its id, or updates one that has an id."""
        facts = (action.id or None, action.run_id, action.at, tick, action.kind, action.outcome, action.user)
        rule = action.verdict.rule if action.verdict else None
        cursor = self.db.execute(_SAVE_ACTION, (*facts, rule, _to_json(action).decode()))
        action.id = cursor.lastrowid or 0

    def set_mark(self, name: str, value: object) -> None:
        self.db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, _to_json(value).decode()))

    def prune(self, wall: float, tick: float, *, keep_jobs: float, keep_readings: float) -> None:
        """A record goes only when it is old by both clocks, so a step of the wall clock deletes nothing."""
        self.db.execute("DELETE FROM cycles WHERE tick < ?", [tick - keep_readings])
        old = (wall - keep_jobs, tick - keep_jobs)
        self.db.execute(
            "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE ended < ? AND saved_tick < ? LIMIT ?)",
            (*old, MOST_PRUNED),
        )
        self.db.execute(
            "DELETE FROM actions WHERE at < ? AND tick < ? AND NOT EXISTS (SELECT 1 FROM runs WHERE id = run_id)", old
        )


def _ended(job: Job, wall: float) -> float:
    return STILL_LIVE if job.live else job.ended or wall
