"""Picks the node-side adapter for this cluster's scheduler."""

from jobwarden.config.agent import AgentConfig
from jobwarden.schedulers.connect import detect_kind
from jobwarden.schedulers.lsf.node import LsfNode
from jobwarden.schedulers.node import NodeScheduler
from jobwarden.schedulers.slurm.node import SlurmNode


def connect_node(config: AgentConfig) -> NodeScheduler:
    """With no scheduler's commands installed, Slurm's cgroups and prolog files still tell a lot."""
    if detect_kind(config.scheduler) == "lsf":
        return LsfNode(config.gpu_numbering, config.node_name)
    return SlurmNode(config)
