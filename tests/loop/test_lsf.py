"""The loop on LSF: stand-in commands over real cgroups."""

import pytest

from tests.support.site import LsfSite
from tests.support.waiting import until

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("cgroups", [1, 2])
def test_one_idle_element_is_killed_and_an_extension_holds(cgroups):
    with LsfSite(cgroups) as site:
        idle = site.submit("mira", {"gpu01": [0]}, load=0, jobid="7302[4]")
        busy = site.submit("mira", {"gpu01": [1]}, load=90, jobid="7302[5]")
        extended = site.submit("noor", {"gpu02": [0]}, load=0)
        workers = site.lab.pids(busy)
        with site.start_until_warning(extended):
            assert f"more for job {extended}" in site.cli("extend", extended, "30m").stdout
        site.outwait_deadline()
        site.wait_for_verdict(extended, status="breach", obstacle="extended")

        site.audit(cancelled=[idle], untouched=[busy])
        assert [(call[0], call[2:]) for call in site.lab.calls("bkill")] == [("-C", [idle])]
        until(lambda: not site.lab.pids(idle), "the element's processes to end")
        assert site.lab.pids(busy) == workers


def test_a_script_that_ran_on_the_first_of_two_hosts_is_diagnosed():
    with LsfSite(1) as site:
        hosts = site.lab.hosts
        fields = {"QUEUE": "gq", "GPU_MODE": "shared", "J_EXCLUSIVE": "N", "slots": dict.fromkeys(hosts, 48)}
        site.start(rules=[])
        site.until(lambda: all(agent.get("/metrics") for agent in site.agents.values()), "the agents")
        job = site.submit("mira", dict.fromkeys(hosts, range(4)), load=60, **fields)
        site.wait_for_report(job, lambda report: all(gpu["observed_seconds"] > 20 for gpu in report["gpus"]))
        with site.lab.edit() as state:
            (record,) = state["jobs"]
            record["fields"] |= {"STAT": "DONE", "CPU_USED": "18.0 second(s)", "RUN_TIME": "71 second(s)"}
            record["ended"] = record["started"] + 71

        report = site.wait_for_report(job, lambda report: report["state"] == "COMPLETED")
        assert [gpu["node"] for gpu in report["gpus"]] == 4 * ["gpu01"] + 4 * ["gpu02"]
        assert round(100 * report["cpu_utilization"], 2) == 0.26
        finding = report["findings"][0]
        assert finding["id"] == "idle-nodes"
        assert "gpu02" in finding["evidence"]
        assert "blaunch" in finding["advice"]
        screen = site.cli("report", job).stdout
        assert all(words in screen for words in ("8 GPUs", "0.26%", "blaunch")), screen
