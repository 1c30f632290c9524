"""A real, throw-away Slurm cluster that a test drives from outside its namespaces."""

import ctypes
import os
import shlex
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.needs import need, need_code_that_others_can_run, need_program
from tests.support.slurm import settings
from tests.support.waiting import until

CLIENTS = ("squeue", "scontrol", "scancel", "sinfo", "sacct", "sacctmgr")


class SlurmLab:
    """The cluster `lab`: a head, node1 and node2 on cgroup v1, the partitions gpu and debug, and users from uid 41001.

    The three hosts share one private loopback (head 127.0.0.1, node1 127.0.0.11, node2 127.0.0.12), so fixed ports
    never clash with another lab's. They share /etc, a private copy, and see this machine's other files. Each has its
    own /run, and a node its own /sys/fs/cgroup, /dev/nvidia0-7 and /dev/dri/renderD128-135.

    `slurm_conf` is a list of lines, each added or replacing the default with its key. `gres` is a node's Gres=,
    and `threads` its ThreadsPerCore=.
    With `node_addr`, the nodes' names do not resolve, and slurm.conf has their NodeAddr.
    """

    nodes = ("node1", "node2")

    def __init__(
        self,
        *,
        accounting=False,
        cpus=8,
        threads=1,
        users=("ana", "ben"),
        slurm_conf=(),
        gres="gpu:h100:4",
        gres_conf=settings.GRES_CONF,
        cgroup_conf=settings.CGROUP_CONF,
        node_addr=False,
    ):
        need(os.geteuid() == 0, "root, to start Slurm")
        need_code_that_others_can_run()
        need(Path("/sys/fs/cgroup/cpuacct").is_dir(), "a host on cgroup v1")
        for program in ("slurmctld", "slurmd", "munged", "ip", *(("slurmdbd", "mariadbd") if accounting else ())):
            need_program(program)
        self._users = users
        self._files = {"gres.conf": gres_conf, "cgroup.conf": cgroup_conf}
        self._settings = {"accounting": accounting, "cpus": cpus, "threads": threads, "gres": gres, "extra": slurm_conf}
        self._node_addr = node_addr
        self._children = []

    def __enter__(self):
        self.dir = Path(tempfile.mkdtemp(prefix="lab.", dir="/tmp"))
        self.work = self.dir / "work"  # every user may write here; commands start here
        self.env = {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin", "LANG": "C.UTF-8", "HOME": str(self.work)}
        self._write_files()
        script = Path(__file__).with_name("cluster.sh")
        with tempfile.TemporaryFile("w+") as log:
            self._cluster = subprocess.Popen(
                ["bash", script, self.dir],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
            )
            try:
                until(lambda: (self.dir / "ready").exists() or self._cluster.poll() is not None, "Slurm", timeout=300)
                log.seek(0)
                assert self._cluster.poll() is None, f"Slurm did not start: {log.read()}"
                self._pids = self._find_hosts()
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *_):
        self._cluster.stdin.close()
        for child in self._children:  # the namespace cannot end before these are reaped
            child.kill()
            child.wait(120)
        self._cluster.wait(120)

    def popen(self, *argv, node="head", user=None, env=None, **options):
        """Starts a command, which ends with the lab. Signals reach it directly. `env` adds to the lab's."""
        command = [*self._entry(node, user), *map(str, argv)]
        with _inside(self._pids["head"], "pid"):
            child = subprocess.Popen(command, env=self.env | (env or {}), **options)
        self._children.append(child)
        return child

    def run(self, *argv, node="head", user=None, env=None, input="", check=True, timeout=120):
        """Runs a command to its end, and returns a CompletedProcess with text."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = self.popen(*argv, node=node, user=user, env=env, text=True, errors="replace", **pipes)
        stdout, stderr = child.communicate(input, timeout)
        assert not (check and child.returncode), f"{argv} exited with {child.returncode}: {stdout}{stderr}"
        return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)

    def sbatch(self, user, *args, env=None):
        """Submits a job and returns its id."""
        return self.run("sbatch", "--parsable", *args, user=user, env=env).stdout.strip()

    def state(self, jobid):
        """Such as RUNNING or CANCELLED, for an id as squeue shows it; None if there is no such job."""
        rows = self.run("squeue", "--all", "--array", "--noheader", "--states=all", "--format=%i %T").stdout
        return dict(row.split() for row in rows.splitlines()).get(jobid)

    def wait_for(self, jobid, state="RUNNING"):
        until(lambda: self.state(jobid) == state, f"job {jobid} to be {state}", timeout=120)

    def start_again(self, jobid):
        """Lets a requeued job start without the two minutes that Slurm would keep it waiting."""
        self.wait_for(jobid, "PENDING")
        time.sleep(2)  # within the second of the requeue its credential is still revoked, and Slurm kills the job
        self.run("scontrol", "update", f"JobId={jobid}", "StartTime=now")

    def clear(self):
        """Ends every job, so that the next test finds the nodes free."""
        for user in ("root", *self._users):
            self.run("scancel", "--user", user)
        until(lambda: not self.run("squeue", "--all", "--noheader").stdout, "the queue to empty", timeout=120)

    def network(self):
        """Within this block, and in threads and programs started in it, loopback is the lab's."""
        return _inside(self._pids["head"], "net")

    def get(self, url, timeout=30):
        """The text at a URL inside the lab."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.network(), opener.open(url, timeout=timeout) as reply:
            return reply.read().decode()

    def client_path(self, user=None):
        """A PATH on which squeue and its kin, run from outside, reach this lab as `user`."""
        folder = self.dir / f"clients-{user or 'root'}"
        folder.mkdir(exist_ok=True)
        for name in CLIENTS:
            nsenter, *options = self._entry("head", user)
            command = shlex.join([nsenter, "--pid", *options, need_program(name)])
            (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / name).chmod(0o755)
        return f"{folder}:{self.env['PATH']}"

    @contextmanager
    def controller_down(self):
        pid = (self.dir / "slurmctld.pid").read_text().strip()
        self.run("sh", "-c", f"kill {pid}; while kill -0 {pid}; do sleep 0.1; done")
        try:
            yield
        finally:
            self.run("slurmctld")
            until(lambda: self.run("squeue", check=False).returncode == 0, "slurmctld to come back")

    @contextmanager
    def node_stalled(self, node):
        """Its slurmd answers only once the block is over."""
        pid = (self.dir / f"{node}.pid").read_text().strip()
        self.run("sh", "-c", f"kill -STOP {pid}")
        try:
            yield
        finally:
            self.run("sh", "-c", f"kill -CONT {pid}")

    def _entry(self, node, user):
        enter = ["nsenter", f"--target={self._pids[node]}", "--mount", "--net", "--uts", "--cgroup"]
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        return [*enter, "env", f"--chdir={self.work}", *become]

    def _write_files(self):
        self.dir.chmod(0o755)
        self.work.mkdir()
        self.work.chmod(0o1777)
        (self.dir / "users").write_text(" ".join(self._users))
        (self.dir / "hosts").write_text(settings.hosts(self._node_addr))
        files = self._files | {"slurm.conf": settings.slurm_conf(self.dir, node_addr=self._node_addr, **self._settings)}
        if self._settings["accounting"]:
            files["slurmdbd.conf"] = settings.slurmdbd_conf(self.dir)
        (self.dir / "conf").mkdir()
        for name, text in files.items():
            (self.dir / "conf" / name).write_text(text + "\n")

    def _find_hosts(self):
        """For each host, the pid out here of a process in its namespaces."""
        wanted = {"1": "head"} | {(self.dir / f"{node}.pid").read_text().strip(): node for node in self.nodes}
        (unshare,) = psutil.Process(self._cluster.pid).children()
        (head,) = unshare.children()
        return {wanted[pid]: p.pid for p in (head, *head.children()) if (pid := _inner_pid(p.pid)) in wanted}


def _inner_pid(pid):
    try:
        return Path(f"/proc/{pid}/status").read_text().partition("NSpid:")[2].splitlines()[0].split()[-1]
    except OSError:
        return None


@contextmanager
def _inside(pid, kind):
    """Moves the calling thread alone into a namespace of `pid`, and back."""
    with open(f"/proc/thread-self/ns/{kind}") as home, open(f"/proc/{pid}/ns/{kind}") as away:
        _setns(away)
        try:
            yield
        finally:
            _setns(home)


def _setns(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"cannot enter {file.name}")
