"""Which AMD GPUs a job holds, with the real reader under the real agent."""

import os
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qs

import msgspec
import pytest

from jobwarden.agent.checks import node_checks
from jobwarden.config.agent import AgentConfig
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.agent_views import ReadingsView, readings_query
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.probes.amd.sampler import AmdSampler
from jobwarden.probes.amd.source import AmdSource
from jobwarden.probes.gpus import GpuDrain
from jobwarden.probes.nvml.source import NvmlSource
from jobwarden.schedulers.connect import connect_node
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.exposition import parse_page
from jobwarden.telemetry.series import reading_names
from jobwarden.telemetry.series_groups import group_series
from tests.support.amd import FakeAmdGpus
from tests.support.nvml import FakeGpus

# In KFD's order. By address they come as 2, 3, 1, 0, and by render node as 1, 0, 3, 2.
MIXED = {"buses": [0x63, 0x43, 0x03, 0x26], "minors": [129, 128, 131, 130]}
IN_ORDER = {"minors": range(128, 132)}
FILES = "Name=gpu File=/dev/dri/renderD[128-131]"


def install(node, gres=FILES, *, layout=MIXED, confined="yes", count=4, model="MI210"):
    gpus = FakeAmdGpus(node.dir / "sys", 4, clock=node.clock, model=model, **layout)
    sampler = AmdSampler(str(gpus.directory), node.clock.monotonic)
    node.gpus = SimpleNamespace(drain=lambda: gpus.advance(0) or sampler.drain().drain)
    node.write("slurm.conf", f"ClusterName=lab\nTaskPlugin=task/cgroup\nNodeName=node1 Gres=gpu:{count}\n")
    node.write("cgroup.conf", f"ConstrainDevices={confined}\n")
    node.write("gres.conf", gres)
    node.write("fake_gpus.conf", "")  # stands for the plugin
    return gpus


def order(node, gpus, kind="slurm", setting="auto"):
    """For each of the scheduler's numbers, the GPU's place in KFD's order."""
    config = AgentConfig(node="node1", scheduler=SchedulerConfig(kind=kind), gpu_numbering=setting)
    numbers = connect_node(config).gpu_numbers([sample.device for sample in node.gpus.drain().samples], shared=False)
    return [gpus.uuids.index(numbers[number]) for number in sorted(numbers)]


def mapping(page, jobid=1):
    return page.run(jobid)["mapping"]


@pytest.mark.parametrize(
    ("gres", "settings", "expected"),
    [
        (FILES, {}, [1, 0, 3, 2]),
        ("Name=gpu File=/dev/dri/renderD[130-131]\nName=gpu File=/dev/dri/renderD[128-129]", {}, [3, 2, 1, 0]),
        ("Name=gpu MultipleFiles=/dev/dri/card3,/dev/dri/renderD131", {"count": 1}, [2]),
        ("Name=gpu File=/dev/dri/card[1-4]", {}, []),
        ("AutoDetect=rsmi", {}, [2, 3, 1, 0]),
        ("AutoDetect=rsmi", {"count": 3}, []),
        (f"AutoDetect=rsmi\n{FILES}", {}, [2, 3, 1, 0]),
        (f"AutoDetect=rsmi\n{FILES} Type=mi210", {}, []),
        (f"AutoDetect=rsmi\n{FILES} Type=mi210", {"layout": IN_ORDER}, [0, 1, 2, 3]),
        ("AutoDetect=nvml", {}, []),
        ("", {}, []),
        (FILES, {"confined": "no"}, []),
    ],
)
def test_what_slurms_numbers_mean(node, gres, settings, expected):
    assert order(node, install(node, gres, **settings)) == expected


@pytest.mark.parametrize(
    ("layout", "setting", "expected"),
    [(MIXED, "auto", []), (MIXED, "nvml", []), (MIXED, "rsmi", [2, 3, 1, 0]), (IN_ORDER, "minor", [0, 1, 2, 3])],
)
def test_what_lsfs_numbers_mean(node, layout, setting, expected):
    assert order(node, install(node, layout=layout), "lsf", setting) == expected


@pytest.mark.parametrize("odd", [{"model": "Radeon"}, {"model": "MI300X", "mode": "DPX"}])
def test_detection_proves_nothing_beside_a_display_card_or_a_partition(node, odd):
    gpus = install(node, "AutoDetect=rsmi", count=5 if "mode" in odd else 3, layout={})
    gpus.set(0, **odd)
    assert order(node, gpus) == []


def test_a_job_is_measured_on_its_own_gpus_and_a_step_may_have_fewer(node):
    gpus = install(node)
    gpus.set(1, utilization=80, pids={node.submit(1, [0, 3]): 1 << 30})
    node.start()
    page = node.wait(10)
    assert (mapping(page), page.gpus(1)) == ("proven-amd", {"0": gpus.uuids[1], "3": gpus.uuids[2]})
    busy, observed = (page.value(signal, gpu=gpus.uuids[1]) for signal in (Signal.GPU_BUSY, Signal.GPU_OBSERVED))
    assert busy / observed == pytest.approx(0.8, abs=0.001)
    stored = group_series(parse_page(page.text.encode(), reading_names([Signal.GPU_BUSY])), "lab")
    assert choose_readings(stored)[0]["1"][0].mapping is Mapping.PROVEN


@pytest.mark.parametrize("allowed", [[0], [0, 1]])
def test_a_job_that_could_open_another_gpu_is_unproven_for_good(node, caplog, allowed):
    gpus, pid = install(node), node.submit(1, [0])
    assert mapping(node.start()) == "proven-amd"
    for which in allowed:
        gpus.set(which, open_to=(pid,))
    node.clock.advance(1)
    node.agent.run_once()  # and no scrape before the agent is killed
    assert f"job 1 is not judged: it may open {min(gpus.uuids[n] for n in allowed)}" in caplog.text
    for which in allowed:
        gpus.set(which, open_to=())
    assert mapping(node.start()) == "unproven"


def test_the_only_gpu_that_a_job_can_open_is_its_own_whatever_the_numbers_mean(node):
    gpus = install(node, "")
    alone, two, _ = node.submit(1, [0]), node.submit(2, [1, 2]), node.submit(3, [3])
    gpus.set(3, open_to=(alone,))
    gpus.set(0, open_to=(two,))
    gpus.set(1, open_to=(two,))
    page = node.start()
    assert [mapping(page, jobid) for jobid in (1, 2, 3)] == ["proven-amd", "unproven", "unproven"]
    assert page.gpus(1) == {"0": gpus.uuids[3]}


@pytest.mark.parametrize("other", ["NVIDIA", "Radeon", "hidden"])
def test_the_one_gpu_that_is_read_proves_nothing_if_the_job_may_hold_another(node, other):
    gpus = install(node, "", confined="no")
    gpus.set(0, open_to=(node.submit(1, [1]),))
    if other == "NVIDIA":
        gpus.add_nvidia_card()
    elif other == "Radeon":
        gpus.set(1, model="Radeon")
    else:
        drain = node.gpus.drain
        node.gpus.drain = lambda: GpuDrain(drain().samples[:1], denied=3)
    assert mapping(node.start()) == "unproven"


@pytest.mark.parametrize(("kind", "setting"), [("slurm", "rsmi"), ("lsf", "rsmi"), ("lsf", "auto")])
def test_counting_proves_no_amd_gpu_beside_an_nvidia_card(node, kind, setting):
    gpus = install(node, "AutoDetect=nvml", layout=IN_ORDER)
    gpus.add_nvidia_card()
    assert order(node, gpus, kind, setting) == []


@pytest.mark.parametrize(
    ("kind", "setting", "gres", "proven"),
    [
        ("slurm", "auto", "AutoDetect=rsmi", False),
        ("slurm", "auto", "", False),
        ("slurm", "minor", "Name=gpu File=/dev/dri/renderD128", False),
        ("slurm", "nvml", "Name=gpu File=/dev/dri/renderD128", False),
        ("lsf", "auto", "", False),
        ("lsf", "nvml", "", False),
        ("slurm", "auto", "AutoDetect=nvml", True),
        ("slurm", "minor", "Name=gpu File=/dev/nvidia0", True),
    ],
)
def test_a_job_on_an_amd_gpu_is_not_judged_by_the_nvidia_card_beside_it(node, kind, setting, gres, proven):
    amd, nvidia = install(node, gres, count=1), FakeGpus(node.dir / "nvml", count=1)
    amd.add_nvidia_card()
    with closing(NvmlSource(first_deadline=120, env=os.environ | amd.env | nvidia.env)) as source:
        (sample,) = source.drain().samples
    config = AgentConfig(node="node1", scheduler=SchedulerConfig(kind=kind), gpu_numbering=setting)
    assert bool(connect_node(config).gpu_numbers([sample.device], shared=False)) == proven


def test_an_evaluator_that_knows_no_amd_reads_the_job_as_unproven_in_the_view_too(node):
    install(node)
    node.submit(1, [0])
    node.start()

    def mapping_in(query):
        return msgspec.msgpack.decode(node.agent.answer(parse_qs(query))[1], type=ReadingsView).readings["1"].mapping

    assert mapping_in("view=readings&signals=gpu_busy") is Mapping.UNPROVEN
    assert mapping_in(readings_query([Signal.GPU_BUSY])) is Mapping.PROVEN


def test_only_a_job_with_both_dies_has_their_energy(node):
    gpus = install(node, layout=IN_ORDER, model="MI250X")
    node.submit(1, [0, 1]), node.submit(2, [2])
    node.start()
    page = node.wait(5)
    assert page.value(Signal.GPU_ENERGY, gpu=gpus.uuids[1]) > 0
    assert page.value(Signal.GPU_POWER, gpu=gpus.uuids[0]) == 45
    assert [page.value(signal, jobid="2") for signal in (Signal.GPU_ENERGY, Signal.GPU_POWER)] == [None, None]


def test_an_agent_that_is_denied_the_gpus_says_so(node, caplog):
    node.gpus = SimpleNamespace(drain=lambda: GpuDrain(denied=4))
    assert [sample.value for sample in node.start().all(Signal.SOURCE_UP)].count(0) == 1
    assert "DeviceAllow" in caplog.text


def test_doctor_names_a_hidden_card_and_the_missing_confinement(node, monkeypatch):
    gpus = install(node, confined="no")
    (gpus.directory / "class/kfd/kfd/topology/nodes/3/gpu_id").unlink()
    monkeypatch.setenv("JOBWARDEN_SYSFS", str(gpus.directory))
    config, source = AgentConfig(node="node1", scheduler=SchedulerConfig(kind="slurm")), AmdSource(first_deadline=120)
    checks = (one for one in node_checks(config, connect_node(config), source) if one.name in ("amdgpu", "GPU mapping"))
    driver, numbers = next(checks), next(checks)
    source.close()
    assert (driver.status, numbers.status) == ("fail", "fail")
    assert "0000:63:00.0" in driver.detail and "ConstrainDevices=yes" in numbers.fix


@pytest.mark.parametrize(
    ("interface", "model", "nvidia", "unmeasured"),
    [
        (NvmlSource, "MI210", True, "AMD Instinct GPU at 0000:10:00.0"),
        (AmdSource, "MI210", True, "NVIDIA GPU at 0000:f0:00.0"),
        (NvmlSource, "Radeon", True, None),
        (AmdSource, "MI210", False, None),
    ],
)
def test_doctor_names_the_other_vendors_cards(node, monkeypatch, interface, model, nvidia, unmeasured):
    gpus = FakeAmdGpus(node.dir / "sys", 1, model=model)
    if nvidia:
        gpus.add_nvidia_card()
    monkeypatch.setenv("JOBWARDEN_SYSFS", str(gpus.directory))
    monkeypatch.setattr("jobwarden.agent.checks._WATCH_GPUS_FOR", 0)
    config = AgentConfig(node="node1", scheduler=SchedulerConfig(kind="slurm"))
    with closing(interface(first_deadline=120, env=os.environ | FakeGpus(node.dir / "nvml", count=1).env)) as source:
        found = [one for one in node_checks(config, connect_node(config), source) if one.name == "other GPUs"]
    assert [(one.status, unmeasured in one.detail) for one in found] == ([("warn", True)] if unmeasured else [])
