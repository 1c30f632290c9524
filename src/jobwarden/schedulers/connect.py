"""Picks the adapter for this cluster's scheduler."""

import os
import shutil
from importlib import import_module

from jobwarden.config.agent import AgentConfig
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.schedulers import DEFAULT_SCHEDULER, NONE_ON_PATH, SCHEDULERS
from jobwarden.schedulers.adapter import Adapter
from jobwarden.schedulers.base import Scheduler
from jobwarden.schedulers.inside import Share
from jobwarden.schedulers.node import NodeScheduler


def detect_kind(config: SchedulerConfig) -> str | None:
    """The configured scheduler, or else the first whose command is on PATH."""
    return config.kind or next((kind for kind, facts in SCHEDULERS.items() if shutil.which(facts.command)), None)


def adapter_for(kind: str) -> Adapter:
    """`kind` is a key of SCHEDULERS."""
    adapter: Adapter = import_module(f"jobwarden.schedulers.{kind}.adapter").ADAPTER
    return adapter


def connect(config: SchedulerConfig) -> Scheduler:
    """Asks the scheduler nothing yet, so it succeeds while the scheduler is down."""
    if not (kind := detect_kind(config)):
        raise UsageError(f"found no scheduler: {NONE_ON_PATH}")
    return adapter_for(kind).scheduler(config)


def own_share() -> Share | None:
    """What the job that this process runs in gives it, if there is one."""
    kinds = (kind for kind, facts in SCHEDULERS.items() if facts.job_variable in os.environ)
    return next(filter(None, (adapter_for(kind).inside.share(os.environ) for kind in kinds)), None)


def connect_node(config: AgentConfig) -> NodeScheduler:
    """Works with no scheduler's commands installed, from the default scheduler's cgroups and prolog files."""
    return adapter_for(detect_kind(config.scheduler) or DEFAULT_SCHEDULER).node(config)
