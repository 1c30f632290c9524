"""`doctor` on real Slurm with real agents, Prometheus and SMTP: healthy, and with planted faults."""

import re
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
import yaml

from tests.support.nvml import FakeGpus
from tests.support.prometheus import prometheus, scrape_job
from tests.support.slurm import SlurmLab
from tests.support.smtp import MailServer
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

JOBWARDEN = (sys.executable, "-m", "jobwarden")
AGENTS = {"node1": "127.0.0.11:9821", "node2": "127.0.0.12:9821"}


@pytest.fixture(scope="module")
def site():
    with SlurmLab() as lab, lab.network(), ExitStack() as stack:
        site = SimpleNamespace(lab=lab, mail=stack.enter_context(MailServer()), gpus=FakeGpus(lab.dir / "gpus"))
        for node, address in AGENTS.items():
            flags = ("--listen", address, "--state-dir", lab.dir / node)
            lab.popen(*JOBWARDEN, "agent", *flags, node=node, env=site.gpus.env)
        relabelled = scrape_job("other", [AGENTS["node1"]], cluster="other") | {"honor_labels": False}
        site.prometheus = stack.enter_context(prometheus(lab.dir / "prometheus", AGENTS.values()))
        site.mislabelled = stack.enter_context(prometheus(lab.dir / "mislabelled", jobs=[relabelled]))
        lab.wait_for(lab.sbatch("ana", "--gres=gpu:1", "--nodes=2", "--wrap", "sleep 3000"))
        until(lambda: len(site.prometheus.query("jobwarden_job_gpu_observed_seconds_total")) == 2, timeout=120)
        until(lambda: site.mislabelled.query("jobwarden_agent_info"))
        yield site


def doctor(site, config, *args, **where):
    path = site.lab.work / "doctor.yaml"
    path.write_text(yaml.safe_dump(config))
    result = site.lab.run(*JOBWARDEN, "doctor", "--config", path, *args, check=False, **where)
    failures = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert result.returncode == bool(failures), result.stderr
    assert all("Fix: " in line for line in failures)
    return result.stdout, "\n".join(failures)


def central(site, *args, **changes):
    telemetry = {"prometheus": {"url": site.prometheus.url}}
    config = {"mode": "enforce", "state_dir": str(site.lab.dir / "ledger"), "telemetry": telemetry}
    return doctor(site, config | {"email": site.mail.config()} | changes, *args)


def on_node(site, gpus=None, **changes):
    config = {"listen": AGENTS["node1"], "state_dir": str(site.lab.dir / "node1"), "node": "node1"}
    return doctor(site, config | changes, node="node1", env=(gpus or site.gpus).env)


def test_a_healthy_cluster_passes_and_is_left_as_it_was(site):
    for said, failures in (central(site), on_node(site)):
        assert (failures, said.count("ok  ") > 6) == ("", True), said
    assert (site.mail.mails, (site.lab.dir / "ledger").exists()) == ([], False)
    central(site, "--send-test-mail", "ops@example.org")
    assert [mail.recipients for mail in site.mail.mails] == [["ops@example.org"]]


def test_selectors_that_fit_nothing_are_named(site):
    site.lab.run("scontrol", "create", "partitionname=hidden", "hidden=yes")
    rule = {"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "1h"}
    rule["match"] = {"users": ["ana", "Ben"], "partitions": ["gpu", "hidden"], "nodes": ["node[1-3]"]}
    rule["exempt"] = [
        {"users": ["Ben@example.org", "41001", "ana.lopez@example.org"], "nodes": ["node01.example.org"]},
        {"partitions": ["DEBUG", "gpus"], "reservations": ["course"], "qos": ["long"]},
        {"reason": "a stray dash"},
    ]
    said, failures = central(site, rules=[rule])
    assert failures == ""
    assert sorted(re.findall(r"^WARN  selectors: (.*?)(?::|\. Fix)", said, re.MULTILINE)) == [
        "Ben (not ben?) in `match` of rule idle fits no known users",
        "Rule idle has an exemption with no selector",
        "ana.lopez@example.org in `exempt` of rule idle fits no known users",
        "cannot list the qos",
        "course in `exempt` of rule idle fits no known reservations",
        "gpus in `exempt` of rule idle fits no known partitions",
        "node3 in `match` of rule idle fits no known nodes",
    ]


def test_a_missing_agent_is_named(site):
    _, failures = central(site, telemetry={"agents": {"url": f"http://{AGENTS['node1']}/metrics"}})
    assert "agents: missing on node2." in failures


def test_an_agent_of_another_version_is_named(site):
    older = "import jobwarden; jobwarden.__version__ = '0.0.9'; import jobwarden.__main__"
    flags = ("--listen", "127.0.0.12:9900", "--state-dir", site.lab.dir / "older")
    site.lab.popen(sys.executable, "-c", older, "agent", *flags, node="node2")

    def serving():
        with suppress(OSError):
            return site.lab.get("http://127.0.0.12:9900/metrics")

    until(serving)
    assert "node2 (0.0.9)" in central(site, telemetry={"agents": {"port": 9900}})[1]


def test_agents_that_only_prometheus_reaches_are_named_unless_they_are_not_asked(site):
    telemetry = {"prometheus": {"url": site.prometheus.url}, "agents": {"port": 1}}
    assert "WARN  asking the agents: no answer from node1, node2" in central(site, telemetry=telemetry)[0]
    telemetry["prometheus"]["ask_agents"] = False
    assert "asking the agents" not in central(site, telemetry=telemetry)[0]


def test_prometheus_with_the_wrong_labels(site):
    assert "honor_labels" in central(site, telemetry={"prometheus": {"url": site.mislabelled.url}})[1]


def test_prometheus_and_the_mail_server_down(site):
    nowhere = {"prometheus": {"url": "http://127.0.0.1:1"}}
    _, failures = central(site, telemetry=nowhere, email=site.mail.config() | {"port": 1})
    assert [line.split(":")[0] for line in failures.splitlines()] == ["FAIL  Prometheus", "FAIL  mail server"]


def test_a_damaged_ledger(site):
    (site.lab.dir / "damaged").mkdir()
    (site.lab.dir / "damaged/ledger.sqlite").write_text("junk" * 1000)
    assert central(site, state_dir=str(site.lab.dir / "damaged"))[1].startswith("FAIL  ledger")


def test_a_state_directory_that_cannot_be_written(site):
    assert central(site, state_dir="/dev/null/state")[1].startswith("FAIL  state directory")


def test_a_gpu_mapping_that_is_not_proven(site):
    assert "GPU mapping: not proven" in on_node(site, FakeGpus(site.lab.dir / "unlisted", minors=[4, 5, 6, 7]))[1]


def test_a_lost_gpu(site):
    gpus = FakeGpus(site.lab.dir / "lost")
    gpus.fail(1)
    assert "FAIL  NVML" in on_node(site, gpus)[1]


def test_no_cgroups(site):
    assert "FAIL  cgroups" in on_node(site, cgroup_root="/nowhere")[1]
