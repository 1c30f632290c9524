"""The cycles that `replay` plays, from the ledger or from Prometheus."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from jobwarden.evaluator.replay.player import PastCycle
from jobwarden.ledger.reader import Reader
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.readings import Mapping, Reading
from jobwarden.policy.extension import TOKEN
from jobwarden.telemetry.history import PastReadings

SAME_START = 600.0  # seconds by which two estimates of one run's start may differ


def from_ledger(ledger: Reader, cycle_ids: Iterable[int]) -> Iterator[PastCycle]:
    jobs: dict[int, Job] = {}
    for cycle_id in cycle_ids:
        if (frame := ledger.frame(cycle_id)) is None:
            continue  # pruned since it was listed
        before, jobs, runs = jobs, {}, []
        for seen in frame.sightings:
            if job := before.get(seen.run_id) or ledger.job(seen.run_id):
                jobs[seen.run_id] = job
                comment = " ".join(f"{TOKEN}{seconds:.3f}s" for seconds in seen.requests)
                then = replace(
                    job, state=seen.state, elapsed=seen.elapsed, last_suspend=seen.last_suspend, comment=comment
                )
                runs.append((seen.run_id, then, seen.readings))
        yield PastCycle(
            frame.tick, frame.wall, runs, frame.paused, frame.resumed, frame.waiting, frame.stopped, frame.protections
        )


def from_prometheus(snapshots: Iterable[PastReadings], ledger: Reader | None) -> Iterator[PastCycle]:
    """The ledger, where it knows the run, supplies what only the scheduler could tell."""
    known: dict[tuple[str, int | None], tuple[int, Job, bool]] = {}
    for snapshot in snapshots:
        runs = []
        for raw_id, readings in snapshot.readings.items():
            key, age = (raw_id, readings[0].restarts), max(reading.clock for reading in readings)
            if key not in known:
                recorded = ledger and ledger.run_started_near(raw_id, snapshot.wall - age, SAME_START)
                job = recorded.job if recorded else _guessed(raw_id, snapshot.owners[raw_id], snapshot.wall - age)
                known[key] = len(known), job, not recorded
            run_id, job, guessed = known[key]
            nodes = _nodes(job, readings) if guessed else job.nodes
            unproven = guessed and any(reading.mapping is Mapping.UNPROVEN for reading in readings)
            job = replace(job, state=State.RUNNING, elapsed=age, nodes=nodes, last_suspend=None)
            known[key] = run_id, job, guessed
            runs.append((run_id, replace(job, unlisted_gpus=True) if unproven else job, readings))
        # Whether jobs were waiting is not recorded there, so it is assumed.
        yield PastCycle(snapshot.wall, snapshot.wall, runs, waiting=frozenset(job.partition for _, job, _ in runs))


def _guessed(raw_id: str, owner: tuple[str, str, str], started: float) -> Job:
    user, account, partition = owner
    return Job(
        jobid=raw_id,
        raw_id=raw_id,
        user=user,
        account=account,
        partition=partition,
        state=State.RUNNING,
        started=started,
        elapsed=0,
    )


def _nodes(job: Job, readings: list[Reading]) -> tuple[Allocation, ...]:
    """Every node that the job was ever seen on, so that a silent one is not forgotten."""
    nodes = {allocation.node: allocation for allocation in job.nodes}
    for reading in readings:
        if reading.gpus or reading.node not in nodes:
            nodes[reading.node] = Allocation(reading.node, gpus=tuple(gpu.index for gpu in reading.gpus))
    return tuple(nodes.values())
