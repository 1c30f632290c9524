"""A site on real Slurm: two nodes of eight GPUs."""

import re
from pathlib import Path

from tests.support.needs import need_program
from tests.support.site.base import Site
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

PROLOG = Path(__file__).parents[3] / "deploy/slurm/jobwarden-prolog"
GRES = "gpu:h100:8"
GRES_CONF = "Name=gpu Type=h100 File=/dev/nvidia[0-7]"
ADDRESSES = {"node1": "127.0.0.11:9821", "node2": "127.0.0.12:9821"}
FIRST_ID = 70101  # unlike any other number in a mail

_SCANCEL = """#!/bin/sh
hook() {{ [ ! -e "{folder}/$1" ] || {{ mv "{folder}/$1" "{folder}/spent" && . "{folder}/spent"; }}; }}
hook before
{scancel} "$@"
status=$?
hook after
exit $status
"""


class SlurmSite(Site):
    """Only `nodes` get an agent. While it is open, the calling thread's loopback is the lab's."""

    def __init__(self, *, nodes=("node1",), prolog=False, slurm_conf=(), **lab):
        hooks = [f"{key}={PROLOG}" for key in ("Prolog", "Epilog") if prolog]
        usual = {"cpus": 16, "users": ("ana", "ben", "cy"), "gres": GRES, "gres_conf": GRES_CONF}
        self.lab = SlurmLab(slurm_conf=[f"FirstJobId={FIRST_ID}", "MinJobAge=3600", *hooks, *slurm_conf], **usual | lab)
        self._nodes = nodes

    def _open(self):
        self.stack.enter_context(self.lab)
        self.stack.enter_context(self.lab.network())
        self._popen, self._run = self.lab.popen, self.lab.run
        self._bin = self.lab.dir / "bin"
        self._bin.mkdir()
        (self._bin / "scancel").write_text(_SCANCEL.format(folder=self._bin, scancel=need_program("scancel")))
        (self._bin / "scancel").chmod(0o755)
        self._install({node: ADDRESSES[node] for node in self._nodes}, {"PATH": f"{self._bin}:{self.lab.env['PATH']}"})

    def _port(self, usual):
        return usual  # the lab's loopback is its own, and no outgoing connection takes a port this low

    def around_scancel(self, when, script):
        """Runs shell code once, `before` or `after` the evaluator's next scancel. $PPID is the evaluator."""
        (self._bin / when).write_text(script)

    def before_scontrol(self, action, script):
        """Runs shell code before each `scontrol ACTION` of the evaluator."""
        wrapper = self._bin / "scontrol"
        wrapper.write_text(f'#!/bin/sh\n[ "$1" != {action} ] || {script}\nexec {need_program("scontrol")} "$@"\n')
        wrapper.chmod(0o755)

    def submit(self, user, *options, load=None, script="sleep 3600"):
        """Starts a job, by default with one GPU of node1, and puts its GPUs under `load` percent."""
        options = options or ("--nodelist=node1", "--gres=gpu:1")
        job = self.lab.sbatch(user, "--mem=100M", *options, f"--wrap={script}")
        return job if load is None else self.follow(job, user, load)

    def follow(self, job, user, load):
        """For an id that sbatch does not print, such as an array's task."""
        self.owners[job] = user
        self.load(job, load)
        return job

    def load(self, job, percent, **settings):
        for node, number in self.held(job):
            if node in self.gpus:
                self.gpus[node].set(number, utilization=percent, **settings)

    def held(self, job):
        """The node and number of each GPU, as scontrol tells them."""

        def allocation():
            shown = self.lab.run("scontrol", "--details", "show", "job", job).stdout
            shown = shown.partition("\n\n")[0]  # of a heterogeneous job, the component asked for
            return "JobState=RUNNING" in shown and re.findall(r"Nodes=node(\S+) .*\(IDX:([-,0-9]+)\)", shown)

        lines = until(allocation, f"job {job} to start", timeout=120)
        return [(f"node{n}", gpu) for nodes, gpus in lines for n in _numbers(nodes) for gpu in _numbers(gpus)]

    def was_cancelled(self, job):
        # A requeued job passes through COMPLETING too, so that state says nothing yet.
        until(lambda: self.lab.state(job) != "COMPLETING", f"job {job} to leave its nodes", timeout=120)
        return self.lab.state(job) not in ("RUNNING", "PENDING", "COMPLETED")


def _numbers(ranges):
    spans = re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges)
    return [number for first, last in spans for number in range(int(first), int(last or first) + 1)]
