"""The cluster's settings."""

import re
from pathlib import Path

from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import CommandRunner


def read_cluster_name(client: CommandRunner) -> str:
    if not (match := re.search(r"^My cluster name is (\S+)", client.text("lsid"), re.MULTILINE)):
        raise SchedulerError("lsid names no cluster")
    return match[1]


def read_lsf_conf(client: CommandRunner) -> dict[str, str]:
    path = Path(client.env.get("LSF_ENVDIR", "/etc"), "lsf.conf")
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        raise SchedulerError(f"cannot read {path}: {error.strerror}") from error
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*=([^#\n]*)", text, re.MULTILINE)
    return {name: value.strip().strip("\"'") for name, value in lines}
