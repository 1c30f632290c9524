"""Picks the node's GPU source, for the agent, `doctor` and `run`."""

import os

from jobwarden.probes.amd.cards import has_instinct_card, nvidia_cards
from jobwarden.probes.amd.source import AmdSource
from jobwarden.probes.amd.sysfs import sysfs_root
from jobwarden.probes.guard import GuardedSource
from jobwarden.probes.nvml.source import NvmlSource

NVIDIA_DRIVER = "/dev/nvidiactl"


def open_gpu_source() -> GuardedSource:
    """AMD's on a node with an Instinct card, unless it has NVIDIA's driver or a compute card of NVIDIA's.

    Either driver may load later.
    """
    if os.path.exists(NVIDIA_DRIVER) or not has_instinct_card() or nvidia_cards(sysfs_root(), compute_only=True):
        return NvmlSource()
    return AmdSource()
