"""Picks the adapter for this cluster's scheduler."""

import shutil
from typing import Literal

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import UsageError
from jobwarden.schedulers.base import Scheduler


def detect_kind(config: SchedulerConfig) -> Literal["slurm", "lsf"] | None:
    """Slurm comes first, since it ships look-alikes of LSF's commands."""
    if config.kind:
        return config.kind
    return "slurm" if shutil.which("squeue") else "lsf" if shutil.which("bjobs") else None


def connect(config: SchedulerConfig) -> Scheduler:
    """Asks the scheduler nothing yet, so it succeeds while the scheduler is down."""
    match detect_kind(config):
        case "slurm":
            from jobwarden.schedulers.slurm.scheduler import Slurm

            return Slurm(config)
        case "lsf":
            from jobwarden.schedulers.lsf.scheduler import Lsf

            return Lsf(config)
    raise UsageError("found no scheduler: neither squeue (Slurm) nor bjobs (LSF) is on PATH")
