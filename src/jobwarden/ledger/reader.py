"""Reading the ledger, from the evaluator or from beside it."""

import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from jobwarden.ledger.database import ledger_errors, open_for_reading
from jobwarden.ledger.records import CycleRecord, EvaluatorHealth, EvaluatorStatus, RunRecord
from jobwarden.ledger.schema import IS_AN_ENDING, STILL_LIVE, UNCHARGED_MARK
from jobwarden.model.action import ENDINGS, Action, Kind
from jobwarden.model.job import Job
from jobwarden.model.progress import Progress
from jobwarden.model.usage import Usage
from jobwarden.model.verdict import Verdict
from jobwarden.policy.state import RunPolicyState

T = TypeVar("T")

decode_job = msgspec.msgpack.Decoder(Job).decode
decode_verdicts = msgspec.msgpack.Decoder(list[Verdict]).decode
_decode_progress = msgspec.msgpack.Decoder(Progress).decode
_decode_usage = msgspec.msgpack.Decoder(Usage).decode
_decode_policy_state = msgspec.msgpack.Decoder(RunPolicyState).decode
_decode_action = msgspec.json.Decoder(Action).decode


def decode_action(encoded: str) -> Action:
    action = _decode_action(encoded)
    # The first release kept no actor. It named the admin of a pause, and could not tell who asked for an extension.
    if action.kind in (Kind.PAUSE, Kind.RESUME, Kind.EXTENSION) and '"actor":' not in encoded:
        named = re.match(r"(?:paused|resumed) by ([^\s:]+)", action.detail)
        action.actor = named[1] if named else ""
    return action


class Reader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        db.create_function("job_name", 1, lambda job: decode_job(job).name, deterministic=True)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The queries in the block all see the ledger as it was at one moment."""
        self.db.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            self.db.execute("RELEASE snapshot")

    def runs_where(self, condition: str, values: Sequence[object] = ()) -> Iterator[RunRecord]:
        """Oldest first. `condition` is SQL on the columns of `runs`, and so is for use inside this package."""
        rows = self.db.execute(
            "SELECT id, run, job, usage, memory, verdicts, judged, progress FROM runs"
            f" JOIN usages ON usages.run_id = id JOIN cases ON cases.run_id = id WHERE {condition} ORDER BY +id",
            values,
        )
        for id, run, job, usage, state, verdicts, judged, progress in rows:
            job, progress = decode_job(job), _decode_progress(progress) if progress else Progress()
            if job.live and progress.elapsed is not None:
                job = replace(job, elapsed=progress.elapsed, cpu_seconds=progress.cpu_seconds)
            usage, state = _decode_usage(usage), _decode_policy_state(state)
            record = RunRecord(id, run, job, usage, state, decode_verdicts(verdicts), judged, progress)
            record.breaches = self._breaches(record)
            yield record

    def _breaches(self, record: RunRecord) -> list[Action]:
        """Newest first, and one for each rule."""
        warned = {verdict.rule for verdict in record.verdicts if verdict.warned and not verdict.rehearsal}
        if not warned and record.job.live:
            return []
        done = self.actions_where(f"run_id = ? AND (kind = 'warn' OR {IS_AN_ENDING}) AND outcome = 'done'", [record.id])
        latest = {action.verdict.rule: action for action in done if action.verdict}
        standing = (action for rule, action in latest.items() if rule in warned or action.kind in ENDINGS)
        return sorted(standing, key=lambda action: -action.id)

    def all_runs(self) -> Iterator[RunRecord]:
        return self.runs_where("1")

    def job(self, run_id: int) -> Job | None:
        row = self.db.execute("SELECT job FROM runs WHERE id = ?", [run_id]).fetchone()
        return decode_job(row[0]) if row else None

    def run_started_near(self, raw_id: str, started: float, within: float) -> RunRecord | None:
        runs = self.runs_where("raw_id = ? AND started BETWEEN ? AND ?", [raw_id, started - within, started + within])
        return min(runs, key=lambda run: abs(run.job.started - started), default=None)

    def run_before(self, raw_id: str, started: float) -> RunRecord | None:
        latest = "SELECT id FROM runs WHERE raw_id = ? AND started < ? ORDER BY started DESC LIMIT 1"
        return next(self.runs_where(f"id = ({latest})", [raw_id, started]), None)

    def run(self, run_id: int) -> RunRecord | None:
        return next(self.runs_where("id = ?", [run_id]), None)

    def latest_runs(self, raw_id: str, count: int) -> list[RunRecord]:
        """Oldest first."""
        runs = self.runs_where("id IN (SELECT id FROM runs WHERE raw_id = ? ORDER BY id DESC LIMIT ?)", [raw_id, count])
        return sorted(runs, key=lambda run: run.job.started)  # one that was recorded afterwards has a later id

    def live_runs(self) -> Iterator[RunRecord]:
        return self.runs_where("ended = ?", [STILL_LIVE])

    def actions_where(self, condition: str, values: Sequence[object] | dict[str, object] = ()) -> list[Action]:
        """Oldest first. `condition` is SQL on the columns of `actions`, and so is for use inside this package."""
        actions = []
        for id, encoded in self.db.execute(f"SELECT id, action FROM actions WHERE {condition} ORDER BY +id", values):
            actions.append(decode_action(encoded))
            actions[-1].id = id
        return actions

    def all_actions(self) -> list[Action]:
        return self.actions_where("1")

    def action(self, action_id: int) -> Action | None:
        return next(iter(self.actions_where("id = ?", [action_id])), None)

    def intended_actions(self) -> list[Action]:
        return self.actions_where("outcome = 'intended'")

    def cycles(self) -> list[tuple[int, float, float]]:
        """The id, tick and wall time of each cycle whose frame is kept, oldest first."""
        return self.db.execute("SELECT id, tick, wall FROM cycles ORDER BY tick").fetchall()

    def frame(self, cycle_id: int) -> CycleRecord | None:
        row = self.db.execute("SELECT frame FROM cycles WHERE id = ?", [cycle_id]).fetchone()
        return msgspec.msgpack.decode(zlib.decompress(row[0]), type=CycleRecord) if row else None

    def last_frame(self) -> CycleRecord | None:
        row = self.db.execute("SELECT id FROM cycles ORDER BY tick DESC LIMIT 1").fetchone()
        return self.frame(row[0]) if row else None

    def mark(self, name: str, kind: type[T]) -> T | None:
        """A small record that is kept by name."""
        row = self.db.execute("SELECT value FROM marks WHERE name = ?", [name]).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def status(self) -> EvaluatorStatus | None:
        return self.mark("status", EvaluatorStatus)

    def has_uncharged_runs(self) -> bool:
        return bool(self.mark(UNCHARGED_MARK, int))

    def health(self) -> EvaluatorHealth:
        return self.mark("health", EvaluatorHealth) or EvaluatorHealth()


@contextmanager
def read_ledger(state_dir: Path) -> Iterator[Reader]:
    """A connection of the caller's own that cannot write. Failures inside the block become LedgerError."""
    with ledger_errors(state_dir), closing(open_for_reading(state_dir)) as db:
        yield Reader(db)
