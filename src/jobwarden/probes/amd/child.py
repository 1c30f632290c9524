"""The process that reads the files of AMD's driver."""

import time

from jobwarden.probes.amd.sampler import AmdSampler
from jobwarden.probes.amd.sysfs import sysfs_root
from jobwarden.probes.guard_child import serve

if __name__ == "__main__":
    serve(AmdSampler(sysfs_root(), time.monotonic))
