"""What each scheduler's folder provides, as `ADAPTER` in its adapter.py."""

from collections.abc import Callable

from msgspec import Struct

from jobwarden.config.agent import AgentConfig
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.schedulers.base import AccountedRun, Scheduler
from jobwarden.schedulers.inside import Inside
from jobwarden.schedulers.node import NodeScheduler


class Adapter(Struct, frozen=True, kw_only=True):
    scheduler: Callable[[SchedulerConfig], Scheduler]
    node: Callable[[AgentConfig], NodeScheduler]
    inside: Inside  # for `why` and `run`
    # For `doctor`, given a timeout. Every name under a selector's key, or None if there is no such list.
    known_names: Callable[[str, float], set[str] | None]
    # Likewise: each account that has a parent, and that parent.
    sub_accounts: Callable[[float], list[tuple[str, str]]] = lambda _: []
    # For `assess` and `replay`, given a timeout, two Unix times, and whether `Job.interactive` is needed.
    # Everyone's runs that held nodes between those times, ended or not.
    runs_during: Callable[[float, float, float, bool], list[AccountedRun]] | None = None
