"""Of the replicas and targets that speak of a job on a node, chooses one; or none, if they contradict each other."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

from msgspec.structs import replace

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import ROUNDING, Reading, Readings
from jobwarden.telemetry.series_groups import Ambiguous, Scrape, SeriesGroup, newest_scrape, values_at


def choose_readings(
    groups: Iterable[SeriesGroup], began: float = 0.0, answered: float = 0.0
) -> tuple[Readings, set[str]]:
    """The readings, and the nodes on which some were left out as contradictory.

    The read `began`, and was `answered`, at these times of the samples' clock.
    """
    jobs: dict[tuple[str, str], list[SeriesGroup]] = defaultdict(list)
    instances: dict[str, set[str]] = defaultdict(set)
    node_groups: dict[tuple[str, ...], SeriesGroup] = {}
    for group in groups:
        instances[group.node].add(group.instance)
        if group.jobid:
            jobs[group.jobid, group.node].append(group)
        else:
            node_groups[group.source] = group
    readings: Readings = {}
    disputed: set[str] = set()
    for (jobid, node), candidates in sorted(jobs.items()):
        try:
            if scrape := choose_scrape(candidates, instances[node]):
                if node_group := node_groups.get(scrape.group.source):
                    scrape.reading.values.update(values_at(node_group, scrape.time)[0][""])
                readings.setdefault(jobid, []).append(replace(scrape.reading, age=began - min(scrape.time, answered)))
        except Ambiguous:
            disputed.add(node)
    return readings, disputed


def choose_scrape(candidates: list[SeriesGroup], instances: set[str]) -> Scrape | None:
    """The newest of the chosen group. `instances` are the targets that speak of the node. Raises Ambiguous."""
    if len(candidates) == 1 == len(instances):
        return newest_scrape(candidates[0])
    scrapes = [scrape for group in candidates if (scrape := newest_scrape(group))]
    if not scrapes:
        return None
    # Two targets are one agent under two addresses only if both tell the same story.
    if {scrape.group.instance for scrape in scrapes} != instances:
        raise Ambiguous
    if not all(_one_agent(a.reading, b.reading) for a, b in combinations(scrapes, 2)):
        raise Ambiguous
    # The first by label, so that the choice holds from cycle to cycle, until it falls two scrapes behind.
    return min(scrapes, key=lambda scrape: (_is_behind(scrape, scrapes), scrape.group.source))


def _is_behind(scrape: Scrape, others: list[Scrape]) -> bool:
    own = scrape.clock_samples[-1].time
    return any(len(other.clock_samples) > 1 and other.clock_samples[-2].time > own for other in others)


def _one_agent(a: Reading, b: Reading) -> bool:
    earlier, later = (a, b) if a.clock <= b.clock else (b, a)
    before = {gpu.gpu: gpu.values for gpu in earlier.gpus}
    growth = (
        gpu.values[signal] - before[gpu.gpu][signal]
        for gpu in later.gpus
        for signal in (Signal.GPU_BUSY, Signal.GPU_OBSERVED)
        if signal in gpu.values and signal in before.get(gpu.gpu, ())
    )
    elapsed = later.clock - earlier.clock
    return (
        a.epoch == b.epoch
        and a.mapping is b.mapping
        and all(-ROUNDING <= grown <= elapsed + ROUNDING for grown in growth)
    )
