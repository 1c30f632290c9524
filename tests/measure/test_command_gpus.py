import os

import pytest

from jobwarden.measure.command_gpus import CommandGpus
from jobwarden.model.metrics import Signal
from jobwarden.model.units import GIB, MIB
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample

OURS, OUTSIDE = 5_000_001, 5_000_002  # over the kernel's highest process id


def sample(index=0, busy=0.0, processes=None, model="A100"):
    growth = {Signal.GPU_BUSY: busy, Signal.GPU_OBSERVED: 1.0}
    return GpuSample(
        Device(f"GPU-{index}abc", index, index, model), growth, {Signal.GPU_MEMORY: 30 * GIB}, processes or {}
    )


def watched(before, after, in_container=False):
    gpus = CommandGpus(GpuDrain((before,)), {}, in_container=in_container)
    (reading,) = gpus.read(GpuDrain((after,)), 1.0, {OURS})
    return reading if gpus.claimed else None


@pytest.mark.parametrize(
    ("names", "models", "claimed"),
    [("1,2", "AAA", {1, 2}), ("GPU-2a", "ABA", {2}), ("0,-1,2", "AAA", {0}), ("", "AAA", set()), ("0", "ABA", set())],
)
def test_named_gpus(names, models, claimed):
    drain = GpuDrain(tuple(sample(index, model=model) for index, model in enumerate(models)))
    gpus = CommandGpus(drain, {"CUDA_VISIBLE_DEVICES": names}, in_container=False)
    assert gpus.claimed == {f"GPU-{index}abc" for index in claimed}


@pytest.mark.parametrize(
    ("environment", "allocated", "claimed"),
    [({"CUDA_VISIBLE_DEVICES": "0"}, None, False), ({}, 1, False), ({"CUDA_VISIBLE_DEVICES": "GPU-0a"}, None, True)],
)
def test_beside_an_instinct_card_no_number_makes_an_nvidia_card_the_commands(environment, allocated, claimed):
    drain = GpuDrain((GpuSample(Device("GPU-0abc", 0, 0, "A100", among_others=True), {}, {}, {}),))
    assert bool(CommandGpus(drain, environment, in_container=False, allocated=allocated).claimed) == claimed


def test_a_neighbours_gpu_is_not_the_commands():
    assert not watched(sample(), sample(busy=1, processes={os.getpid(): GIB}), in_container=True)
    assert not watched(sample(), sample(busy=1, processes={OUTSIDE: GIB}))
    assert not watched(sample(busy=1), sample(busy=1))
    assert not watched(sample(processes={OUTSIDE: GIB}), sample(processes={OUTSIDE: GIB}), in_container=True)


def test_where_process_ids_do_not_tell_what_arrives_is_the_commands():
    assert watched(sample(), sample(busy=1))
    assert watched(sample(), sample(processes={OUTSIDE: GIB}), in_container=True)


@pytest.mark.parametrize(("theirs", "shared"), [(20 * GIB, True), (None, True), (300 * MIB, False)])
def test_beside_others_the_memory_is_the_commands_own(theirs, shared):
    reading = watched(sample(), sample(processes={OURS: 2 * GIB, OUTSIDE: theirs}))
    assert (reading.shared, reading.values[Signal.GPU_MEMORY]) == (shared, 2 * GIB)


@pytest.mark.parametrize(
    ("environment", "claimed"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, {0, 2}),
        ({"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, {2}),
        ({"ROCR_VISIBLE_DEVICES": "GPU-1f,9,0"}, {1}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {1}),
        ({"ROCR_VISIBLE_DEVICES": ""}, set()),
    ],
)
def test_named_amd_gpus(environment, claimed):
    devices = [Device(f"AMD-{n}f-0000:0{n}:00.0", n, 128 + n, "AMD Instinct MI210") for n in range(3)]
    drain = GpuDrain(tuple(GpuSample(device, {}, {}, {}) for device in devices))
    assert CommandGpus(drain, environment, in_container=False).claimed == {devices[n].uuid for n in claimed}
