"""What `doctor` asks of slurm.conf and of the caller's rights."""

from collections.abc import Callable
from typing import Literal

from jobwarden.model.check import Check
from jobwarden.model.job import Queue
from jobwarden.model.text import counted
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import CommandRunner
from jobwarden.schedulers.slurm.settings import read_settings, read_version
from jobwarden.schedulers.slurm.squeue import NoSlurmdbdError
from jobwarden.system.users import own_name

# Setting, the word that it needs, how bad its lack is, what that costs, and the line to write.
_NEEDS: tuple[tuple[str, str, Literal["warn", "fail"], str, str], ...] = (
    ("ProctrackType", "cgroup", "fail", "jobs have no cgroup", "ProctrackType=proctrack/cgroup in slurm.conf"),
    ("TaskPlugin", "cgroup", "warn", "jobs have no limits to read", "TaskPlugin=task/cgroup in slurm.conf"),
    (
        "JobAcctGatherType",
        "cgroup",
        "warn",
        "on cgroup v1, CPU time is not counted",
        "JobAcctGatherType=jobacct_gather/cgroup in slurm.conf",
    ),
    ("PrologFlags", "contain", "warn", "an unused node has no job cgroup", "PrologFlags=Contain in slurm.conf"),
    ("ConstrainDevices", "yes", "warn", "a job can use others' GPUs", "ConstrainDevices=yes in cgroup.conf"),
)


def slurm_checks(client: CommandRunner, queue: Callable[[], Queue], *, cancelling: bool) -> list[Check]:
    try:
        settings = read_settings(client)
    except SchedulerError as error:
        return [Check("Slurm", "fail", str(error), "start slurmctld and munged, and put Slurm's commands on PATH")]
    return [_reading(client, settings, queue), *_settings(settings), *_rights(client, settings, cancelling)]


def _reading(client: CommandRunner, settings: dict[str, str], queue: Callable[[], Queue]) -> Check:
    try:
        jobs = counted(sum(job.live for job in queue().jobs), "live job")
        _require_slurmdbd(client, settings)
    except NoSlurmdbdError as error:
        return Check("Slurm", "fail", error.CAUSE, error.FIX)
    except SchedulerError as error:
        return Check("Slurm", "fail", str(error), "use Slurm 22.05 or later, built with JSON support (squeue --json)")
    return Check("Slurm", "ok", f"{settings.get('SLURM_VERSION')} on {settings['ClusterName']} lists {jobs}")


def _require_slurmdbd(client: CommandRunner, settings: dict[str, str]) -> None:
    """squeue shows the lack only once there is a job."""
    if read_version(client) == (23, 2) and (
        "slurmdbd" not in settings.get("AccountingStorageType", "")
        or client.run("sacctmgr", "--noheader", "show", "qos", "format=Name", check=False).returncode
    ):
        raise NoSlurmdbdError


def _settings(settings: dict[str, str]) -> list[Check]:
    return [
        Check(name, "ok", settings[name])
        if word in settings[name].lower()
        else Check(name, status, f"it is {settings[name]}, so {cost}", f"set {line}")
        for name, word, status, cost, line in _NEEDS
        if name in settings
    ]


def _rights(client: CommandRunner, settings: dict[str, str], cancelling: bool) -> list[Check]:
    user = own_name()
    slurm_user = user in ("root", settings.get("SlurmUser", "").partition("(")[0])
    operator = slurm_user or _is_operator(client, user)
    fix = f"run as SlurmUser, or make {user} an operator: sacctmgr add user {user} account=ACCOUNT adminlevel=operator"
    checks = [
        Check("right to see jobs", "ok", f"{user} sees everyone's jobs")
        if operator or "jobs" not in settings.get("PrivateData", "")
        else Check("right to see jobs", "fail", f"PrivateData hides other users' jobs from {user}", fix)
    ]
    if cancelling and operator:
        mail_only = "" if slurm_user else "; only SlurmUser may write into them, so owners hear by mail alone"
        checks.append(Check("right to cancel jobs", "ok", f"{user} may cancel everyone's jobs{mail_only}"))
    elif cancelling:
        checks.append(Check("right to cancel jobs", "fail", f"{user} may not cancel other users' jobs", fix))
    return checks


def _is_operator(client: CommandRunner, user: str) -> bool:
    try:
        level = client.text("sacctmgr", "--noheader", "--parsable2", "show", "user", user, "format=AdminLevel")
    except SchedulerError:  # without accounting there are no operators
        return False
    return level.strip() in ("Operator", "Administrator")
