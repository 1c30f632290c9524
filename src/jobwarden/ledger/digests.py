"""The sums over a week that digests need."""

from collections.abc import Iterator
from typing import NamedTuple

from jobwarden.ledger.reader import Reader, decode_job, decode_verdicts
from jobwarden.ledger.schema import STILL_LIVE
from jobwarden.model.action import Kind, Outcome
from jobwarden.model.job import Job
from jobwarden.model.verdict import Status, Verdict


class Week(NamedTuple):
    since: float
    until: float


class Sums(NamedTuple):
    """Hours within a week. A run that crosses its edge counts by the part of it that lies inside."""

    user: str
    jobs: int
    gpu_hours: float | None
    used_gpu_hours: float | None
    wasted_gpu_hours: float | None
    cpu_hours: float | None
    wasted_cpu_hours: float | None


_OVERLAPS = "ended > ?1 AND started < ?2"
_END = f"(CASE ended WHEN {STILL_LIVE} THEN saved ELSE ended END)"
_INSIDE = f"coalesce(max(min({_END}, ?2) - max(started, ?1), 0.0) / ({_END} - started), 1.0)"
_USED = "min(gpu_hours * gpu_utilization, gpu_hours - coalesce(wasted_gpu_hours, 0))"
_HOURS = ("gpu_hours", _USED, "wasted_gpu_hours", "cpu_hours", "wasted_cpu_hours")
# A job without GPUs wastes none, which must not make a sum of unknowns read as zero.
_WASTED = "CASE WHEN gpu_hours > 0 THEN wasted_gpu_hours END"
_SUMS = "count(*), " + ", ".join(
    f"sum({_INSIDE} * {_WASTED if hours == 'wasted_gpu_hours' else hours})" for hours in _HOURS
)


def sums_by_user(ledger: Reader, week: Week) -> list[Sums]:
    # `+user` keeps SQLite on the index of ends, and off the whole history.
    rows = ledger.db.execute(f"SELECT user, {_SUMS} FROM runs WHERE {_OVERLAPS} GROUP BY +user", week)
    return [Sums(*row) for row in rows]


def sums_by_run(ledger: Reader, week: Week, user: str) -> dict[int, Sums]:
    rows = ledger.db.execute(
        f"SELECT id, user, {_SUMS} FROM runs WHERE {_OVERLAPS} AND user = ?3 GROUP BY +id", (*week, user)
    )
    return {run_id: Sums(*sums) for run_id, *sums in rows}


def acted_on(ledger: Reader, week: Week, kind: Kind) -> list[tuple[int, Job]]:
    """The run's id and job, for each action of the kind that was carried out."""
    rows = ledger.db.execute(
        "SELECT run_id, job FROM actions JOIN runs ON runs.id = run_id"
        " WHERE at >= ? AND at < ? AND kind = ? AND outcome = ?",
        (*week, kind, Outcome.DONE),
    )
    return [(run_id, decode_job(job)) for run_id, job in rows]


def exempt_verdicts(ledger: Reader, week: Week) -> Iterator[tuple[str, Verdict]]:
    """With the user, from each run's last judgement."""
    rows = ledger.db.execute(
        f"SELECT user, verdicts FROM runs JOIN cases ON run_id = id WHERE {_OVERLAPS} AND instr(verdicts, ?3)",
        (*week, Status.EXEMPT.encode()),
    )
    for user, verdicts in rows:
        yield from ((user, verdict) for verdict in decode_verdicts(verdicts) if verdict.status is Status.EXEMPT)
