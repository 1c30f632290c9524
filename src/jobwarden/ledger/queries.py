"""What people ask of the ledger. Each question is answered from an index, so old jobs do not slow it."""

from collections.abc import Iterator
from typing import Any, get_args

from jobwarden.ledger.conditions import fitting
from jobwarden.ledger.reader import Reader, decode_job, decode_verdicts
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.schema import ENDS_A_RUN, STILL_LIVE
from jobwarden.ledger.writer import TOTALS
from jobwarden.model.action import Action
from jobwarden.model.job import Job
from jobwarden.model.listing import GroupBy, GroupRow, JobOrder, JobRow, Listing, Selection
from jobwarden.model.scope import Scope
from jobwarden.model.units import HOUR
from jobwarden.model.verdict import Verdict

MOST_RUNS = 20_000

JobRuns = list[tuple[int, Job]]  # oldest first, with their ids

_WORST_FIRST = "wasted_gpu_hours DESC, wasted_cpu_hours DESC"  # NULL, which is unknown, comes last
_DONE_TO_RUN = f"SELECT max(kind = 'warn'), max({ENDS_A_RUN}) FROM actions WHERE run_id = ? AND +outcome = 'done'"
_SUMS = {name: f"sum({name})" for name in TOTALS} | {
    f"{kind}_utilization": f"sum({kind}_utilization * {kind}_hours) / sum(({kind}_utilization >= 0) * {kind}_hours)"
    for kind in ("cpu", "gpu")
}


def find_runs(ledger: Reader, jobid: str, user: str | None, scope: Scope | None = None) -> JobRuns:
    """The runs of the newest job, array or heterogeneous job with this id."""
    return next(find_jobs(ledger, jobid, user, scope), [])


def find_jobs(ledger: Reader, jobid: str, user: str | None, scope: Scope | None) -> Iterator[JobRuns]:
    """Each job, array or heterogeneous job that had this id, newest first.

    They have at most one more than MOST_RUNS in all, the newest. A raw id is tried last, since one task of an array has
    the array's id as its raw id.
    """
    visible, values = fitting(scope, {"user": user}, indexed=False)
    for condition in ("jobid = :id OR array = :id OR (jobid > :id || '+' AND jobid < :id || ',')", "raw_id = :id"):
        newest = f"SELECT id FROM runs WHERE ({condition}) AND {visible} ORDER BY +id DESC LIMIT :limit"
        rows = ledger.db.execute(
            f"SELECT id, run, job FROM runs WHERE id IN ({newest}) ORDER BY started DESC, id DESC",
            values | {"id": jobid, "limit": MOST_RUNS + 1},
        )
        if left := [(id, run, decode_job(job)) for id, run, job in rows]:
            while runs := _newest_job(left):
                yield runs
                left = left[len(runs) :]
            return


def _newest_job(newest_first: list[tuple[int, int, Job]]) -> JobRuns:
    """Schedulers reuse ids, so this stops at the first run that cannot belong with those after it."""
    found: JobRuns = []
    run_numbers: dict[str, int] = {}
    submitted = None
    for id, run, job in newest_first:
        if found and (job.user, job.array) != (found[0][1].user, found[0][1].array):
            break
        if run >= run_numbers.get(job.jobid, run + 1) or (submitted and job.started < submitted - HOUR):
            break
        if not (run or job.restarts):  # a requeue can change the time of submission
            submitted = submitted or job.submitted
        run_numbers[job.jobid] = run
        found.append((id, job))
    return found[::-1]


def earlier_namesakes(ledger: Reader, job: Job, within: float, limit: int, scope: Scope | None) -> list[int]:
    """The ids of the newest runs with this job's owner and name that started no later than it."""
    condition, values = _where(Selection(since=job.started - within, user=job.user, name=job.name, scope=scope))
    select = f"SELECT id FROM runs WHERE {condition} AND started <= :started ORDER BY ended DESC LIMIT :limit"
    return [id for (id,) in ledger.db.execute(select, values | {"started": job.started, "limit": limit})]


def list_jobs(
    ledger: Reader,
    selection: Selection,
    limit: int,
    offset: int = 0,
    *,
    order: JobOrder = "wasted_gpu_hours",
    ascending: bool = False,
) -> Listing[JobRow]:
    """What is unknown comes last in either direction."""
    if order not in get_args(JobOrder):
        raise ValueError(f"jobs cannot be sorted by {order!r}")
    condition, values = _where(selection)
    status = ledger.status()
    rows = []
    select = (
        f"SELECT id, run, job, {', '.join(TOTALS)} FROM runs WHERE {condition}"
        f" ORDER BY {order} IS NULL, +{order} {'ASC' if ascending else 'DESC'}, {_WORST_FIRST}, id DESC"
        " LIMIT :limit OFFSET :offset"
    )
    for run_id, run, encoded, *sums in ledger.db.execute(select, values | {"limit": limit, "offset": offset}):
        job = decode_job(encoded)
        facts: dict[str, Any] = {
            name: getattr(job, name)
            for name in ("jobid", "user", "account", "partition", "name", "state", "started", "elapsed")
        }
        facts.update(zip(TOTALS, sums, strict=True))
        warned, cancelled = ledger.db.execute(_DONE_TO_RUN, [run_id]).fetchone()
        facts.update(warned=bool(warned), cancelled=bool(cancelled))
        rows.append(JobRow(cluster=status.cluster if status else "", run=run, run_id=run_id, **facts))
    total = ledger.db.execute(f"SELECT count(*) FROM runs WHERE {condition}", values).fetchone()[0]
    return Listing(rows, total, selection.user, selection.scope)


def group_jobs(ledger: Reader, selection: Selection, column: GroupBy, limit: int) -> Listing[GroupRow]:
    condition, values = _where(selection)
    sums = ", ".join(f"{_SUMS[name]} AS {name}" for name in TOTALS)
    # The + keeps SQLite from walking the whole of the column's index to save itself a sort.
    found = ledger.db.execute(
        f"SELECT {column}, count(*), sum(wasted_gpu_hours IS NULL OR wasted_cpu_hours IS NULL), {sums}"
        f" FROM runs WHERE {condition} GROUP BY +{column} ORDER BY {_WORST_FIRST}, 1",
        values,
    ).fetchall()
    rows = [
        GroupRow(group=group, jobs=jobs, unmeasured_jobs=unmeasured, **dict(zip(TOTALS, totals, strict=True)))
        for group, jobs, unmeasured, *totals in found[:limit]
    ]
    return Listing(rows, len(found), selection.user, selection.scope)


def live_verdicts(
    ledger: Reader, user: str | None, account: str | None, scope: Scope | None
) -> list[tuple[int, Job, list[Verdict]]]:
    condition, values = _where(Selection(since=0, user=user, account=account, running=True, scope=scope))
    rows = ledger.db.execute(f"SELECT id, job, verdicts FROM runs JOIN cases ON run_id = id WHERE {condition}", values)
    return [(id, decode_job(job), decode_verdicts(verdicts)) for id, job, verdicts in rows]


def actions_on(ledger: Reader, runs: list[RunRecord]) -> list[Action]:
    return [action for run in runs for action in ledger.actions_where("run_id = ?", [run.id])]


def _where(selection: Selection) -> tuple[str, dict[str, object]]:
    names = {"user": selection.user, "account": selection.account, "partition": selection.partition}
    condition, values = fitting(selection.scope, names | {"state": selection.state})
    if selection.name is not None:
        # The name is only in the encoded job. Looking for its bytes first spares decoding the others.
        condition += " AND instr(job, :name_bytes) AND job_name(job) = :name"
        values |= {"name_bytes": selection.name.encode(errors="replace"), "name": selection.name}
    if selection.until is not None:
        condition += " AND started < :until"
    since = STILL_LIVE if selection.running else selection.since
    return f"ended >= :since AND {condition}", values | {"since": since, "until": selection.until}
