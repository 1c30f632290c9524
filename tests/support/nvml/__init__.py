"""GPUs for tests: a stand-in libnvidia-ml.so.1 that the real pynvml loads.

    gpus = FakeGpus(directory, count=4)             # one directory a node
    subprocess.Popen(argv, env=os.environ | gpus.env)
    gpus.set(0, utilization=95, memory=8 << 30, pids={1234: 8 << 30})
    first, second = gpus.partition(1, ["3g.40gb", "3g.40gb"])
    gpus.set(first, utilization=90)                 # by UUID

`Gpu` lists the settings. The directory holds all that the library needs, so it can be shared with a guest.
"""

from tests.support.nvml.gpus import HANG, FakeGpus, Gpu

__all__ = ["HANG", "FakeGpus", "Gpu"]
