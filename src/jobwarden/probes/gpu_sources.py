"""The one table of GPU sources, from which the agent, `doctor` and `run` get theirs."""

import os
from collections.abc import Callable
from typing import Protocol

from jobwarden.probes.gpus import GpuSource
from jobwarden.probes.nvml.source import NvmlSource


class DriverSource(GpuSource, Protocol):
    @property
    def pids(self) -> set[int]:
        """The source's child processes, which nobody else may wait for."""


# By the device file that shows the vendor's driver to be loaded.
GPU_SOURCES: dict[str, Callable[[], DriverSource]] = {
    "/dev/nvidiactl": NvmlSource,
}


def open_gpu_source() -> DriverSource:
    """The first source whose driver is loaded. With none, the table's first, since its driver may load later."""
    loaded = [source for device, source in GPU_SOURCES.items() if os.path.exists(device)]
    return (loaded or list(GPU_SOURCES.values()))[0]()
