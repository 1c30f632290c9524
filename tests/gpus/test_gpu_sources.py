import os
from contextlib import closing

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes import gpu_sources
from jobwarden.probes.amd.source import AmdSource
from tests.support.amd import FakeAmdGpus
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("model", "nvidia_loaded", "vendor"),
    [("MI210", False, "AMD"), ("MI210", True, "NVIDIA"), ("Radeon", True, "NVIDIA"), ("Radeon", False, "NVIDIA")],
)
def test_amd_is_read_only_on_a_node_with_an_instinct_card_and_no_nvidia_driver(
    monkeypatch, tmp_path, model, nvidia_loaded, vendor
):
    monkeypatch.setattr(os, "environ", FakeAmdGpus(tmp_path, 1, model=model).env)
    monkeypatch.setattr(gpu_sources, "NVIDIA_DRIVER", str(tmp_path if nvidia_loaded else tmp_path / "none"))
    assert gpu_sources.open_gpu_source().vendor == vendor


@pytest.mark.parametrize(("kind", "vendor"), [("0x030200", "NVIDIA"), ("0x030000", "AMD")], ids=["compute", "display"])
def test_an_nvidia_compute_card_is_read_even_if_the_agent_starts_before_its_driver(monkeypatch, tmp_path, kind, vendor):
    gpus = FakeAmdGpus(tmp_path, 1)
    gpus.add_nvidia_card(kind)
    monkeypatch.setattr(os, "environ", gpus.env)
    monkeypatch.setattr(gpu_sources, "NVIDIA_DRIVER", str(tmp_path / "none"))
    assert gpu_sources.open_gpu_source().vendor == vendor


def test_a_pci_bus_that_cannot_be_read_leaves_nvidia_to_be_read(monkeypatch, tmp_path):
    (tmp_path / "bus").touch()
    monkeypatch.setenv("JOBWARDEN_SYSFS", str(tmp_path))
    assert gpu_sources.open_gpu_source().vendor == "NVIDIA"


def test_a_load_on_an_amd_gpu_comes_through_the_child(tmp_path):
    with (
        FakeAmdGpus(tmp_path, 2, utilization=40, pids={7: 100}) as gpus,
        closing(AmdSource(first_deadline=120, env=os.environ | gpus.env)) as source,
    ):
        sample = until(lambda: next((one for one in source.drain().samples if one.growth), None))
    assert sample.growth[Signal.GPU_BUSY] / sample.growth[Signal.GPU_OBSERVED] == pytest.approx(0.4, abs=0.02)
    assert (sample.processes, sample.open_to) == ({7: 100}, (7,))


def test_a_read_that_hangs_in_amds_driver_does_not_hold_up_a_drain(tmp_path):
    gpus = FakeAmdGpus(tmp_path, 1)
    with closing(AmdSource(deadline=0.2, first_deadline=120, env=os.environ | gpus.env)) as source:
        assert source.drain().samples
        gpus.path(0, "gpu_busy_percent").unlink()
        os.mkfifo(gpus.path(0, "gpu_busy_percent"))
        assert source.drain().problem == "the AMD driver does not answer"
