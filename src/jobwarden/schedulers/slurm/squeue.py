"""Reads a whole reply of `squeue --json`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from subprocess import CompletedProcess

import msgspec

from jobwarden.model.job import Job
from jobwarden.model.text import counted, printable
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import failure
from jobwarden.schedulers.slurm.jobs import awaited_partitions, started_job
from jobwarden.schedulers.slurm.records import SqueueReply, decode_record

log = logging.getLogger(__name__)


class NoSlurmdbdError(SchedulerError):
    CAUSE = "squeue --json cannot reach slurmdbd, and Slurm 23.02 lists no job without it"
    FIX = (
        "start slurmdbd and let this host reach it, with AccountingStorageType=accounting_storage/slurmdbd in "
        "slurm.conf; or upgrade to Slurm 23.11 or later"
    )

    def __init__(self) -> None:
        super().__init__(f"{self.CAUSE}. Fix: {self.FIX}")


@dataclass
class SqueueListing:
    jobs: list[Job] = field(default_factory=list)
    waiting: set[str] = field(default_factory=set)
    sluids: dict[str, str] = field(default_factory=dict)  # by job id
    unreadable: list[str] = field(default_factory=list)  # a cause for each job left out


def read_listing(
    reply: CompletedProcess[bytes], now: float, time_used: Callable[[int], int | None] = lambda _: None
) -> SqueueListing:
    records = _records(reply)
    listing = SqueueListing()
    for raw in records:
        try:
            record = decode_record(raw)
            job = started_job(record, now, time_used)
        except (ValueError, msgspec.DecodeError) as error:
            listing.unreadable.append(printable(str(error)))
            continue
        if job is None:
            listing.waiting.update(awaited_partitions(record))
            continue
        listing.jobs.append(job)
        if record.step_id and record.step_id.sluid:
            listing.sluids[job.jobid] = record.step_id.sluid
    if listing.unreadable:
        if not listing.jobs:
            raise failure(reply, listing.unreadable[0])
        log.warning("cannot read %s from squeue: %s", counted(len(listing.unreadable), "job"), listing.unreadable[0])
    return listing


def _records(reply: CompletedProcess[bytes]) -> list[msgspec.Raw]:
    try:
        content = msgspec.json.decode(reply.stdout, type=SqueueReply)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise failure(reply, "" if reply.returncode else error) from error
    if any(str(error.get("source")).startswith("slurmdb") for error in content.errors):
        raise NoSlurmdbdError  # each record then stops short of the job's owner, start and restart count
    if content.errors:
        raise failure(reply, ": ".join(str(content.errors[0].get(key, "")) for key in ("description", "error")))
    if reply.returncode:
        raise failure(reply)
    return content.jobs
