"""Whether systemd lets the services run LSF's eauth, with which LSF's commands prove who calls them."""

import os
import re
import shutil
import stat
from pathlib import Path

from jobwarden.model.check import Check
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.commands import CommandRunner

_EVALUATOR, _AGENT = "jobwarden-evaluator.service", "jobwarden-agent.service"


def eauth_checks(client: CommandRunner, *, cancelling: bool) -> list[Check]:
    """Empty unless eauth is setuid."""
    places = filter(None, (client.env.get("LSF_SERVERDIR"), client.env.get("PATH")))
    eauth = shutil.which("eauth", path=os.pathsep.join(places))
    if not eauth or not Path(eauth).stat().st_mode & stat.S_ISUID:
        return []
    blocked = [unit for unit in (_EVALUATOR, _AGENT) if _is_blocked(client, unit)]
    if not blocked and not _has_no_new_privileges("self"):
        return [Check("eauth", "ok", f"{eauth} is setuid, and no service on this host has NoNewPrivileges")]
    who, folder = " and ".join(blocked) or "this process", f"/etc/systemd/system/{blocked[0] if blocked else 'UNIT'}.d/"
    return [
        Check(
            "eauth",
            "fail" if cancelling and blocked != [_AGENT] else "warn",  # many sites do not authenticate queries
            f"{eauth} is setuid, which NoNewPrivileges undoes for {who}, so LSF may refuse bkill and bjobs",
            f"copy /opt/jobwarden/share/systemd/lsf.conf to {folder}, run systemctl daemon-reload, and restart it",
        )
    ]


def _is_blocked(client: CommandRunner, unit: str) -> bool:
    """Many other settings imply NoNewPrivileges, and that shows only in the running process."""
    try:
        shown = client.text("systemctl", "show", "--property=MainPID,NoNewPrivileges", unit)
    except SchedulerError:  # a host without systemd
        return False
    pid = re.search(r"^MainPID=([1-9][0-9]*)$", shown, re.MULTILINE)
    return "NoNewPrivileges=yes" in shown or bool(pid and _has_no_new_privileges(pid[1]))


def _has_no_new_privileges(pid: str) -> bool:
    try:
        return b"\nNoNewPrivs:\t1" in Path("/proc", pid, "status").read_bytes()
    except OSError:  # it has ended, or /proc hides it
        return False
