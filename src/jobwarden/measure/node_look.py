"""The part of `jobwarden why` that runs on each node, as the owner, and the form in which it answers."""

import base64
import contextlib
import os
import re
import zlib
from collections import defaultdict
from itertools import pairwise

import msgspec

from jobwarden.measure.node_entry import ENTRY, MARK
from jobwarden.model.stuck import NodeLook
from jobwarden.probes import proc
from jobwarden.probes.cgroup import open_cgroup
from jobwarden.probes.look import look_at

WITHIN = 20  # seconds
_CHUNK = 600  # srun mixes the nodes' lines once they pass 1,024 bytes
_LARGEST = 2**28


def answer(node: str, cgroup_pattern: str, job_setting: str, rank_variable: str) -> str:
    """`job_setting` is NAME=VALUE in the environment of the job's processes, for a job with no cgroup."""
    own = re.findall(rf"^[0-9]+:[^:]*:(.*/(?:{cgroup_pattern}))(?:/|$)", proc.read_text("/proc/self/cgroup"), re.M)
    cgroup = own[0] if own else None
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit() and _in_job(name, cgroup, job_setting)]
    look = NodeLook(
        node=node,
        oom_kills=open_cgroup("/sys/fs/cgroup", cgroup).oom_kills() if cgroup else None,
        processes=look_at(pids, WITHIN, rank_variable),
    )
    return encode(look)


def _in_job(pid: str, cgroup: str | None, job_setting: str) -> bool:
    try:
        if proc.real_uid(f"/proc/{pid}") != os.getuid():
            return False
    except OSError:
        return False
    if cgroup:
        return bool(re.search(f":{re.escape(cgroup)}(/|$)", proc.read_text(f"/proc/{pid}/cgroup"), re.MULTILINE))
    return job_setting in proc.read_text(f"/proc/{pid}/environ").split("\0")


def encode(look: NodeLook) -> str:
    packed = base64.b64encode(zlib.compress(msgspec.json.encode(look))).decode()
    return "".join(f"{MARK} {look.node} {packed[at : at + _CHUNK]}\n" for at in range(0, len(packed), _CHUNK))


def decode(output: bytes) -> dict[str, NodeLook]:
    """By node. Other lines, such as a task prolog's, and answers that were cut short are left out."""
    chunks, looks = defaultdict[str, str](str), {}
    for node, chunk in re.findall(rf"^{MARK} (\S+) (.+)$", output.decode(errors="replace"), re.MULTILINE):
        chunks[node] += chunk
    for node, text in chunks.items():
        if text.startswith("! "):
            looks[node] = NodeLook(node=node, problem=text[2:])
            continue
        with contextlib.suppress(ValueError, zlib.error, msgspec.DecodeError):
            look = msgspec.json.decode(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST), type=NodeLook)
            others = [process for process in look.processes if not _is_why(process.command)]
            looks[node] = msgspec.structs.replace(look, processes=others)
    return looks


def _is_why(command: str) -> bool:
    words = [os.path.basename(word) for word in command.split()]
    return ("jobwarden", "why") in pairwise(words[:4]) or ENTRY in words or "--job-name=jobwarden-why" in words
