"""LSF documents only an interactive way into a running job, `battach`. So a command runs on this host alone."""

import re
import shlex
import socket
from collections.abc import Mapping, Sequence

from jobwarden.model.hosts import short_host
from jobwarden.model.job import Job
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.inside import Inside, Launch, Share
from jobwarden.system.commands import run_command


def _launch(job: Job, argv: Sequence[str], timeout: float) -> Launch:
    here, jobid = short_host(socket.gethostname()), shlex.quote(job.jobid)
    again = f"and then `jobwarden why {jobid}` in the shell that it opens"
    if here not in (held.node for held in job.nodes):
        raise SchedulerError(f"LSF lets only a shell into a running job: run `battach {jobid}`, {again}")
    reply = run_command(argv, timeout=timeout, check=False)
    elsewhere = f"LSF lets only a shell into a running job. For each host run `battach -m HOST {jobid}`, {again}"
    skipped = {held.node: elsewhere for held in job.nodes if held.node != here}
    return Launch(reply.stdout, reply.stderr.decode(errors="replace").strip(), skipped)


def _share(environment: Mapping[str, str]) -> Share | None:
    """No variable gives the memory, and only the vendor's own, such as `CUDA_VISIBLE_DEVICES`, names the GPUs."""
    hosts = re.findall(r"(\S+) ([0-9]{1,9})\b", environment.get("LSB_MCPU_HOSTS", ""))
    slots = sum(int(count) for host, count in hosts if short_host(host) == short_host(socket.gethostname()))
    if not slots or not (jobid := environment.get("LSB_BATCH_JID")):
        return None
    return Share(scheduler="lsf", jobid=jobid, cpus=slots, whole_job=len(hosts) == 1)


INSIDE = Inside(
    launch=_launch,
    share=_share,
    cgroup=lambda job: rf"job\.{re.escape(job.raw_id)}(?:\[0\])?\.[0-9]+\.[0-9]+",
    launchers=("blaunch", "bsub", "jsrun", "lsrun"),
)
