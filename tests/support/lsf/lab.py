"""A pretend LSF cluster: stand-in commands, over real processes in real cgroups if asked."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.lsf import commands
from tests.support.lsf.cgroups import HostCgroups
from tests.support.waiting import until

LSF_CONF = 'LSF_PROCESS_TRACKING=Y\nLSF_LINUX_CGROUP_ACCT=Y\nLSB_RESOURCE_ENFORCE="memory gpu"\nLSF_ROOT_USER=Y\n'
DOMAIN = ".example.org"
_JOIN_AND_RUN = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'


class LsfLab:
    """The cluster `alpha`. Give `env` to whatever should find it.

    With `cgroups=1` or `2` (that version; needs root) jobs can run commands, as the caller whoever owns them, and a
    host's agent takes `cgroup_root: lab.cgroup_root(host)` and `node: host`.
    """

    cluster = "alpha"

    def __init__(self, *, hosts=("gpu01", "gpu02"), cgroups=None):
        if cgroups:
            HostCgroups.need(int(cgroups))
        self.hosts, self._version = hosts, cgroups
        self._waiters, self._last_id = [], 7300

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="lsf."))
        self.env = {"PATH": f"{self.dir}/bin:{os.environ['PATH']}", "LSF_ENVDIR": str(self.dir)}
        state = {"cluster": self.cluster, "hosts": dict.fromkeys(self.hosts, "ok"), "admins": ["lsfadmin"]}
        state |= {"job_info_level": 0, "down": False, "jobs": [], "calls": []}
        (self.dir / "state.json").write_text(json.dumps(state))
        (self.dir / "lsf.conf").write_text(LSF_CONF)
        (self.dir / "bin").mkdir()
        for name in commands.COMMANDS:
            command = shlex.join([sys.executable, "-IS", commands.__file__, str(self.dir), name])
            (self.dir / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.dir / "bin" / name).chmod(0o755)
        self._cgroups = HostCgroups(self.dir, self.hosts, int(self._version)) if self._version else None
        return self

    def __exit__(self, *_):
        if self._cgroups:
            self._cgroups.remove_all()
        for waiter in self._waiters:
            waiter.join(60)
        shutil.rmtree(self.dir)

    def submit(self, user, *, slots=None, gpus=None, run=None, jobid=None, pending=False, age=0, env=None, **fields):
        """Starts a job and returns its id. Pass `jobid="7302[4]"` for an array's element.

        `slots` and `gpus` map hosts to a count and to GPU numbers. `run` maps hosts to commands; another host gets no
        cgroup, and the job ends with the first command. `age` backdates the start by so many seconds. `fields`
        replace what bjobs prints, such as QUEUE="gq" or J_EXCLUSIVE="N".
        """
        self._last_id += 1
        jobid = jobid or str(self._last_id)
        number, _, index = jobid.rstrip("]").partition("[")
        self._last_id = max(self._last_id, int(number))
        gpus = gpus or {}
        slots = slots or dict.fromkeys(gpus or run or self.hosts[:1], 1)
        shown = {"JOBID": number, "JOBINDEX": index or "0", "USER": user, "QUEUE": "gpu", "PROJ_NAME": "default"}
        shown |= {"JOB_NAME": "train", "RUNTIMELIMIT": "360.0", "INTERACTIVE": "N"}
        shown |= {"GPU_NUM": str(sum(map(len, gpus.values())) or ""), "J_EXCLUSIVE": "Y" if gpus else ""}
        shown |= {"STAT": "PEND"} if pending else _placement(slots, gpus)
        now = time.time() - age
        job = {"id": jobid, "fields": shown | fields, "hosts": [] if pending else list(slots), "cgroups": []}
        job |= {"submitted": now, "started": None if pending else now, "ended": None}
        with self.edit() as state:
            state["jobs"].append(job)
            children = [self._start(job, host, argv, env) for host, argv in (run or {}).items()]
        if children:
            self._waiters.append(threading.Thread(target=self._wait, args=(job, children)))
            self._waiters[-1].start()
        return jobid

    def update(self, jobid, **fields):
        with self.edit() as state:
            _latest(state, jobid)["fields"] |= fields

    def finish(self, jobid, stat="DONE", reason=""):
        with self.edit() as state:
            commands.finish(_latest(state, jobid), stat, reason)
            commands.kill_all(_latest(state, jobid)["cgroups"])

    def state(self, jobid):
        """Such as RUN or EXIT."""
        with self.edit() as state:
            return _latest(state, jobid)["fields"]["STAT"]

    def pids(self, jobid, host=None):
        with self.edit() as state:
            cgroups = _latest(state, jobid)["cgroups"]
        return commands.processes(path for path in cgroups if host is None or f"/{host}/lsf/" in path)

    def calls(self, name):
        """The arguments of each call so far of one command."""
        with self.edit() as state:
            return [arguments for command, *arguments in state["calls"] if command == name]

    def cgroup_root(self, host):
        return str(self._cgroups.root(host))

    def leave_empty_cgroup(self, host, jobid):
        """As a finished job can."""
        self._cgroups.create(host, f"{self.cluster}/job.{jobid}.30675.1700000000")

    @contextmanager
    def down(self):
        with self.edit() as state:
            state["down"] = True
        try:
            yield
        finally:
            with self.edit() as state:
                state["down"] = False

    def edit(self):
        """A block in which to change the cluster's record: its `hosts`, `admins`, `job_info_level` and `jobs`."""
        return commands.cluster_state(self.dir)

    def _start(self, job, host, argv, env):
        assert self._cgroups, "running commands needs LsfLab(cgroups=1) or 2"
        leaves = self._cgroups.create(host, f"{self.cluster}/job.{job['id']}.40112.{job['started']:.0f}")
        job["cgroups"] += leaves
        child = subprocess.Popen(
            ["sh", "-c", _JOIN_AND_RUN, "sh", *leaves, "--", *map(str, argv)],
            env=os.environ | {"LSB_JOBID": job["fields"]["JOBID"], "LSB_BATCH_JID": job["id"]} | (env or {}),
            stdin=subprocess.DEVNULL,
            cwd=self.dir,
        )
        until(lambda: child.pid in commands.processes(leaves[-1:]) or child.poll() is not None, "the job to start")
        return child

    def _wait(self, job, children):
        status = children[0].wait()
        with self.edit() as state:
            for current in state["jobs"]:
                if (current["id"], current["started"]) == (job["id"], job["started"]):  # unless it was requeued
                    commands.finish(current, "EXIT" if status else "DONE", status=status)
        self._cgroups.remove(job["cgroups"])
        for child in children:
            child.wait()


def _latest(state, jobid):
    return [job for job in state["jobs"] if job["id"] == jobid][-1]


def _placement(slots, gpus):
    """Host names come both short and qualified, and GPU numbers repeat for each task."""
    return {
        "STAT": "RUN",
        "FIRST_HOST": next(iter(slots)),
        "EXEC_HOST": ":".join(f"{count}*{host}" for host, count in slots.items()),
        "ALLOC_SLOT": ":".join(host + DOMAIN for host, count in slots.items() for _ in range(count)),
        "NALLOC_SLOT": str(sum(slots.values())),
        "GPU_ALLOC": ";".join(
            f"{host}{DOMAIN}:{','.join([*map(str, ids)] * slots[host])}" for host, ids in gpus.items()
        ),
    }
