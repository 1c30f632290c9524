"""Reads replies of `bjobs -o ... -json`.

What owners write comes from a query of its own, so that a name that bjobs fails to escape
can neither forge another job's state and GPUs nor make the whole reply unreadable.
"""

import json
import re
from subprocess import CompletedProcess

import msgspec
from msgspec import Struct

from jobwarden.schedulers.commands import failure

_NO_JOBS = re.compile(rb"^(?:No (?:[a-z]+ )*job found|Job <[^>]+> is not found)", re.MULTILINE)


class Row(Struct, rename="upper", gc=False):
    jobid: str = ""
    jobindex: str = ""
    submit_time: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.jobid, self.jobindex, self.submit_time  # ids are reused


class Facts(Row, gc=False):
    user: str = ""
    queue: str = ""
    stat: str = ""
    exit_code: str = ""
    exit_reason: str = ""
    interactive: str = ""
    first_host: str = ""
    exec_host: str = ""
    alloc_slot: str = ""
    start_time: str = ""
    finish_time: str = ""
    run_time: str = ""
    runtimelimit: str = ""
    memlimit: str = ""
    cpu_used: str = ""
    gpu_num: str = ""
    j_exclusive: str = ""
    gpu_alloc: str = ""


class Words(Row, gc=False):
    pend_reason: str = ""
    service_class: str = ""
    proj_name: str = ""
    job_name: str = ""
    job_description: str = ""


class _BjobsReply(Struct, rename="upper"):
    jobs: int
    records: list[msgspec.Raw]


class _Error(Struct, rename="upper"):
    error: str


def columns(row: type[Row]) -> str:
    return " ".join(row.__struct_fields__)


def read_facts(reply: CompletedProcess[bytes]) -> list[Facts | None]:
    """A row for each job, which is None if it cannot be read."""
    # Lines such as "LSF is down. Please wait..." can come first.
    start = reply.stdout.find(b"{")
    says_no_jobs = bool(_NO_JOBS.search(reply.stderr) or (start < 0 and _NO_JOBS.search(reply.stdout)))
    if start < 0:
        if says_no_jobs:
            return []
        raise failure(reply)
    try:
        content = msgspec.json.decode(memoryview(reply.stdout)[start:], type=_BjobsReply)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise failure(reply, error) from error
    if content.jobs != len(content.records):
        raise failure(reply, f"it counts {content.jobs} jobs and lists {len(content.records)}")
    rows = [_facts(raw) for raw in content.records if not _is_not_found(raw)]
    if reply.returncode and (rows or not (says_no_jobs or content.records)):
        raise failure(reply)
    return rows


def read_words(reply: CompletedProcess[bytes]) -> dict[tuple[str, str, str], Words | None]:
    """Each record is read apart from the others. One that comes twice may be forged, and is None."""
    text = reply.stdout.decode(errors="replace")
    if reply.returncode or '"RECORDS"' not in text:
        raise failure(reply)
    decoder = json.JSONDecoder(strict=False)
    found: dict[tuple[str, str, str], Words | None] = {}
    for record in re.split(r'(?=\{\s*"JOBID"\s*:)', text)[1:]:
        try:
            fields, end = decoder.raw_decode(record)
            words = msgspec.json.decode(json.dumps(fields), type=Words)  # refuses lone surrogates too
        except (ValueError, msgspec.DecodeError, RecursionError):
            continue
        if "ERROR" not in fields and not record[end:].strip(",]} \t\r\n"):  # else a name closed it early
            found[words.key] = None if words.key in found else words
    return found


def _facts(raw: msgspec.Raw) -> Facts | None:
    try:
        facts = msgspec.json.decode(raw, type=Facts)
    except (ValueError, msgspec.DecodeError):
        return None
    return facts if facts.stat else None


def _is_not_found(raw: msgspec.Raw) -> bool:
    try:
        return bool(_NO_JOBS.match(msgspec.json.decode(raw, type=_Error).error.encode()))
    except (ValueError, msgspec.DecodeError):
        return False
