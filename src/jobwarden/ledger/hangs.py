"""Each run's latest likely hang, and whether its owner has been told of one."""

from collections.abc import Iterable

from msgspec.structs import astuple

from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader, decode_job
from jobwarden.ledger.writer import Ledger
from jobwarden.model.period import Period
from jobwarden.model.scope import Scope
from jobwarden.model.suspicions import Hang, HangListing, HangRow
from jobwarden.model.units import HOUR

_FIELDS = Hang.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_MARKS = ", ".join("?" * len(_FIELDS))


def hang_of(ledger: Reader, run_id: int) -> Hang | None:
    row = ledger.db.execute(f"SELECT {_COLUMNS} FROM hangs WHERE run_id = ?", [run_id]).fetchone()
    return Hang(**dict(zip(_FIELDS, row, strict=True))) if row else None


def save_hang(ledger: Ledger, run_id: int, hang: Hang | None, *, checked: bool) -> None:
    """With no hang, the run's hung hours are zero if it was `checked` for one, and else unknown."""
    hours = hang.gpu_seconds / HOUR if hang and hang.status != "recovered" else 0.0 if checked else None
    ledger.db.execute("UPDATE runs SET hung_gpu_hours = ?1 WHERE id = ?2 AND hung_gpu_hours IS NOT ?1", [hours, run_id])
    if hang:
        ledger.db.execute(
            f"INSERT INTO hangs (run_id, {_COLUMNS}) VALUES (?, {_MARKS})"
            f" ON CONFLICT (run_id) DO UPDATE SET ({_COLUMNS}) = ({_MARKS})",
            [run_id, *astuple(hang), *astuple(hang)],
        )


def is_untold(ledger: Reader, run_id: int) -> bool:
    return ledger.db.execute("SELECT 1 FROM hangs WHERE run_id = ? AND mail IS NULL", [run_id]).fetchone() is not None


def set_mail(ledger: Ledger, run_ids: Iterable[int], state: str | None) -> None:
    """The state is "begun" before sending, so that a crash cannot repeat the mail, and then "sent", or None again."""
    ledger.db.executemany("UPDATE hangs SET mail = ? WHERE run_id = ?", [(state, run_id) for run_id in run_ids])


def list_hangs(
    ledger: Reader,
    period: Period,
    limit: int,
    offset: int = 0,
    *,
    scope: Scope | None,
    ongoing: bool = False,
    **names: str | None,
) -> HangListing:
    """`names` are of a user or an account."""
    condition, values = fitting(scope, names | {"status": "ongoing" if ongoing else None})
    found = f"FROM hangs CROSS JOIN runs ON id = run_id WHERE until >= :since AND since < :until AND {condition}"
    values |= {"since": period.since, "until": period.until, "limit": limit, "offset": offset}
    rows = []
    for run_id, encoded, status, since, seconds, hours, mail, evidence in ledger.db.execute(
        f"SELECT id, job, status, since, seconds, hung_gpu_hours, mail, evidence {found}"
        " ORDER BY status != 'ongoing', hung_gpu_hours DESC, id DESC LIMIT :limit OFFSET :offset",
        values,
    ):
        job = decode_job(encoded)
        rows.append(
            HangRow(
                jobid=job.jobid,
                user=job.user,
                account=job.account,
                name=job.name,
                status=status,
                started=since,
                seconds=seconds,
                hung_gpu_hours=hours or 0.0,
                mailed=mail == "sent",
                evidence=evidence,
                run_id=run_id,
            )
        )
    total = ledger.db.execute(f"SELECT count(*) {found}", values).fetchone()[0]
    return HangListing(rows=rows, total=total, since=period.since, until=period.until, scope=scope)
