"""The two views of /metrics that the evaluator reads."""

from collections.abc import Set

import msgspec
from msgspec.structs import replace

from jobwarden.agent.evaluators import Evaluators
from jobwarden.agent.job_usage import JobUsage
from jobwarden.agent.snapshot import Snapshot
from jobwarden.model.agent_views import MOST_JOBS_ASKED, AgentUsage, ReadingsView, UsageView
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, with_signals
from jobwarden.model.usage import Measured, Tally

Query = dict[str, list[str]]


def readings_view(snapshot: Snapshot, query: Query) -> bytes:
    signals = _signals(query)
    readings = {
        job.jobid: with_signals(replace(job.reading, values=job.reading.values | snapshot.values), signals)
        for job in snapshot.jobs
    }
    if "amd" not in query.get("knows", ()):
        readings |= {jobid: replace(one, mapping=Mapping.UNPROVEN) for jobid, one in readings.items() if one.on_amd}
    return msgspec.msgpack.encode(ReadingsView(snapshot.cluster, snapshot.node, readings))


def usage_view(usage: JobUsage, cluster: str, node: str, wall: float, query: Query, evaluators: Evaluators) -> bytes:
    signals, jobids = _signals(query), query.get("job", [])
    if len(jobids) > MOST_JOBS_ASKED:
        raise UsageError(f"ask for at most {MOST_JOBS_ASKED} jobs at a time")
    runs = {
        jobid: [_with_signals(run, signals, live=usage.is_live(jobid, run)) for run in usage.runs_of(jobid)]
        for jobid in dict.fromkeys(jobids)
    }
    others = evaluators.since_last_request(query.get("evaluator", [""])[0])
    return msgspec.msgpack.encode(UsageView(cluster, node, wall, runs, others))


def _signals(query: Query) -> frozenset[Signal]:
    """A name from a later release is passed over."""
    names = set(",".join(query.get("signals", ())).split(","))
    return frozenset(signal for signal in Signal if signal in names)


def _with_signals(run: AgentUsage, signals: Set[Signal], *, live: bool) -> AgentUsage:
    def kept(measured: Measured) -> dict[Signal, Tally]:
        return {signal: tally for signal, tally in measured.tallies.items() if signal in signals}

    gpus = {uuid: replace(gpu, tallies=kept(gpu)) for uuid, gpu in run.usage.gpus.items()}
    usage = replace(run.usage, tallies=kept(run.usage), gpus=gpus)
    return replace(run, usage=usage, last=with_signals(run.last, signals), live=live)
