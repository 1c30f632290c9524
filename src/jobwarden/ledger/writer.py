"""Writing the ledger. Nothing is on disk until the `transaction` around it ends."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from jobwarden.ledger.database import ledger_errors, open_for_writing
from jobwarden.ledger.reader import Reader
from jobwarden.ledger.records import CycleRecord, RunRecord
from jobwarden.ledger.schema import STILL_LIVE
from jobwarden.model.action import Action

TOTALS = ("cpu_utilization", "gpu_utilization", "cpu_hours", "gpu_hours", "wasted_cpu_hours", "wasted_gpu_hours")
MOST_PRUNED = 5000  # runs a call, so that shortening the retention does not stall a cycle

_NAMES = ("jobid", "raw_id", "array", "user", "account", "partition", "state", "started")
_RUN_COLUMNS = ("id", "run", *_NAMES, "ended", "saved", "saved_tick", *TOTALS, "job")
_SAVE_RUN = (
    f"INSERT INTO runs ({', '.join(_RUN_COLUMNS)}) VALUES ({', '.join('?' * len(_RUN_COLUMNS))})"
    f" ON CONFLICT (id) DO UPDATE SET {', '.join(f'{column} = excluded.{column}' for column in _RUN_COLUMNS[1:])}"
)
_encode = msgspec.msgpack.Encoder(enc_hook=float).encode  # settings are subclasses of float
_to_json = msgspec.json.Encoder(enc_hook=float).encode


class Ledger(Reader):
    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        with ledger_errors(state_dir):
            super().__init__(open_for_writing(state_dir))

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with ledger_errors(self.state_dir), self.db:
            yield

    def last_run_id(self) -> int:
        last: int = self.db.execute("SELECT coalesce(max(id), 0) FROM runs").fetchone()[0]
        return last

    def save_run(self, record: RunRecord, totals: object, wall: float, tick: float) -> None:
        """`totals` has the attributes named in TOTALS."""
        job = record.job
        ended = STILL_LIVE if job.live else job.ended or wall
        names, sums = (getattr(job, name) for name in _NAMES), (getattr(totals, name) for name in TOTALS)
        self.db.execute(_SAVE_RUN, (record.id, record.run, *names, ended, wall, tick, *sums, _encode(job)))
        self.db.execute("INSERT OR REPLACE INTO usages VALUES (?, ?)", (record.id, _encode(record.usage)))
        self.save_policy_state(record)

    def save_policy_state(self, record: RunRecord) -> None:
        self.db.execute(
            "INSERT OR REPLACE INTO cases VALUES (?, ?, ?, ?)",
            (record.id, record.judged, _encode(record.verdicts), _encode(record.policy_state)),
        )

    def save_cycle(self, frame: CycleRecord) -> None:
        encoded = zlib.compress(_encode(frame), 1)
        self.db.execute("INSERT INTO cycles (tick, wall, frame) VALUES (?, ?, ?)", (frame.tick, frame.wall, encoded))

    def save_action(self, action: Action, tick: float, *, untold: bool = False) -> None:
        """Adds an action and gives it its id, or updates one that has an id. An untold one still needs its mail."""
        row = (
            action.run_id,
            action.at,
            tick,
            action.kind,
            action.outcome,
            untold,
            _to_json(action).decode(),
        )
        cursor = self.db.execute(
            "INSERT OR REPLACE INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (action.id or None, *row)
        )
        action.id = cursor.lastrowid or 0

    def mark_told(self, actions: Iterable[Action]) -> None:
        self.db.executemany("UPDATE actions SET untold = 0 WHERE id = ?", [(action.id,) for action in actions])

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
