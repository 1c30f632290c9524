"""Brings runs' usage up to date: copies an agent's where it covers the whole run, and else folds readings."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from jobwarden.ledger.records import RunRecord
from jobwarden.measure.usage import adopt, fold
from jobwarden.model.agent_views import AgentUsage
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Reading
from jobwarden.model.units import HOUR, MINUTE
from jobwarden.model.usage import NodeUsage
from jobwarden.telemetry.base import AgentAnswer, Store, UsageSources

SLACK = 2 * MINUTE  # by which the scheduler's and an agent's times for one event may differ
TIGHT_SLACK = 5.0  # where no restart count tells two runs of a job apart
END_NOTICED_WITHIN = 3.0
LONGEST_STORE_DELAY = 15 * MINUTE
MOST_A_QUERY = 300  # nodes and GPUs of jobs
MOST_HOURS_A_QUERY = 150  # their number times the span, which makes some 600,000 samples


class Collected(NamedTuple):
    """By run id."""

    incomplete: set[int]  # ended, and a node may yet have more
    sampled: set[int]  # live, and what is not read in time is lost, since neither an agent nor a store keeps it


class _Unit(NamedTuple):
    """A run on a node."""

    run: RunRecord
    node: str
    size: int  # one, and one for each GPU


def collect(
    runs: list[RunRecord], sources: UsageSources, now: float, until: float, between: Callable[[], None] = lambda: None
) -> Collected:
    """Changes the runs in place. Raises TelemetryError if the store fails, and they then hold what was got.

    The store is read up to `until`. `between` is called between two of its queries.
    """
    units = [_Unit(run, held.node, 1 + len(held.gpus)) for run in runs for held in run.job.nodes]
    jobs_on = defaultdict(set)
    for unit in units:
        jobs_on[unit.node].add(unit.run.job.raw_id)
    answers = sources.agents.usage(jobs_on) if sources.agents else {}
    result, rest = Collected(set(), set()), []
    for unit in units:
        if not _copy(unit, answers.get(unit.node), now, result):
            rest.append(unit)
    try:
        scraped_to = _fold_store(rest, sources.store, until, between) if sources.store else {}
        for unit in rest:
            run, answer = unit.run, answers.get(unit.node)
            has_end = bool(answer and _fold_newest(unit, answer))
            if run.job.live:
                if not sources.store:
                    result.sampled.add(run.id)
            elif not has_end and _may_get_more(unit, answer, sources, scraped_to, now, until):
                result.incomplete.add(run.id)
    finally:
        for run in runs:
            _add_what_the_cycles_saw(run)
    return result


def _copy(unit: _Unit, answer: AgentAnswer | None, now: float, result: Collected) -> bool:
    """Takes the agent's usage, and returns True, if it covers the whole run and nothing else."""
    run = unit.run
    if answer is None or run.progress.suspensions or run.job.last_suspend or len(found := _own(run, answer)) != 1:
        return False  # an agent does not know of suspensions, and counts them as idle time
    (own,), known = found, run.usage.nodes.get(unit.node)
    if own.first_read > SLACK or (own.usage.read_at or 0) + answer.skew > _end(run) + SLACK:
        return False
    if known and _covered(known) > _covered(own.usage) + SLACK:
        return False
    late = max(own.started + answer.skew - run.job.started, 0)
    adopt(run.usage, unit.node, own.usage, own.step, late=late, skew=answer.skew)
    if own.live and now < _end(run) + END_NOTICED_WITHIN and not run.job.live:
        result.incomplete.add(run.id)
    return True


def _own(run: RunRecord, answer: AgentAnswer) -> list[AgentUsage]:
    """Of the runs that the agent has under this job's id."""
    return [own for own in answer.runs.get(run.job.raw_id, ()) if _belongs(run, own.last, own.started + answer.skew)]


def _belongs(run: RunRecord, reading: Reading, wall: float) -> bool:
    """Whether this run was on the node at that time, and is the one that was read."""
    counted = None not in (reading.restarts, run.job.restarts)
    slack = SLACK if counted else TIGHT_SLACK
    latest = _end(run) + (slack if counted or not run.progress.gone_by else 0)  # the next run may start at `gone_by`
    return run.job.started - slack <= wall <= latest and (not counted or reading.restarts == run.job.restarts)


def _fold_newest(unit: _Unit, answer: AgentAnswer) -> bool:
    """Folds the agent's last readings of the run. Returns whether the last is of the run's end."""
    run, known = unit.run, unit.run.usage.nodes.get(unit.node)
    if run.job.live:
        if reading := answer.live.get(run.job.raw_id):
            _fold(run, reading, answer.at)
        return False
    own = _own(run, answer) or [
        each for each in answer.runs.get(run.job.raw_id, ()) if known and each.last.epoch == known.epoch
    ]
    for each in own:
        if (wall := (each.usage.read_at or 0) + answer.skew) <= _end(run) + SLACK:
            _fold_end(run, replace(each.last, node=unit.node), wall)
    return bool(own) and not own[-1].live


def _may_get_more(
    unit: _Unit,
    answer: AgentAnswer | None,
    sources: UsageSources,
    scraped_to: dict[str, float],
    now: float,
    until: float,
) -> bool:
    end = _end(unit.run) + END_NOTICED_WITHIN
    if sources.store:
        return scraped_to.get(unit.node, 0) < end and until < end + LONGEST_STORE_DELAY
    return bool(sources.agents) and (answer is None or now < end)


def _fold_store(units: list[_Unit], store: Store, until: float, between: Callable[[], None]) -> dict[str, float]:
    """Returns when each node was last scraped, as far as was read."""
    scraped_to: dict[str, float] = {}
    for batch in _batches(units, until):
        start = min(_resume_at(unit, until) for unit in batch)
        end = min(max(_end(unit.run) for unit in batch) + SLACK + store.lookback, until)
        span = min(MOST_HOURS_A_QUERY / sum(unit.size for unit in batch), 6) * HOUR
        while start < end:
            between()
            stop = min(start + span, end)
            stored = store.read({(unit.run.job.raw_id, unit.node) for unit in batch}, start, stop)
            for unit in batch:
                run, since = unit.run, _resume_at(unit, until)
                for wall, reading in stored.live.get((run.job.raw_id, unit.node), ()):
                    if wall > since and _belongs(run, reading, wall):
                        _fold(run, reading, wall)
                for wall, reading in () if run.job.live else stored.ended.get((run.job.raw_id, unit.node), ()):
                    if _is_end_of(unit, reading, wall):
                        _fold_end(run, reading, min(wall, _end(run)))
            scraped_to |= {node: max(wall, scraped_to.get(node, 0)) for node, wall in stored.scraped_to.items()}
            start = stop
    for unit in units:
        unit.run.usage.searched_to = min(until - LONGEST_STORE_DELAY, _end(unit.run))
    return scraped_to


def _batches(units: list[_Unit], until: float) -> Iterator[list[_Unit]]:
    """Units that share a query go back about equally far."""
    by_reach = defaultdict(list)
    for unit in units:
        by_reach[int(max(until - _resume_at(unit, until), 0) / (10 * MINUTE)).bit_length()].append(unit)
    for alike in by_reach.values():
        batch, size = [], 0
        for unit in alike:
            batch.append(unit)
            if (size := size + unit.size) >= MOST_A_QUERY:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _resume_at(unit: _Unit, until: float) -> float:
    run, known = unit.run, unit.run.usage.nodes.get(unit.node)
    read_at = (known.read_at or run.job.started + known.clock + known.offset) if known else run.job.started - SLACK
    return max(read_at, min(run.usage.searched_to, until - LONGEST_STORE_DELAY))


def _is_end_of(unit: _Unit, reading: Reading, wall: float) -> bool:
    run, known = unit.run, unit.run.usage.nodes.get(unit.node)
    if known:
        return known.epoch == reading.epoch  # another's counters could not be added, and may be the next run's
    fits = reading.clock <= _end(run) - run.job.started + TIGHT_SLACK and wall >= (run.job.ended or 0)
    return fits and _belongs(run, reading, _end(run))


def _fold(run: RunRecord, reading: Reading, wall: float) -> None:
    known = run.usage.nodes.get(reading.node)
    if not (known and known.read_at and wall < known.read_at and reading.epoch != known.epoch):
        fold(run.usage, run.progress.job_at(run.job, wall), [reading], wall)


def _fold_end(run: RunRecord, reading: Reading, wall: float) -> None:
    """The scheduler's last word on a suspension comes with the job's end, which may be later than the reading."""
    last = run.progress.suspensions[-1].until if run.progress.suspensions else None
    _fold(run, reading, max(wall, last or 0))


def _add_what_the_cycles_saw(run: RunRecord) -> None:
    sharers = {(node, index): count for node, index, count in run.progress.sharers}
    for name, node in run.usage.nodes.items():
        for gpu in node.gpus.values():
            gpu.sharers = max(gpu.sharers, sharers.get((name, gpu.index), 1))
    # A job that left the queue unseen ran for at least as long as it was read.
    last_read = max((node.read_at or 0 for node in run.usage.nodes.values()), default=0)
    if (gone_by := run.progress.gone_by) and run.job.ended and (ended := min(last_read, gone_by)) > run.job.ended:
        run.job = replace(run.job, ended=ended, elapsed=run.job.elapsed + ended - run.job.ended)


def _end(run: RunRecord) -> float:
    """The latest that the run can have ended."""
    return inf if run.job.live else run.progress.gone_by or run.job.ended or run.job.started + run.job.elapsed


def _covered(node: NodeUsage) -> float:
    return tally.seconds if (tally := node.tallies.get(Signal.CPU)) else 0.0
