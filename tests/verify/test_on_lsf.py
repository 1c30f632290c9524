"""`gpus verify` as a job of the pretend LSF cluster, whose evaluator reads Prometheus."""

import json
import socket

import pytest

from tests.support.pytorch import FakeTorch
from tests.support.site import LsfSite
from tests.support.site.daemon import JOBWARDEN

pytestmark = pytest.mark.cluster


def test_an_element_of_an_array_passes():
    with LsfSite(1) as site, FakeTorch(site.dir / "torch", site.gpus["gpu01"], 3) as torch:
        site.start(mode="observe")
        agent, output = site.agents["gpu01"], site.dir / "out"
        agent.until(lambda: agent.get("/metrics"), "its first answer")
        env = site.gpus["gpu01"].env | {"LSB_MCPU_HOSTS": f"{socket.gethostname()} 1"}
        options = ["--seconds=3", "--json", f"--python={torch.python}", f"--agent={agent.config['listen']}"]
        argv = [*JOBWARDEN, "gpus", "verify", *options, f"--server={site.evaluator.config['listen']}"]
        run = {"gpu01": ["sh", "-c", f'"$@" >{output}', "sh", *argv]}
        job = site.lab.submit("mira", gpus={"gpu01": [3]}, run=run, env=env, jobid="7302[4]")
        site.until(lambda: site.lab.state(job) != "RUN", "verify to end")
        result = json.loads(output.read_text())
        assert [check["name"] for check in result["checks"] if check["status"] != "pass"] == ["SM activity"], result
        assert (site.lab.state(job), result["justifies"]) == ("DONE", ["mode: enforce", "metric: gpu_power"])
