"""The scheduler's accounts of the past, read a day at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.period import Period
from jobwarden.model.rule import Rule
from jobwarden.model.schedulers import DEFAULT_SCHEDULER
from jobwarden.model.units import DAY, MINUTE
from jobwarden.schedulers.base import AccountedRun, SchedulerError
from jobwarden.schedulers.connect import adapter_for, detect_kind

_SHORTEST_TIMEOUT = 5 * MINUTE  # a busy day takes a database longer than any question of the evaluator


class PastRuns:
    """Every method raises SchedulerError when the scheduler fails."""

    def __init__(self, config: SchedulerConfig, rules: Iterable[Rule]) -> None:
        self._config, self._adapter = config, adapter_for(detect_kind(config) or DEFAULT_SCHEDULER)
        self._interactive = any(each.interactive is not None for rule in rules for each in (rule.match, *rule.exempt))
        self._runs: dict[tuple[str, float], AccountedRun] = {}
        self._read_to = -inf

    def cluster(self) -> str | None:
        """What the scheduler calls it, whatever the file says."""
        with suppress(SchedulerError):
            return self._adapter.scheduler(replace(self._config, cluster=None)).cluster()
        return None

    def why_unusable(self, period: Period) -> str | None:
        """None if the accounts have a run of that period."""
        try:
            return None if any(self._ask(*day) for day in reversed(_days(period))) else "it lists no job of that time"
        except SchedulerError as error:
            return str(error)

    def during(self, start: float, end: float) -> list[AccountedRun]:
        """For one stretch of time after another."""
        self._runs = {key: run for key, run in self._runs.items() if (run.job.ended or inf) > start}
        while self._read_to < end:
            since = max(self._read_to, start)
            self._runs |= {(run.job.raw_id, run.job.started): run for run in self._ask(since, since + DAY)}
            self._read_to = since + DAY
        return [run for run in self._runs.values() if run.job.started < end and (run.job.ended or inf) > start]

    def by_day(self, period: Period) -> Iterator[tuple[float, list[AccountedRun]]]:
        """Each day's end, and the runs that no earlier day had."""
        before: set[tuple[str, float]] = set()
        for since, until in _days(period):
            runs = {(run.job.raw_id, run.job.started): run for run in self._ask(since, until)}
            yield until, [run for key, run in runs.items() if key not in before]
            before = set(runs)

    def _ask(self, since: float, until: float) -> list[AccountedRun]:
        if self._adapter.runs_during is None:
            raise SchedulerError("only Slurm's accounts can be read")
        return self._adapter.runs_during(max(self._config.timeout, _SHORTEST_TIMEOUT), since, until, self._interactive)


def _days(period: Period) -> list[tuple[float, float]]:
    return [(since, min(since + DAY, period.until)) for since in range(int(period.since), int(period.until), DAY)]
