"""`pytest -m gpu`: known loads on a real GPU, which nothing else may be using. It needs no scheduler and no root."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

from jobwarden.model.metrics import Signal
from jobwarden.probes.gpu_sources import open_gpu_source
from jobwarden.verify.load import TorchLoad
from jobwarden.verify.trial import GpuTrial, device_of
from tests.support.playback import play_and_check

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    with closing(open_gpu_source()) as source:
        drain = source.drain()
    if not drain.samples:
        pytest.skip(f"needs a GPU ({drain.problem or 'found none'})")
    if not find_spec("torch"):
        pytest.skip("needs PyTorch to make a load")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0])


def test_verify_passes_the_driver_and_its_recording_plays_back(tmp_path, monkeypatch):
    recording = tmp_path / "recording.jsonl"
    options = "--driver-only", "--json", f"--python={sys.executable}", f"--record={recording}"
    argv = sys.executable, "-m", "jobwarden", "gpus", "verify", *options
    done = subprocess.run(argv, stdout=subprocess.PIPE, text=True, timeout=550)
    assert done.returncode == 3, done.stdout  # nothing failed, and the agent was not checked
    assert {check["name"]: check["status"] for check in json.loads(done.stdout)["checks"]}["driver"] == "pass"
    play_and_check(recording, tmp_path / "played", monkeypatch)


def test_gpm_tells_fp32_from_tensor_work():
    shares = {}
    for dtype in ("float32", "float16"):
        with closing(TorchLoad(sys.executable, dtype)) as load, closing(open_gpu_source()) as source:
            counted = GpuTrial(load, source, device_of(load.facts, source.drain()), None).run(1, 10)
        if Signal.GPU_PROFILED not in counted.by_driver:
            pytest.skip("needs GPM, which Hopper and later cards have")
        shares[dtype] = {signal: total / counted.busy for signal, total in counted.by_driver.items()}
    assert shares["float32"][Signal.GPU_FP32] > 0.3
    assert shares["float32"][Signal.GPU_TENSOR] < 0.05
    assert shares["float16"][Signal.GPU_TENSOR] > 0.3
    assert shares["float16"][Signal.GPU_FP32] < 0.1
