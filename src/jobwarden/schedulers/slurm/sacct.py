"""Past runs, from Slurm's accounting database."""

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from sys import intern
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.model.hosts import expand_hosts
from jobwarden.model.job import LIVE_STATES, Allocation, Job, State
from jobwarden.model.text import counted, printable
from jobwarden.schedulers.base import AccountedRun, SchedulerError
from jobwarden.schedulers.commands import CommandRunner, failure
from jobwarden.schedulers.slurm import gres
from jobwarden.schedulers.slurm.jobs import STATES, exit_code_and_signal, fewer_cpus_asked, owner_name

log = logging.getLogger(__name__)

_ENDINGS = {name: state for name, state in STATES.items() if state not in LIVE_STATES} | {"REQUEUED": State.REQUEUED}
_IDS_PER_CALL = 2000  # one argument may hold 128 KiB
_DURATION = re.compile(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+(?:\.[0-9]+)?)")


class NoAccountingError(SchedulerError):
    """The site has no slurmdbd."""


class SacctRow(NamedTuple):
    """A run or one of its steps. The names are sacct's."""

    jobid: str
    jobidraw: str
    user: str
    uid: str
    state: str
    exitcode: str
    submit: str
    start: str
    end: str
    elapsedraw: str
    suspended: str
    timelimitraw: str
    totalcpu: str
    tresusageintot: str
    nodelist: str
    alloccpus: str
    alloctres: str
    reqtres: str
    account: str
    partition: str
    qos: str
    reservation: str
    jobname: str
    comment: str


def ended_runs(client: CommandRunner, since: float, until: float) -> list[Job]:
    """sacct leaves out the steps that ended before the span, so runs that began before it are asked for again."""
    runs = {(job.raw_id, job.started): job for job in _ask(client, since, until)}
    earlier = sorted((job for job in runs.values() if job.started < int(since)), key=lambda job: job.started)
    for at in range(0, len(earlier), _IDS_PER_CALL):
        batch = earlier[at : at + _IDS_PER_CALL]
        whole = _ask(client, batch[0].started, until, f"--jobs={','.join(job.jobid for job in batch)}")
        found = {(job.raw_id, job.started): job for job in whole}
        for job in batch:
            key = job.raw_id, job.started
            runs[key] = found.get(key) or replace(job, cpu_seconds=None)
    return sorted(runs.values(), key=lambda job: job.started)


def runs_during(client: CommandRunner, since: float, until: float, with_steps: bool) -> list[AccountedRun]:
    """Also those that have not ended. Only a run's steps tell that it is a batch job, and they cost slurmdbd more."""
    filters = () if with_steps else ("--allocations",)
    rows, comments, live = [], {}, set()
    for *values, comment in _query(client, (*SacctRow._fields, "admincomment"), since, until, *filters):
        row = SacctRow(*values)
        comments[row.jobidraw, row.start] = comment
        if not row.end.isdecimal():  # `_job` reads only ended runs
            live.add((row.jobidraw, row.start))
            row = row._replace(state="COMPLETED", end=row.start)
        rows.append(row._replace(state="COMPLETED") if row.state == "RESIZING" else row)
    runs = []
    for row, job in _jobs(rows):
        key = row.jobidraw, row.start
        job = replace(job, state=State.RUNNING, ended=None, exit_code=None) if key in live else job
        gpus = gres.gpu_total(row.alloctres) or gres.whole_gpus(row.alloctres) or None
        runs.append(AccountedRun(job, gpus, gres.shares_gpus(row.alloctres), comments[key]))
    return runs


def duration(text: str) -> float | None:
    """The seconds in [DAYS-][HOURS:]MINUTES:SECONDS."""
    if not (match := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return days * 86400 + hours * 3600 + minutes * 60 + seconds


def _ask(client: CommandRunner, since: float, until: float, *filters: str) -> list[Job]:
    states = f"--state={','.join(_ENDINGS)}"  # with these, the span selects by the time of the end
    rows = [SacctRow(*values) for values in _query(client, SacctRow._fields, since, until, states, *filters)]
    return [job for _, job in _jobs(rows) if job.ended and job.ended <= until]  # sacct widens a span of one second


def _query(
    client: CommandRunner, fields: Sequence[str], since: float, until: float, *filters: str
) -> Iterator[list[str]]:
    delimiter = secrets.token_hex(12)  # names and comments may hold any fixed one, and newlines
    reply = client.run(
        *("sacct", "--local", "--allusers", "--duplicates", "--noheader", "--noconvert", "--parsable"),
        f"--delimiter={delimiter}",
        f"--format={','.join(fields)}",
        f"--starttime=uts{max(int(since), 1_000_000)}",  # sacct takes no smaller Unix time
        f"--endtime=uts{int(until)}",
        *filters,
        check=False,
    )
    if b"accounting storage is disabled" in reply.stderr:
        raise NoAccountingError("Slurm keeps no accounts")
    if reply.returncode or (not reply.stdout and b"error:" in reply.stderr):  # it exits 0 after a refused query
        raise failure(reply)
    *values, rest = reply.stdout.decode(errors="replace").split(delimiter)
    width = len(fields)
    if rest.strip() or len(values) % width:
        raise failure(reply, "its rows lack the columns asked for")
    return ([values[at].lstrip("\n"), *values[at + 1 : at + width]] for at in range(0, len(values), width))


def _jobs(rows: list[SacctRow]) -> list[tuple[SacctRow, Job]]:
    runs: list[tuple[SacctRow, list[SacctRow]]] = []
    for row in rows:  # steps follow their run
        if "." not in row.jobidraw:
            runs.append((row, []))
        elif runs:
            runs[-1][1].append(row)
    jobs, unreadable = [], []
    for run, steps in runs:
        try:
            # If a run's end reaches slurmdbd before its start, it has no partition and is root's for a while.
            if run.partition and run.start.isdecimal() and run.nodelist not in ("", "None assigned"):
                jobs.append((run, _job(run, steps)))
        except ValueError as error:
            unreadable.append(printable(f"job {run.jobid}: {error}"))
    if unreadable:  # raising would keep the caller at this span for ever
        log.warning("cannot read %s from sacct: %s", counted(len(unreadable), "job"), unreadable[0])
    return jobs


def _job(run: SacctRow, steps: list[SacctRow]) -> Job:
    if not (ids := re.fullmatch(r"([0-9]+)(?:(_)[0-9]+|\+[0-9]+)?", run.jobid)):
        raise ValueError("that is not the id of one job")
    if not (state := _ENDINGS.get(run.state.partition(" ")[0])):  # as in "CANCELLED by 0"
        raise ValueError(f"{run.state!r} is not the state of an ended job")
    batch = next((step for step in steps if step.jobidraw.endswith(".batch")), None)
    # A run that Slurm ends is booked before its script has exited.
    code, signal = exit_code_and_signal(state, *_exit_status(batch if batch and run.exitcode == "0:0" else run))
    started, ended, cpus = float(int(run.start)), float(int(run.end)), _count(run.alloccpus) or None
    submitted, minutes = _count(run.submit), _count(run.timelimitraw)
    resized = submitted is not None and submitted > started  # its earlier steps are then in another record
    hosts = sorted(expand_hosts(run.nodelist), key=lambda host: not batch or host != batch.nodelist)
    owner = owner_name(run.user, _count(run.uid))
    return Job(
        jobid=run.jobid,
        raw_id=str(int(run.jobidraw)),
        array=ids[1] if ids[2] else None,
        user=intern(owner or run.uid),
        owner_unknown=owner is None,
        state=state,
        started=started,
        elapsed=float(int(run.elapsedraw)),
        nodes=tuple(Allocation(intern(host), cpus if len(hosts) == 1 else None) for host in hosts),
        name=run.jobname,
        comment=run.comment,
        account=intern(run.account),
        partition=intern(run.partition),
        qos=intern(run.qos),
        reservation=run.reservation,
        interactive=False if batch else None,
        submitted=None if resized else submitted,
        ended=ended,
        last_suspend=ended if duration(run.suspended) else None,
        time_limit=minutes * 60.0 if minutes else None,
        cpus=cpus,
        asked_cpus=fewer_cpus_asked(run.reqtres, cpus),
        memory_bytes=gres.memory_bytes(run.alloctres),
        memory_unscheduled=gres.lacks_memory(run.alloctres),
        cpu_seconds=None if resized else _cpu_seconds(run, steps),
        exit_code=code,
        exit_signal=signal,
        oom_killed=any(row.state == "OUT_OF_MEMORY" for row in (run, *steps)),
        unlisted_gpus=gres.names_gpus(run.alloctres),
    )


def _cpu_seconds(run: SacctRow, steps: list[SacctRow]) -> float | None:
    """A step has no usage while it winds up, if its node failed, or if the site gathers none. sacct adds 0 for it."""
    return duration(run.totalcpu) or None if all(step.tresusageintot for step in steps) else None


def _exit_status(row: SacctRow) -> tuple[int | None, int | None]:
    code, _, signal = row.exitcode.partition(":")
    return _count(code), _count(signal)


def _count(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
