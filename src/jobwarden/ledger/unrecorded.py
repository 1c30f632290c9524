"""The work that the recorder owes: every live run, and each ended one until its usage is complete. Times are ticks."""

from collections.abc import Iterable

from jobwarden.ledger.reader import Reader
from jobwarden.ledger.writer import Ledger

AT_ONCE = -1.0  # goes before every checkpoint


def owe(ledger: Ledger, run_ids: Iterable[int], due: float = AT_ONCE, *, announced: bool | None = None) -> None:
    """Adds runs, or changes when they are due.

    A run is `announced` once the mail about its end has been queued. None leaves that as it is: true if it was settled.
    """
    ledger.db.executemany(
        "INSERT INTO unrecorded VALUES (?1, ?2, coalesce(?3, 1))"
        " ON CONFLICT (run_id) DO UPDATE SET due = ?2, announced = coalesce(?3, announced)",
        [(run_id, due, announced) for run_id in run_ids],
    )


def settle(ledger: Ledger, run_id: int) -> None:
    ledger.db.execute("DELETE FROM unrecorded WHERE run_id = ?", [run_id])


def due_runs(ledger: Reader, tick: float, limit: int) -> dict[int, bool]:
    """Whether each is announced, by id. The longest due come first."""
    rows = ledger.db.execute(
        "SELECT run_id, announced FROM unrecorded WHERE due <= ? ORDER BY due LIMIT ?", [tick, limit]
    )
    return {run_id: bool(announced) for run_id, announced in rows}


def is_owed(ledger: Reader, run_id: int) -> bool:
    return ledger.db.execute("SELECT 1 FROM unrecorded WHERE run_id = ?", [run_id]).fetchone() is not None


def count_owed(ledger: Reader, due_by: float = float("inf")) -> int:
    count: int = ledger.db.execute("SELECT count(*) FROM unrecorded WHERE due <= ?", [due_by]).fetchone()[0]
    return count
