"""Ray tasks. Each is waited for before the next is sent. Fixed: two are sent at a time.

`threads` runs one task under `num_cpus=1`, whose threads Ray does not limit, and `one-thread` limits them.
`actors` keeps two actors at work.
"""

import os
import tempfile
from pathlib import Path

from common import FIXED, VARIANT, measure, python_work, repeat

# The second keeps Ray on the loopback, on Linux too.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
os.environ["PYTHONPATH"] = os.path.dirname(__file__)
THREADS = {"threads": 2, "one-thread": 1}.get(VARIANT)
if THREADS:
    os.environ["OMP_NUM_THREADS"] = str(THREADS)

import ray  # noqa: E402


@ray.remote
def simulate():
    return python_work(5_000_000)


@ray.remote
def multiply(until):
    import numpy

    matrix = numpy.ones((1000, 1000))
    return repeat(lambda: matrix @ matrix, until)


@ray.remote
class Simulator:
    def run(self, until):
        return repeat(python_work, until)


with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a longer path would not do for Ray's sockets
    # Without this file, Ray asks the clouds' metadata servers where it runs, although its statistics are off.
    os.environ["HOME"] = folder
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    ray.init(
        address="local",
        num_cpus=1 if THREADS else 2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
    )
    if THREADS:
        measure(lambda until: ray.get(multiply.remote(until)))
    elif VARIANT == "actors":
        actors = [Simulator.remote() for _ in range(2)]
        measure(lambda until: sum(ray.get([actor.run.remote(until) for actor in actors])))
    else:
        width = 2 if FIXED else 1
        measure(lambda until: width * repeat(lambda: ray.get([simulate.remote() for _ in range(width)]), until))
    ray.shutdown()
