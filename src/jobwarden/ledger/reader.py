"""Reading the ledger, from the evaluator or from beside it."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from jobwarden.ledger.database import ledger_errors, open_for_reading
from jobwarden.ledger.records import CycleRecord, EvaluatorHealth, EvaluatorStatus, RunRecord
from jobwarden.ledger.schema import STILL_LIVE
from jobwarden.model.action import Action
from jobwarden.model.job import Job
from jobwarden.model.usage import Usage
from jobwarden.model.verdict import Verdict
from jobwarden.policy.state import RunPolicyState

T = TypeVar("T")

decode_job = msgspec.msgpack.Decoder(Job).decode
decode_verdicts = msgspec.msgpack.Decoder(list[Verdict]).decode
_decode_usage = msgspec.msgpack.Decoder(Usage).decode
_decode_policy_state = msgspec.msgpack.Decoder(RunPolicyState).decode


class Reader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def runs_where(self, condition: str, values: Sequence[object] = ()) -> Iterator[RunRecord]:
        """Oldest first. `condition` is SQL of our own, on the columns of `runs`."""
        rows = self.db.execute(
            "SELECT id, run, job, usage, memory, verdicts, judged FROM runs"
            f" JOIN usages ON usages.run_id = id JOIN cases ON cases.run_id = id WHERE {condition} ORDER BY +id",
            values,
        )
        for id, run, job, usage, state, verdicts, judged in rows:
            yield RunRecord(
                id,
                run,
                decode_job(job),
                _decode_usage(usage),
                _decode_policy_state(state),
                decode_verdicts(verdicts),
                judged,
            )

    def run(self, run_id: int) -> RunRecord | None:
        return next(self.runs_where("id = ?", [run_id]), None)

    def latest_runs(self, raw_id: str, count: int) -> Iterator[RunRecord]:
        """Oldest first."""
        return self.runs_where("id IN (SELECT id FROM runs WHERE raw_id = ? ORDER BY id DESC LIMIT ?)", [raw_id, count])

    def live_runs(self) -> Iterator[RunRecord]:
        return self.runs_where("ended = ?", [STILL_LIVE])

    def actions_where(self, condition: str, values: Sequence[object] = ()) -> list[Action]:
        """Oldest first. `condition` is SQL of our own, on the columns of `actions`."""
        actions = []
        for id, encoded in self.db.execute(f"SELECT id, action FROM actions WHERE {condition} ORDER BY +id", values):
            actions.append(msgspec.json.decode(encoded, type=Action))
            actions[-1].id = id
        return actions

    def cycles(self) -> list[tuple[int, float, float]]:
        """The id, tick and wall time of each cycle whose frame is kept, oldest first."""
        return self.db.execute("SELECT id, tick, wall FROM cycles ORDER BY tick").fetchall()

    def frame(self, cycle_id: int) -> CycleRecord | None:
        row = self.db.execute("SELECT frame FROM cycles WHERE id = ?", [cycle_id]).fetchone()
        return msgspec.msgpack.decode(zlib.decompress(row[0]), type=CycleRecord) if row else None

    def mark(self, name: str, kind: type[T]) -> T | None:
        """A small record that is kept by name."""
        row = self.db.execute("SELECT value FROM marks WHERE name = ?", [name]).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def status(self) -> EvaluatorStatus | None:
        return self.mark("status", EvaluatorStatus)

    def health(self) -> EvaluatorHealth:
        return self.mark("health", EvaluatorHealth) or EvaluatorHealth()


@contextmanager
def read_ledger(state_dir: Path) -> Iterator[Reader]:
    """A connection of the caller's own that cannot write. Failures inside the block become LedgerError."""
    with ledger_errors(state_dir), closing(open_for_reading(state_dir)) as db:
        yield Reader(db)
