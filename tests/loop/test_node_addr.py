"""Direct scraping on real Slurm, where only NodeAddr leads to a node."""

import pytest

from tests.support.schedulers import adapter
from tests.support.site import SlurmSite

pytestmark = pytest.mark.cluster


def test_a_job_is_measured_on_a_node_whose_name_does_not_resolve():
    with SlurmSite(node_addr=True) as site:
        assert site.lab.run("getent", "-s", "files", "hosts", "node1", check=False).returncode
        slurm = adapter("slurm", {"PATH": site.lab.client_path()})
        assert slurm.addresses() == {"node1": "127.0.0.11", "node2": "127.0.0.12"}
        idle, busy = site.submit("ana", load=0), site.submit("ben", load=90)
        site.start()
        site.audit(cancelled=[idle], untouched=[busy])
