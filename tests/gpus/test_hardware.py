"""`pytest -m gpu`: known loads on a real card, which nothing else may be using."""

import contextlib
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.metrics import Signal
from jobwarden.probes.nvml.source import NvmlSource

pytestmark = pytest.mark.gpu

SECONDS = 20
SETTLING = 3


@pytest.fixture(scope="module")
def source():
    with contextlib.closing(NvmlSource(first_deadline=120)) as source:
        yield source


@pytest.fixture(scope="module")
def card(source):
    drain = source.drain()
    cards = [sample for sample in drain.samples if sample.device.card is None]
    if not cards:
        pytest.skip(f"needs an NVIDIA GPU that is not in MIG mode ({drain.problem or 'found none'})")
    return min(cards, key=lambda sample: len(sample.processes or ())).device.uuid


@contextlib.contextmanager
def load(card, duty, kind):
    if not find_spec("torch"):
        pytest.skip("needs PyTorch to make a load")
    argv = [sys.executable, Path(__file__).with_name("torch_load.py"), str(duty), kind]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": card}
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield
            assert process.poll() is None
        finally:
            process.kill()


def measure(source, card):
    time.sleep(SETTLING)
    source.drain()
    counters = GpuCounters()
    began = ticked = time.monotonic()
    for _ in range(SECONDS):
        time.sleep(1)
        samples = {sample.device.uuid: sample for sample in source.drain().samples}
        now = time.monotonic()
        counters.add(samples.get(card), now - ticked)
        ticked = now
    return counters.totals, ticked - began


@pytest.mark.parametrize("percent", [0, 5, 15, 50, 100])
def test_the_counters_are_within_three_points_of_the_duty(source, card, percent):
    with load(card, percent / 100, "tensor") if percent else contextlib.nullcontext():
        totals, elapsed = measure(source, card)
    assert 100 * totals[Signal.GPU_BUSY] / totals[Signal.GPU_OBSERVED] == pytest.approx(percent, abs=3)
    assert totals[Signal.GPU_OBSERVED] > 0.95 * elapsed


def test_gpm_tells_fp32_from_tensor_work(source, card):
    shares = {}
    for kind in ("fp32", "tensor"):
        with load(card, 1, kind):
            totals, _ = measure(source, card)
        if Signal.GPU_PROFILED not in totals:
            pytest.skip("needs GPM, which Hopper and later cards have")
        shares[kind] = {signal: total / totals[Signal.GPU_PROFILED] for signal, total in totals.items()}
    assert shares["fp32"][Signal.GPU_FP32] > 0.3
    assert shares["fp32"][Signal.GPU_TENSOR] < 0.05
    assert shares["tensor"][Signal.GPU_TENSOR] > 0.3
    assert shares["tensor"][Signal.GPU_FP32] < 0.1
    assert all(share[Signal.GPU_SM_ACTIVE] > 0.5 for share in shares.values())
