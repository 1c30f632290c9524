"""What each scheduler's folder provides, as `ADAPTER` in its adapter.py."""

from collections.abc import Callable

from msgspec import Struct

from jobwarden.config.agent import AgentConfig
from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.schedulers.base import Scheduler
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
