"""A site on the pretend LSF cluster: two hosts of eight GPUs, read through Prometheus."""

import subprocess

from tests.support.lsf import LsfLab
from tests.support.prometheus import prometheus
from tests.support.site.base import Site
from tests.support.site.daemon import PATIENCE
from tests.support.waiting import free_port


class LsfSite(Site):
    """Every program runs as the caller, whoever owns the job."""

    def __init__(self, cgroups):
        self.lab = LsfLab(cgroups=cgroups)

    def _open(self):
        self.stack.enter_context(self.lab)
        self._install({host: f"127.0.0.1:{free_port()}" for host in self.lab.hosts}, {})
        self.evaluator.configure(scheduler={"kind": "lsf"})
        for host, agent in self.agents.items():
            agent.configure(scheduler={"kind": "lsf"}, node=host, cgroup_root=self.lab.cgroup_root(host))
        self.serve_metrics(prometheus)

    def _port(self, usual):
        return free_port()

    def _popen(self, *argv, env, node=None, **options):
        return subprocess.Popen(argv, env=self.lab.env | env, **options)

    def _run(self, *argv, user, env, check):
        done = subprocess.run(argv, env=self.lab.env | env, capture_output=True, text=True, timeout=PATIENCE)
        assert not (check and done.returncode), done.stderr
        return done

    def submit(self, user, gpus, *, load, **fields):
        """The script runs on the first host of `gpus`, and only the GPUs there get the load."""
        first = next(iter(gpus))
        for number in gpus[first]:
            self.gpus[first].set(number, utilization=load)
        job = self.lab.submit(user, gpus=gpus, run={first: ["sleep", "3600"]}, **fields)
        self.owners[job] = user
        return job

    def was_cancelled(self, job):
        return self.lab.state(job) == "EXIT"
