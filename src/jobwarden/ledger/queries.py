"""What people ask of the ledger. Each question is answered from an index, so old jobs do not slow it."""

from typing import Any

from jobwarden.ledger.reader import Reader, decode_job, decode_verdicts
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.schema import STILL_LIVE
from jobwarden.ledger.writer import TOTALS
from jobwarden.model.action import Action, Kind
from jobwarden.model.job import Job
from jobwarden.model.listing import GroupBy, GroupRow, JobRow, Listing, Selection
from jobwarden.model.units import HOUR
from jobwarden.model.verdict import Verdict

MOST_RUNS = 20_000

_WORST_FIRST = "wasted_gpu_hours DESC, wasted_cpu_hours DESC"  # NULL, which is unknown, comes last
_DONE_TO_RUN = "SELECT kind FROM actions WHERE run_id = ? AND +outcome = 'done'"
_SUMS = {name: f"sum({name})" for name in TOTALS} | {
    f"{kind}_utilization": f"sum({kind}_utilization * {kind}_hours) / sum(({kind}_utilization >= 0) * {kind}_hours)"
    for kind in ("cpu", "gpu")
}


def find_runs(ledger: Reader, jobid: str, user: str | None) -> list[tuple[int, Job]]:
    """The runs of the newest job, array or heterogeneous job with this id, oldest first, with their ids.

    At most one more than MOST_RUNS, the newest. A raw id is tried last, since one task of an array has the array's id
    as its raw id.
    """
    for condition in ("jobid = ?1 OR array = ?1 OR (jobid > ?1 || '+' AND jobid < ?1 || ',')", "raw_id = ?1"):
        newest = f"SELECT id FROM runs WHERE ({condition}) AND (?2 IS NULL OR +user = ?2) ORDER BY +id DESC LIMIT ?3"
        rows = ledger.db.execute(
            f"SELECT id, run, job FROM runs WHERE id IN ({newest}) ORDER BY started DESC, id DESC",
            (jobid, user, MOST_RUNS + 1),
        )
        if runs := _newest_job([(id, run, decode_job(job)) for id, run, job in rows]):
            return runs
    return []


def _newest_job(newest_first: list[tuple[int, int, Job]]) -> list[tuple[int, Job]]:
    """Schedulers reuse ids, so this stops at the first run that cannot belong with those after it."""
    found: list[tuple[int, Job]] = []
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


def earlier_namesakes(ledger: Reader, job: Job, within: float, limit: int) -> list[int]:
    """The ids of the newest runs with this job's owner and name that started no later than it."""
    condition, values = _where(Selection(since=job.started - within, user=job.user, name=job.name))
    select = f"SELECT id FROM runs WHERE {condition} AND started <= ? ORDER BY ended DESC LIMIT ?"
    return [id for (id,) in ledger.db.execute(select, (*values, job.started, limit))]


def list_jobs(ledger: Reader, selection: Selection, limit: int) -> Listing[JobRow]:
    condition, values = _where(selection)
    status = ledger.status()
    rows = []
    select = f"SELECT id, run, job, {', '.join(TOTALS)} FROM runs WHERE {condition} ORDER BY {_WORST_FIRST}, id DESC"
    for run_id, run, encoded, *sums in ledger.db.execute(f"{select} LIMIT ?", (*values, limit)):
        job = decode_job(encoded)
        facts: dict[str, Any] = {
            name: getattr(job, name)
            for name in ("jobid", "user", "account", "partition", "name", "state", "started", "elapsed")
        }
        facts.update(zip(TOTALS, sums, strict=True))
        done = {kind for (kind,) in ledger.db.execute(_DONE_TO_RUN, [run_id])}
        facts.update(warned=Kind.WARN in done, cancelled=Kind.CANCEL in done)
        rows.append(JobRow(cluster=status.cluster if status else "", run=run, run_id=run_id, **facts))
    total = ledger.db.execute(f"SELECT count(*) FROM runs WHERE {condition}", values).fetchone()[0]
    return Listing(rows, total, selection.user)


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
    return Listing(rows, len(found), selection.user)


def live_verdicts(ledger: Reader, user: str | None) -> list[tuple[int, Job, list[Verdict]]]:
    condition, values = _where(Selection(since=0, user=user, running=True))
    rows = ledger.db.execute(f"SELECT id, job, verdicts FROM runs JOIN cases ON run_id = id WHERE {condition}", values)
    return [(id, decode_job(job), decode_verdicts(verdicts)) for id, job, verdicts in rows]


def actions_on(ledger: Reader, runs: list[RunRecord]) -> list[Action]:
    return [action for run in runs for action in ledger.actions_where("run_id = ?", [run.id])]


def recent_actions(ledger: Reader, user: str | None, limit: int, before: int | None = None) -> list[Action]:
    """Newest first. One user's are those on that user's runs."""
    mine = "AND run_id IN (SELECT id FROM runs WHERE user = ?)" if user is not None else ""
    values = [before or 2**62, *([user] if mine else []), limit]
    newest = f"id IN (SELECT id FROM actions WHERE id < ? {mine} ORDER BY id DESC LIMIT ?)"
    return ledger.actions_where(newest, values)[::-1]


def _where(selection: Selection) -> tuple[str, list[object]]:
    names = {"user": selection.user, "account": selection.account, "partition": selection.partition}
    given: dict[str, object] = {f"{column} = ?": value for column, value in names.items() if value is not None}
    if selection.name is not None:
        # The name is only in the encoded job. Looking for its bytes first spares decoding the others.
        given |= {"instr(job, ?)": selection.name.encode(errors="replace"), "job_name(job) = ?": selection.name}
    since = STILL_LIVE if selection.running else selection.since
    return " AND ".join(["ended >= ?", *given]), [since, *given.values()]
