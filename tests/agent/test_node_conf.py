"""What a Slurm node's files and slurmd's options prove, and what `doctor` says of the rest."""

import shutil
import socket

import pytest

from jobwarden.agent import checks
from jobwarden.config.agent import AgentConfig
from jobwarden.probes.gpus import Device
from jobwarden.schedulers.slurm import node_conf, node_name
from jobwarden.schedulers.slurm.node import SlurmNode
from tests.agent.test_gpu_mapping import REVERSED
from tests.support.schedulers import CannedCommands

SLICES = [Device(f"MIG-{gi}", 0, 2, "H100 MIG 3g.40gb", "GPU-0", gi, 0) for gi in (1, 2)]
BESIDE_SLICES = [*SLICES, Device("GPU-1", 1, 1, "H100"), Device("GPU-2", 2, 0, "H100")]


def config(node, /, **settings):
    return AgentConfig(proc_root=str(node.dir / "proc"), prolog_dir=str(node.dir / "prolog"), **settings)


def numbers(node, devices=REVERSED, *, shared=False):
    return SlurmNode(config(node, node="node1")).gpu_numbers(devices, shared=shared)


def mapping_check(node, devices):
    return checks._mapping(settings := config(node, node="node1"), SlurmNode(settings), devices)


@pytest.fixture
def install(node, monkeypatch):
    def slurm(version):
        (node.dir / "usr/bin").mkdir(parents=True)
        commands = CannedCommands(node.dir / "usr/bin")
        commands.answer("scontrol", f"slurm {version}\n"), commands.answer("squeue")
        monkeypatch.setenv("PATH", commands.env["PATH"])

    return slurm


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "host2.example.org")
    monkeypatch.setattr(node_name, "_aliases", lambda host: [host, "host2-ib", "192.0.2.2"])


@pytest.mark.parametrize(
    ("lines", "options", "name"),
    [
        ("NodeName=host[1-3]", [], "host2"),
        ("NodeName=host2.example.org", [], "host2.example.org"),
        ("NodeName=gpu[07-09] NodeHostname=host[1-3]", [], "gpu08"),
        ("NodeName=host2 NodeHostname=other\nNodeName=gpu1 NodeHostName=host2.example.org", [], "gpu1"),
        ("NodeName=gpu[1-2] NodeHostname=host[1-2]-ib", [], "gpu2"),
        ("NodeName=gpu0 NodeAddr=fd00::1\nNodeName=gpu[1-3] NodeAddr=192.0.2.[1-3]", [], "gpu2"),
        ("NodeName=gpu[1-2] NodeHostname=host2", [], "host2"),
        ("NodeName=localhost", [], "localhost"),
        ("NodeName=host2", ["-D", "-N", "gpu5"], "gpu5"),
        ("", ["-Ds", "--conf-server", "head", "-vNgpu5", "--systemd"], "gpu5"),
        ("", ["-Z"], "host2.example.org"),
        ("NodeName=host2", ["-G", "-N", "gpu5"], "host2"),
    ],
)
def test_the_node_finds_its_name_and_the_setting_wins(node, host, lines, options, name):
    node.write("slurm.conf", lines)
    node.slurmd(*options)
    assert SlurmNode(config(node)).name() == name
    assert SlurmNode(config(node, node="chosen")).name() == "chosen"


def test_a_future_node_finds_its_name_on_a_steps_socket(node, host):
    node.write("slurm.conf", f"SlurmdSpoolDir={node.dir}/spool\nNodeName=f_[1-9] State=FUTURE")
    node.write("spool/f_7_123.4294967292", ""), node.write("spool/cred_state", "")
    node.slurmd("-F")
    assert SlurmNode(config(node)).name() == "f_7"


def test_only_roots_slurmd_outside_containers_names_the_node(node, host):
    node.slurmd("-N", "node1", uid=41001)
    node.write(f"proc/{node.slurmd('-N', 'node2')}/status", "Name:\tslurmd\nUid:\t0\t0\t0\t0\nNSpid:\t77\t1\n")
    check = SlurmNode(config(node)).name_check()
    assert (check.status, "does not list host2" in check.detail, "`node`" in check.fix) == ("warn", True, True)


def test_an_agent_that_starts_before_slurmd_takes_the_name_later_and_keeps_it(node, host, monkeypatch):
    monkeypatch.setattr(node_conf, "_LIFETIME", 0)
    node.start(node=None)
    pid = node.slurmd("-N", "node1")
    node.submit(1, [0])
    first = node.wait(3)
    assert (first.run(1)["node"], first.gpus(1)) == ("node1", {"0": "GPU-0"})
    shutil.rmtree(node.dir / f"proc/{pid}")
    assert node.wait(3).run(1) == first.run(1)


def test_the_files_that_slurmd_was_given_are_the_ones_read(node):
    node.write("other/slurm.conf", "NodeName=node1 Gres=gpu:1")
    node.write("other/gres.conf", "Name=gpu File=/dev/nvidia3")
    node.slurmd("-f", f"{node.dir}/other/slurm.conf")
    assert numbers(node) == {"0": "GPU-0"}


@pytest.mark.parametrize(
    ("options", "second"), [(["--conf", "CPUs=8 Gres=gpu:4"], "GPU-1"), ([], "GPU-1"), (["--conf=Gres=gpu:3"], None)]
)
def test_a_dynamic_node_has_the_gpus_that_slurmd_was_given(node, options, second):
    node.write("slurm.conf", "ClusterName=lab\nMaxNodeCount=100"), node.write("gres.conf", "AutoDetect=nvml")
    node.slurmd("-Z", *options)
    assert numbers(node).get("1") == second


@pytest.mark.parametrize(
    ("places", "proven"), [(["lab/gpu.conf"], True), (["gpu.conf"], True), (["gpu.conf", "lab/gpu.conf"], False)]
)
def test_a_nested_include_counts_where_it_can_mean_only_one_file(node, places, proven):
    node.write("slurm.conf", "ClusterName=Lab\nInclude %c/nodes.conf"), node.write("gres.conf", "AutoDetect=nvml")
    node.write("lab/nodes.conf", "include gpu.conf")
    for place in places:
        node.write(place, "NodeName=node1 Gres=gpu:4")
    check = mapping_check(node, REVERSED)
    assert (check.status == "ok", "give its full path" not in check.detail) == (proven, proven)


@pytest.mark.parametrize("plugins", ["lib64/slurm", "lib/x86_64-linux-gnu/slurm-wlm"])
def test_autodetect_beside_files_counts_only_where_slurm_has_the_plugin(node, install, plugins):
    install("24.11.5")
    node.write("gres.conf", "AutoDetect=nvml\nName=gpu Type=h100 File=/dev/nvidia[0-3]")
    check = mapping_check(node, REVERSED)
    assert (check.status, "gpu_nvml.so" in check.detail) == ("fail", True)
    assert numbers(node, node.gpus.devices)["1"] == "GPU-1"  # both orders agree
    node.write(f"usr/{plugins}/gpu_nvml.so", "")
    assert numbers(node)["1"] == "GPU-1"


@pytest.mark.parametrize(("files", "status"), [("[0-3]", "ok"), ("[2-3]", "warn")])
def test_shards_with_files_follow_the_detected_cards_if_all_have_them(node, files, status):
    node.write("gres.conf", f"AutoDetect=nvml\nName=shard Count=8 File=/dev/nvidia{files}")
    assert numbers(node, shared=True) == (numbers(node) if status == "ok" else {})
    assert mapping_check(node, REVERSED).status == status


@pytest.mark.parametrize(
    ("version", "count", "expected"),
    [
        ("23.02.7", 4, {"0": "GPU-1", "1": "GPU-2"}),
        ("23.02.6", 4, {"1": "GPU-1", "3": "GPU-2"}),
        ("24.11.5", 3, {}),
        ("unknown", 4, {}),
    ],
)
def test_whole_cards_beside_slices(node, install, version, count, expected):
    install(version)
    node.write("slurm.conf", f"NodeName=node1 Gres=gpu:{count}"), node.write("gres.conf", "AutoDetect=nvml")
    assert numbers(node, BESIDE_SLICES) == expected


@pytest.mark.parametrize(
    ("count", "visible", "status", "named"),
    [(4, "2", "warn", "MIG-1"), (4, "MIG-1", "ok", "MIG-1"), (3, "MIG-1", "warn", "GPU-1")],
)
def test_the_prologs_uuid_of_a_slice_does_not_vouch_for_whole_cards(node, install, count, visible, status, named):
    install("24.11.5")
    node.write("slurm.conf", f"NodeName=node1 Gres=gpu:{count}"), node.write("gres.conf", "AutoDetect=nvml")
    node.prolog(1, "2", visible)
    check = mapping_check(node, BESIDE_SLICES)
    assert (check.status, named in check.detail, "`gpu_numbering`" in check.fix) == (status, True, status != "ok")


@pytest.mark.parametrize(
    ("settings", "version", "status", "words"),
    [
        ("", "24.11.5", "warn", "every 600s: up to 200 times a minute for 2,000 GPU nodes"),
        ("PrologFlags=Contain", "22.05.8", "ok", "whole job table (one job from 23.02). To ask nothing"),
        ("PrologFlags=Contain", "23.02.0", "ok", "asked for that job. To ask nothing"),
        ("PrologFlags=Contain\nProlog=/etc/slurm/jobwarden-prolog", "22.05.8", "ok", "the prolog describes each job"),
    ],
)
def test_doctor_says_what_the_questions_cost(node, install, settings, version, status, words):
    install(version)
    (node.dir / "prolog").rmdir()
    node.write("slurm.conf", f"{settings}\nNodeName=node[1-2000] Gres=gpu:4\nNodeName=cpu[1-500]")
    shown = checks.node_checks(chosen := config(node, node="node1"), SlurmNode(chosen), node.gpus)
    check = next(check for check in shown if check.name == "load on the scheduler")
    assert (check.status, "PrologFlags=Contain" in check.fix) == (status, status == "warn")
    assert words in check.detail


def test_autodetect_on_a_line_without_a_node_name_is_ignored_as_slurmd_does(node):
    node.write("slurm.conf", "NodeName=node1 Gres=gpu:h100:4")
    node.write("gres.conf", "Name=gpu Type=h100 File=/dev/nvidia[0-3] AutoDetect=nvml")
    assert numbers(node) == {str(device.minor): device.uuid for device in REVERSED}
