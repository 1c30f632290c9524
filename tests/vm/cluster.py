"""A site in the guest: the role's variables, the GPUs, the mail server and the jobs."""

import email.policy
import json
import re
import shutil
import subprocess
import sys

from tests.support.nvml import FakeGpus
from tests.vm.guest import ROOT

MINORS = [2, 3, 0, 1]  # no card has the same number in NVML and in Slurm
RULE = {"name": "idle-gpu", "metric": "gpu_utilization", "below": "10%", "over": "40s", "cancel_after": "20s"}

# Ansible's modules then load their library compiled, from /opt/tools, which saves minutes under emulation.
# What they start must not see that directory, or it could supply a package that the bundle lacks.
_QUICK_MODULES = """
import os, sys, ansible
if sys.argv == [""]:
    del os.environ["PYTHONPATH"]
"""


class Site:
    def __init__(self, guest):
        self.guest = guest
        self.gpus = FakeGpus(guest.directory / "nvml", minors=MINORS, utilization=0)

    def prepare(self):
        self.guest.add_packages("ansible-core", "aiosmtpd")
        (self.guest.directory / "sitecustomize.py").write_text(_QUICK_MODULES)
        (self.guest.directory / "ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.3\n")
        # Through the loader's cache, as a real driver is found, so that the units run as they are shipped.
        self.guest.run("""
            cp -r /mnt/nvml /opt/nvml; echo /opt/nvml >/etc/ld.so.conf.d/nvml.conf; ldconfig
            cp /mnt/sitecustomize.py /opt/tools
            systemd-run --unit mail --working-directory /opt/tools \\
                python3 -m aiosmtpd -n -l 127.0.0.1:25 -c aiosmtpd.handlers.Mailbox /mnt/maildir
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
                "email": {"host": "127.0.0.1", "timeout": "1m", "sender": "hpc@example.org", "domain": "example.org"},
                "rules": [RULE],
                **config,
            },
        }
        groups = {name: {"hosts": {"node1": variables}} for name in ("jobwarden_nodes", "jobwarden_central")}
        (self.guest.directory / "inventory.json").write_text(json.dumps(groups))
        return self.guest.attempt("""
            cd /opt/bundle/share/deploy/ansible
            export PYTHONPATH=/opt/tools ANSIBLE_CONFIG=/mnt/ansible.cfg
            python3 -m ansible playbook -i /mnt/inventory.json site.yaml
        """)

    def subjects(self, user):
        """Of the mails that the user has got, oldest first."""
        paths = sorted(self.guest.directory.glob("maildir/new/*"), key=lambda path: path.stat().st_mtime)
        mails = (email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in paths)
        return [str(mail["Subject"]) for mail in mails if mail["X-RcptTo"] == f"{user}@example.org"]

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
        """Every other job's GPU works."""
        busy = [self.card_of(job) for job, state in self.states().items() if state == "RUNNING" and job not in jobs]
        for card in self.gpus.uuids:
            self.gpus.set(card, utilization=90 if card in busy else 0)
        self.guest.run("cp /mnt/nvml/state /opt/nvml/new; mv /opt/nvml/new /opt/nvml/state")
