"""The whole loop on real Slurm, on a node whose AMD GPUs come in five different orders."""

import subprocess

import pytest

from tests.loop.test_upgrade import first_release  # noqa: F401
from tests.support.amd import FakeAmdGpus
from tests.support.site import SlurmSite
from tests.support.site.daemon import JOBWARDEN
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

# In KFD's order. Slurm's numbers 0 to 3 mean the GPUs at places 2, 3, 1 and 0.
LAYOUT = {"buses": [0x43, 0x03, 0x63, 0x26], "minors": [129, 128, 131, 130], "cards": [1, 4, 3, 2]}
GRES_CONF = "\n".join(f"Name=gpu Type=mi300x File=/dev/dri/renderD{minor}" for minor in (131, 130, 128, 129))
# With no driver behind it, a render node that the device cgroup allows fails to open for another reason.
PROBE = """
for n in 128 129 130 131; do cat /dev/dri/renderD$n 2>&1 | grep -q 'not permitted' || allowed="$allowed $n"; done
echo $$ $allowed >new; mv new opened-$SLURM_JOB_ID; sleep 3600
"""


def start_job(site, gpus, user, load):
    """Loads the GPU that Slurm's cgroup lets the job open. Returns the job, its pid and that GPU's place."""
    job = site.submit(user, script=PROBE)
    site.owners[job], opened = user, site.lab.work / f"opened-{job}"
    until(opened.exists, f"job {job} to start", timeout=120)
    pid, minor = map(int, opened.read_text().split())
    place = LAYOUT["minors"].index(minor)
    gpus.set(place, utilization=load, memory=8 << 30, pids={pid: 8 << 30})
    return job, pid, place


def test_an_idle_job_is_cancelled_only_once_amd_is_trusted_and_its_neighbours_never(first_release):  # noqa: F811
    with SlurmSite(gres="gpu:mi300x:4", gres_conf=GRES_CONF) as site, FakeAmdGpus(site.dir / "sys", **LAYOUT) as gpus:
        agent, evaluator = site.agents["node1"], site.evaluator
        agent.program = ("env", f"JOBWARDEN_SYSFS={gpus.directory}", *JOBWARDEN)
        subprocess.run(["tar", "--extract", "--directory", site.dir], input=first_release, check=True, timeout=60)
        evaluator.program = ("env", f"PYTHONPATH={site.dir / 'src'}", *JOBWARDEN)
        jobs = [start_job(site, gpus, user, load) for user, load in (("ben", 90), ("ana", 0), ("cy", 0))]
        (busy, idle, unconfined), pids, places = zip(*jobs, strict=True)
        assert places == (2, 3, 1)
        gpus.set(0, open_to=pids[2:])
        site.start()

        # The first release would cancel the idle job if it took the mapping as proven.
        site.until(lambda: (agent.metric("job_gpu_observed_seconds_total", jobid=idle) or 0) > 8, "a whole window")
        site.until(lambda: "not proven" in site.verdict(idle).get("reason", ""), "the first release's verdict")
        assert agent.sample("job_clock_seconds_total", jobid=idle).labels["mapping"] == "proven-amd"
        assert site.actions(idle) == []

        evaluator.stop()
        evaluator.program = JOBWARDEN
        evaluator.start()
        site.wait_for(idle, "warn")
        site.outwait_deadline()
        assert (site.actions(idle), site.lab.state(idle)) == (["warn"], "RUNNING")

        evaluator.stop()
        evaluator.configure(trusted_hardware=["amd"])
        evaluator.start()
        site.audit(cancelled=[idle], untouched=[busy, unconfined])
        assert site.explain(idle)["actions"][-1]["verdict"]["accused"] == [gpus.uuids[3]]
        assert site.verdict(unconfined)["status"] == "unknown"
        (gpu,) = site.cli_json("report", busy)[0]["gpus"]
        assert (gpu["gpu"], gpu["utilization"]) == (gpus.uuids[2], pytest.approx(0.9, abs=0.03))
