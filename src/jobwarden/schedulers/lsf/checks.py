"""What `doctor` asks of lsf.conf and of the caller's rights."""

import re
from collections.abc import Callable
from typing import Literal

from jobwarden.model.check import Check
from jobwarden.model.job import Queue
from jobwarden.model.text import counted
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import CommandRunner
from jobwarden.schedulers.lsf.eauth import eauth_checks
from jobwarden.schedulers.lsf.settings import read_cluster_name, read_lsf_conf
from jobwarden.system.users import own_name

_PROFILE = "give this process the PATH and LSF_ENVDIR that profile.lsf sets"

# Setting, the word that it needs, how bad its lack is, and what that costs.
_NEEDS: tuple[tuple[str, str, Literal["warn", "fail"], str], ...] = (
    ("LSF_PROCESS_TRACKING", "Y", "fail", "jobs have no cgroup"),
    ("LSF_LINUX_CGROUP_ACCT", "Y", "fail", "CPU time and memory are not counted"),
    ("LSB_RESOURCE_ENFORCE", "gpu", "warn", "a job can use others' GPUs"),
)


def lsf_checks(client: CommandRunner, queue: Callable[[], Queue], *, cancelling: bool) -> list[Check]:
    return [*_cluster(client, queue, cancelling), *eauth_checks(client, cancelling=cancelling)]


def _cluster(client: CommandRunner, queue: Callable[[], Queue], cancelling: bool) -> list[Check]:
    try:
        jobs = counted(sum(job.live for job in queue().jobs), "live job")
        reading = Check("LSF", "ok", f"{read_cluster_name(client)} lists {jobs}")
    except SchedulerError as error:
        return [Check("LSF", "fail", str(error), f"start LSF, and {_PROFILE}")]
    try:
        conf = read_lsf_conf(client)
    except SchedulerError as error:
        return [reading, Check("lsf.conf", "fail", str(error), _PROFILE)]
    user = own_name()
    admins = (_answer(client, r"LSF administrators: *(.*)", "lsclusters", "-l") or "").split()
    rights = [_seeing(client, user, admins), *([_cancelling(user, admins, conf)] if cancelling else [])]
    return [reading, *_settings(conf), *rights]


def _settings(conf: dict[str, str]) -> list[Check]:
    return [
        Check(name, "ok", conf[name])
        if word.lower() in conf.get(name, "").lower().split()
        else Check(name, status, f"it lacks {word}, so {cost}", f"put {word} in {name} in lsf.conf")
        for name, word, status, cost in _NEEDS
    ]


def _seeing(client: CommandRunner, user: str, admins: list[str]) -> Check:
    name, fix = "right to see jobs", "run as the primary LSF administrator, or set SECURE_JOB_INFO_LEVEL=0"
    level = _answer(client, r"SECURE_JOB_INFO_LEVEL *= *([0-9]+)", "bparams", "-a")
    if level == "0" or admins[:1] == [user]:
        return Check(name, "ok", f"{user} sees everyone's jobs")
    if level is None:
        return Check(name, "warn", "bparams -a does not show SECURE_JOB_INFO_LEVEL", "look for it in lsb.params")
    return Check(name, "fail", f"SECURE_JOB_INFO_LEVEL={level} hides other users' jobs from {user}", fix)


def _cancelling(user: str, admins: list[str], conf: dict[str, str]) -> Check:
    name, fix = "right to cancel jobs", "run the evaluator as an LSF administrator other than root"
    if conf.get("LSF_ROOT_USER", "").upper() == "Y" if user == "root" else user in admins:
        return Check(name, "ok", f"{user} may cancel everyone's jobs")
    if not admins and user != "root":
        return Check(name, "warn", "lsclusters -l does not name the administrators", fix)
    return Check(name, "fail", f"{user} may not cancel other users' jobs", fix)


def _answer(client: CommandRunner, pattern: str, *argv: str) -> str | None:
    try:
        match = re.search(pattern, client.text(*argv))
    except SchedulerError:
        return None
    return match[1] if match else None
