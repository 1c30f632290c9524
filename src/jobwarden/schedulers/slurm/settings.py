"""The cluster's settings and version."""

import re

from jobwarden.model.text import printable
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import CommandRunner


def read_settings(client: CommandRunner) -> dict[str, str]:
    """slurm.conf and cgroup.conf, as the controller runs them."""
    settings = dict(re.findall(r"^(\S+) *= (.*)$", client.text("scontrol", "show", "config"), re.MULTILINE))
    if not settings.get("ClusterName"):
        raise SchedulerError("scontrol show config names no cluster")
    return settings


def read_version(client: CommandRunner) -> tuple[int, int]:
    said = client.text("scontrol", "--version")
    if not (match := re.match(r"slurm\S* ([0-9]{2})\.([0-9]{1,2})", said)):
        raise SchedulerError(f"scontrol --version names no version: {printable(said)}")
    return int(match[1]), int(match[2])
