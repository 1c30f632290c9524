"""The runs whose load may be made to dodge the policy. Only admins may see them."""

from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader, decode_job
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action
from jobwarden.model.period import Period
from jobwarden.model.suspicions import SuspectRow

# A reminder repeats a warning, and a rule on memory is not met by load.
_WARNING_ON_LOAD = (
    "kind = 'warn' AND +outcome = 'done' AND NOT json_extract(action, '$.verdict.warned')"
    " AND json_array_length(action, '$.verdict.accused') AND json_extract(action, '$.rule.metric') != 'gpu_memory'"
)


def warnings_of_run(ledger: Reader, run_id: int, limit: int) -> list[Action]:
    """The latest about idle GPUs, oldest first."""
    return _latest(ledger, "run_id = ?", [run_id], limit)


def warnings_of_user(ledger: Reader, user: str, period: Period, limit: int) -> list[Action]:
    """Likewise, with the period's end included."""
    return _latest(ledger, "user = ? AND at BETWEEN ? AND ?", [user, period.since, period.until], limit)


def _latest(ledger: Reader, condition: str, values: list[object], limit: int) -> list[Action]:
    newest = f"SELECT id FROM actions WHERE {condition} AND {_WARNING_ON_LOAD} ORDER BY at DESC LIMIT ?"
    return ledger.actions_where(f"id IN ({newest})", [*values, limit])


def all_clears_after(ledger: Reader, warning: Action) -> list[Action]:
    done = "kind = 'all_clear' AND +outcome = 'done'"
    return ledger.actions_where(f"run_id = ? AND +id > ? AND {done}", [warning.run_id, warning.id])


def save_suspect(ledger: Ledger, run_id: int, at: float, evidence: str) -> None:
    ledger.db.execute("INSERT OR REPLACE INTO suspects VALUES (?, ?, ?)", [run_id, at, evidence])


def list_suspects(
    ledger: Reader, period: Period, *, user: str | None = None, account: str | None = None
) -> list[SuspectRow]:
    """Newest first."""
    condition, values = fitting(None, {"user": user, "account": account})
    rows = []
    for run_id, encoded, at, evidence in ledger.db.execute(
        "SELECT id, job, at, evidence FROM suspects CROSS JOIN runs ON id = run_id"
        f" WHERE at >= :since AND at < :until AND {condition} ORDER BY at DESC",
        values | {"since": period.since, "until": period.until},
    ):
        job = decode_job(encoded)
        names = {"jobid": job.jobid, "user": job.user, "account": job.account, "name": job.name}
        rows.append(SuspectRow(**names, at=at, evidence=evidence, run_id=run_id))
    return rows
