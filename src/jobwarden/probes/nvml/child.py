"""The process that holds NVIDIA's driver."""

import time

from jobwarden.probes.guard_child import serve
from jobwarden.probes.nvml.sampler import Sampler

if __name__ == "__main__":
    serve(Sampler(time.monotonic))
