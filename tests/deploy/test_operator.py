"""The role's tasks for a site with slurmdbd, which the guest of `make test-vm` lacks."""

import json
import re

import pytest

from deploy.bundle.build import ROOT
from tests.support.needs import need
from tests.support.slurm import SlurmLab
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

PLAYBOOK = ROOT / "build/ansible/bin/ansible-playbook"


@pytest.fixture(scope="module")
def lab():
    need(PLAYBOOK.exists(), "Ansible, from `make lint-ansible`")
    with SlurmLab(accounting=True, users=("ana", "newcomer", "known")) as lab:
        lab.run("sacctmgr", "-i", "add", "account", "services")
        lab.run("sacctmgr", "-i", "delete", "user", "newcomer", check=False)
        lab.run("sacctmgr", "-i", "add", "user", "known", "account=services")
        yield lab


def changes(lab, user):
    task = {"include_role": {"name": "jobwarden", "tasks_from": "operator.yaml"}}
    variables = {"jobwarden_user": user, "jobwarden_operator_account": "services"}
    play = lab.work / "play.json"
    play.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "vars": variables, "tasks": [task]}]))
    environment = {"ANSIBLE_ROLES_PATH": str(ROOT / "deploy/ansible/roles"), "ANSIBLE_PIPELINING": "true"}
    return int(re.search(r"changed=(\d+)", lab.run(PLAYBOOK, play, env=environment, timeout=400).stdout)[1])


@pytest.mark.parametrize("user", ["newcomer", "known"])
def test_the_user_gains_the_right_to_cancel_once(lab, user):
    job = lab.sbatch("ana", "--wrap", "sleep 600")
    lab.wait_for(job)
    assert "denied" in lab.run("scancel", job, user=user, check=False).stderr
    assert [changes(lab, user), changes(lab, user)] == [1, 0]
    until(lambda: not lab.run("scancel", job, user=user, check=False).stderr, "the new right")
    lab.wait_for(job, "CANCELLED")
