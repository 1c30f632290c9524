"""A job that its owner stopped is judged, and one that an admin suspended is not: on real Slurm."""

import pytest

from tests.support.site import SlurmSite
from tests.support.waiting import until

pytestmark = pytest.mark.cluster


def test_a_stopped_job_is_warned_and_cancelled_and_a_suspended_one_is_not():
    with SlurmSite() as site:
        stopped, suspended = (site.submit(user, load=0, script=f"touch {user}; sleep 3600") for user in ("ana", "ben"))
        busy = site.submit("cy", load=90)
        for job in (stopped, suspended):
            until((site.lab.work / site.owners[job]).exists, "the script to start")
            site.lab.run("scancel", "--full", "--signal=STOP", job, user=site.owners[job])
            site.lab.wait_for(job, "STOPPED")
        site.lab.run("scontrol", "suspend", suspended)
        site.start()

        site.wait_for(stopped, "cancel")
        site.lab.wait_for(stopped, "CANCELLED")
        site.outwait_deadline()
        assert site.actions(stopped) == ["warn", "cancel"]
        assert (site.lab.state(suspended), site.actions(suspended), site.mails(suspended)) == ("SUSPENDED", [], [])
        assert (site.lab.state(busy), site.actions(busy)) == ("RUNNING", [])
