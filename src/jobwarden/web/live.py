"""The jobs that are warned or idle now, among those that a filter selects."""

from typing import NamedTuple

from jobwarden.ledger.queries import live_verdicts
from jobwarden.ledger.reader import Reader
from jobwarden.report.overview import Flagged, count_idle_gpus, count_unjudged_jobs, idle_jobs, warned_jobs
from jobwarden.web.access import site
from jobwarden.web.filters import Filter


class Live(NamedTuple):
    jobs: int
    warned: list[Flagged]
    idle: list[Flagged]
    idle_gpus: int | None  # None if no rule says when a GPU is idle
    unjudged: int


def live_now(ledger: Reader, wanted: Filter) -> Live:
    rules = frozenset(rule.name for rule in site().config.rules if rule.metric == "gpu_utilization")
    runs = live_verdicts(ledger, wanted.user, wanted.account, wanted.scope)
    idle = idle_jobs(runs, rules)
    idle_gpus = count_idle_gpus(idle) if rules else None
    return Live(len(runs), warned_jobs(runs), idle, idle_gpus, count_unjudged_jobs(runs, rules))
