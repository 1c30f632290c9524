"""Notices, couriers and runs for the tests of mail."""

from datetime import UTC, datetime

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.ledger.records import RunRecord
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.finding import Finding
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping
from jobwarden.model.usage import GpuUsage, NodeUsage, PackedTimeline, Tally, Usage
from jobwarden.model.verdict import Measurement, Status, Verdict
from jobwarden.notify.base import Notice
from jobwarden.notify.notifications import Notifications
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals

MONDAY = datetime(2027, 1, 4, 8, tzinfo=UTC).timestamp()
DEADLINE = MONDAY + 59.9999997  # which `datetime` would round up
FINDING = Finding("gpu-unused", "The GPUs were held but not used", "2 GPUs were busy 0% of 1h.", "Drop --gres=gpu:2.")


def configured(server, top=(), **email):
    section = server.config(**{"time_zone": "UTC", "timeout": "1m", **email})
    return convert({"email": section, **dict(top)}, EvaluatorConfig, "test")


def notifications(server, **email):
    return Notifications(configured(server, **email), "grace")


def uuid(number):
    return f"GPU-{number:08x}-7c1e-4b0a-9d3f-5a6b7c8d9e0f"


def notice(jobid="123", kind=Kind.WARN, *, user="ana", name="train", metric="gpu_utilization", number=0, **verdict):
    """A job on three GPUs, of which the first and the last are accused."""
    node = f"gpu{number:02}"
    evidence = tuple(Measurement(node, uuid(3 * number + i), str(i), use, 0, 1) for i, use in enumerate((0.02, 0.9, 0)))
    usual = {"evidence": evidence, "accused": (evidence[0].gpu, evidence[2].gpu), "use": 0.02, "rule": "idle-gpu"}
    usual |= {"deadline": DEADLINE, "extension_left": 14400}
    array = jobid.partition("_")[0] if "_" in jobid else None
    job = Job(jobid=jobid, raw_id="9", user=user, state=State.RUNNING, started=0, elapsed=3600, name=name, array=array)
    action = Action(
        at=MONDAY,
        kind=kind,
        outcome=Outcome.DONE,
        jobid=jobid,
        user=user,
        verdict=Verdict(status=Status.BREACH, reason="", **usual | verdict),
        rule={"metric": metric},
        rule_text="any one GPU is busy under 10% of the time for 1h",
    )
    return Notice(job, action, FINDING, f"https://hpc.example.org/jobs/{jobid}?a=1&b=2")


def save_run(ledger, user, *, ended, hours=10, busy=0.0, verdicts=(), **more):
    """A run on two GPUs and four CPUs, one of which works. `busy=None` is a run that no agent saw."""
    seconds, run_id = hours * 3600, ledger.last_run_id() + 1
    fields = {"jobid": str(100 + run_id), "raw_id": str(100 + run_id), "state": State.COMPLETED, "name": "train"} | more
    nodes = (Allocation("gpu01", 4, ("0", "1")),)
    job = Job(user=user, started=ended - seconds, ended=ended, elapsed=seconds, cpus=4, nodes=nodes, **fields)
    usage = Usage(300)
    if busy is not None:
        tallies = {Signal.GPU_BUSY: _tally(busy, seconds), Signal.GPU_OBSERVED: _tally(1, seconds)}
        gpus = {
            uuid(i): GpuUsage(index=str(i), tallies=tallies, load=PackedTimeline(), memory=PackedTimeline())
            for i in range(2)
        }
        usage.nodes["gpu01"] = NodeUsage(
            gpus=gpus,
            mapping=Mapping.PROVEN,
            tallies={Signal.CPU: _tally(1, seconds)},
            load=PackedTimeline(),
            memory=PackedTimeline(),
        )
    record = RunRecord(run_id, 0, job, usage, RunPolicyState(), list(verdicts))
    with ledger.transaction():
        ledger.add_run(record, totals(job, usage), ended, 0)
    return record


def _tally(rate, seconds):
    return Tally(rate * seconds, seconds, rate, rate * seconds, seconds)
