"""A site in the guest: the role's variables, the GPUs, the mail server and the jobs."""

import json
import re
import shutil
import subprocess
import sys

from tests.support.nvml import FakeGpus
from tests.support.smtp import Mailbox
from tests.vm.guest import ROOT

MINORS = [2, 3, 0, 1]  # no card has the same number in NVML and in Slurm
RULE = {"name": "idle-gpu", "metric": "gpu_utilization", "below": "10%", "over": "40s", "cancel_after": "20s"}


class Site:
    def __init__(self, guest):
        self.guest = guest
        self.mail = Mailbox(guest.directory / "mail", 25)
        self.gpus = FakeGpus(guest.directory / "nvml", minors=MINORS, utilization=90)

    def prepare(self):
        self.guest.add_packages("ansible-core", "aiosmtpd")
        # Through the loader's cache, as a real driver is found, so that the units run as they are shipped.
        self.guest.run("""
            cp -r /mnt/nvml /opt/nvml; echo /opt/nvml >/etc/ld.so.conf.d/nvml.conf; ldconfig
            systemd-run --unit mail --working-directory /opt/tools python3 -m tests.support.smtp /mnt/mail 25
        """)

    def build_bundle(self):
        command = [sys.executable, ROOT / "deploy/bundle/build.py", "--arch=x86_64", "--out", self.guest.directory]
        path = subprocess.run(command, check=True, timeout=900, stdout=subprocess.PIPE, text=True).stdout.strip()
        shutil.move(path, self.guest.directory / "bundle.tar.gz")
        self.guest.run("mkdir -p /opt/bundle; tar -xzf /mnt/bundle.tar.gz -C /opt/bundle --strip-components=1")

    def apply(self, user="jobwarden", **config):
        """Runs the bundle's own copy of the playbook."""
        variables = {
            "ansible_connection": "local",
            "ansible_become": False,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
            "jobwarden_bundle": "/mnt/bundle.tar.gz",
            "jobwarden_server": "http://node1:9822",
            "jobwarden_user": user,
            "jobwarden_environment": {"SLURM_CONF": "/etc/slurm/slurm.conf"},
            "jobwarden_agent_config": {"token_file": "/etc/jobwarden/agent.token"},
            "jobwarden_agent_secrets": {"agent.token": "open-sesame"},
            "jobwarden_evaluator_secrets": {"scrape.token": "open-sesame"},
            "jobwarden_evaluator_config": {
                "interval": "5s",
                "listen": ":9822",
                "visibility": "owner",
                "telemetry": {"agents": {"token_file": "/etc/jobwarden/scrape.token", "timeout": "30s"}},
                "email": self.mail.config(timeout="1m"),
                "rules": [RULE],
                **config,
            },
        }
        groups = {name: {"hosts": {"node1": variables}} for name in ("jobwarden_nodes", "jobwarden_central")}
        (self.guest.directory / "inventory.json").write_text(json.dumps(groups))
        return self.guest.attempt("""
            cd /opt/bundle/share/deploy/ansible
            PYTHONPATH=/opt/tools python3 -m ansible playbook -i /mnt/inventory.json site.yaml
        """)

    def submit(self, user, *options):
        return self.guest.run(f"as {user} sbatch --parsable --gres=gpu:1 {' '.join(options)} --wrap 'sleep 1d'")

    def states(self):
        return dict(map(str.split, self.guest.run("squeue -h -r -t all -o '%i %T'").splitlines()))

    def card_of(self, job):
        """From Slurm's index, which gres.conf makes the device's minor."""
        listed = self.guest.run("scontrol -d -o show job").splitlines()
        array, _, task = job.partition("_")
        mark = f" ArrayJobId={array} ArrayTaskId={task} " if task else f"JobId={job} JobName="
        (line,) = (line for line in listed if (mark in line if task else line.startswith(mark)))
        return self.gpus[MINORS.index(int(re.search(r"IDX:(\d)", line)[1]))].uuid

    def leave_idle(self, *jobs):
        """Every other GPU works."""
        idle = [self.card_of(job) for job in jobs]
        for card in self.gpus.uuids:
            self.gpus.set(card, utilization=0 if card in idle else 90)
        self.guest.run("cp /mnt/nvml/state /opt/nvml/new; mv /opt/nvml/new /opt/nvml/state")
