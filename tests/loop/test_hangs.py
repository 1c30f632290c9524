"""A likely hang on real Slurm, from the driver's figures to the owner's mail."""

import pytest

from jobwarden.model.units import GIB, MIB
from tests.support.site import SlurmSite

pytestmark = pytest.mark.cluster


def test_only_the_hung_job_is_mailed_and_none_is_cancelled():
    with SlurmSite() as site:
        hung, working, simulation = (site.submit(user, load=100) for user in ("ana", "ben", "cy"))
        site.load(hung, 100, power=90, memory=60 * GIB, memory_activity=0)
        site.load(working, 100, power=90, memory=60 * GIB, memory_activity=20)
        site.load(simulation, 100, power=90, memory=200 * MIB, memory_activity=0)
        site.start(diagnosis={"min_runtime": "8s", "gpu_hang_after": "12s"})
        (mail,) = site.until(lambda: site.mails(hung), "the mail")
        assert "100% use at only 90 W of 400 W, and read and wrote next to no memory" in mail.text

        site.lab.run("scancel", hung)
        site.until(lambda: [row["status"] for row in site.cli_json("hangs")] == ["ended"], "the end of the hang")
        site.until(lambda: not site.is_being_recorded(hung), "the job's last record")
        (row,), (usage,) = site.cli_json("hangs"), site.cli_json("usage")
        assert (row["jobid"], row["mailed"], len(site.mail.mails), site.ledger_actions()) == (hung, True, 1, [])
        assert 0 < usage["hung_gpu_hours"] == row["hung_gpu_hours"] < usage["used_gpu_hours"]
