"""What the weekly summary needs beside the hours."""

from collections.abc import Iterator

from jobwarden.ledger.reader import Reader, decode_job, decode_verdicts
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.model.period import Period
from jobwarden.model.verdict import Status, Verdict


def acted_on(ledger: Reader, week: Period, kind: Kind) -> list[tuple[int, Job]]:
    """The run's id and job, for each action of the kind that was carried out."""
    rows = ledger.db.execute(
        "SELECT run_id, job FROM actions JOIN runs ON runs.id = run_id"
        " WHERE at >= ? AND at < ? AND kind = ? AND outcome = ?",
        (week.since, week.until, kind, Outcome.DONE),
    )
    return [(run_id, decode_job(job)) for run_id, job in rows]


def exempt_verdicts(ledger: Reader, week: Period) -> Iterator[tuple[str, Verdict]]:
    """With the user, from each run's last judgement."""
    rows = ledger.db.execute(
        "SELECT user, verdicts FROM runs JOIN cases ON run_id = id"
        " WHERE ended > ? AND started < ? AND instr(verdicts, ?)",
        (week.since, week.until, Status.EXEMPT.encode()),
    )
    for user, verdicts in rows:
        yield from ((user, verdict) for verdict in decode_verdicts(verdicts) if verdict.status is Status.EXEMPT)
