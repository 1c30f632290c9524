"""Picks the node's GPU source, for the agent, `doctor` and `run`."""

import os

from jobwarden.probes.amd.cards import has_instinct_card
from jobwarden.probes.amd.source import AmdSource
from jobwarden.probes.guard import GuardedSource
from jobwarden.probes.nvml.source import NvmlSource

NVIDIA_DRIVER = "/dev/nvidiactl"


def open_gpu_source() -> GuardedSource:
    """AMD's on a node with an Instinct card and no NVIDIA driver. Either driver may load later."""
    return AmdSource() if not os.path.exists(NVIDIA_DRIVER) and has_instinct_card() else NvmlSource()
