"""As much of an old PyTorch as the load calls. Its GPU is the folder $STAND_IN_GPU, which `FakeTorch` watches."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

__version__ = "0.0+stand-in"
float16 = "float16"

_GPU = Path(os.environ["STAND_IN_GPU"])
_KERNEL = 0.005
_WAIT = 1.25  # of the work's time, so that even a full load leaves the stand-in time to catch up
_queued = _done = 0.0


class Event:
    def __init__(self, *, enable_timing):
        assert enable_timing

    def record(self):
        self.at = _queued

    def synchronize(self):
        global _done
        time.sleep((self.at - _done) * _WAIT)
        _done = self.at
        (_GPU / "draft").write_text(f"{os.getpid()} {_done}")
        (_GPU / "draft").replace(_GPU / "done")
        while not (_GPU / "seen").exists():
            time.sleep(0.05)

    def elapsed_time(self, end):
        assert end.at <= _done, "the event has not completed"
        return (end.at - self.at) * 1000


def mm(left, right, *, out):
    global _queued
    if (_GPU / "broken").exists():
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging, try again.")
    _queued += _KERNEL


def randn(*size, device, dtype):
    return size


def empty_like(tensor):
    return tensor


def _device_count():
    return int((_GPU / "count").read_text())


cuda = SimpleNamespace(
    Event=Event,
    device_count=_device_count,
    is_available=lambda: _device_count() > 0,
    get_device_properties=lambda device: SimpleNamespace(),
)
