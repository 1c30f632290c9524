"""A made-up month of a small cluster, so that the pages are full."""

from itertools import count
from random import Random
from typing import Any

from msgspec.structs import replace

from jobwarden.config.loader import convert
from jobwarden.demo.made_up_runs import Load, Plan, gpu_uuid, record_of
from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.evaluator.recorder.suspicions import examine, save_suspicions
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.job import Allocation, Job, State
from jobwarden.model.rule import Rule
from jobwarden.model.units import DAY, GIB, HOUR, MINUTE, format_percent
from jobwarden.model.verdict import Measurement, Status, Verdict
from jobwarden.policy.describe import describe_test
from jobwarden.report.totals import totals

DAYS = 30
LONG_JOB, WIDE_JOB, ARRAY, REQUEUED_JOB, HELD_JOB = "60001", "60002", "60003", "60004", "60005"
HUNG_JOB, DODGING_JOB = "60006", "60007"
PRICES = {"currency": "USD", "cpu_hour": 0.02, "gpu_hour": {"H100": 2.5, "A100": 1.4}}
RULE = convert(
    {"name": "idle-gpu", "metric": "gpu_utilization", "below": "10%", "over": "1h", "cancel_after": "1h"},
    Rule,
    "the demo",
)

# Each user's account, job name, GPUs a job, usual GPU use, and share of jobs that stall.
_USERS = {
    "ana": ("vision", "train-resnet", 4, 0.9, 0.02),
    "ben": ("vision", "slow-start", 2, 0.35, 0.08),
    "cai": ("language", "lost-rank", 8, 0.85, 0.25),
    "dee": ("language", "finetune-7b", 4, 0.8, 0.05),
    "eli": ("language", "eval-suite", 1, 0.22, 0.1),
    "fay": ("chemistry", "gromacs", 1, 0.75, 0.02),
    "gus": ("chemistry", "orca-scan", 0, 0.9, 0.0),
    "hal": ("genomics", "basecall", 2, 0.6, 0.05),
    "ida": ("genomics", "align-reads", 0, 0.12, 0.0),
    "jon": ("physics", "lattice", 8, 0.93, 0.0),
    "kim": ("physics", "notebook", 1, 0.15, 0.4),
    "lou": ("robotics", "ppo-sweep", 1, 0.3, 0.05),
}


def fill_month(ledger: Ledger, now: float) -> None:
    with ledger.transaction():
        _Month(ledger, now).fill()


class _Month:
    def __init__(self, ledger: Ledger, now: float) -> None:
        self._ledger, self._now, self._random = ledger, now, Random(0)
        self._jobids = map(str, count(60010))
        self._actions: list[Action] = []
        self._records: list[RunRecord] = []

    def fill(self) -> None:
        for day in range(DAYS, 0, -1):
            for user in self._random.choices(list(_USERS), k=4 if day % 7 in (2, 3) else 11):
                self._usual_job(user, day * DAY - self._random.uniform(0, 10 * HOUR))
        self._long_job()
        self._wide_job()
        self._array()
        self._requeued_job()
        self._held_job()
        self._hung_job()
        self._dodging_job()
        for kind, ago, detail in (
            (Kind.PAUSE, 9 * DAY + 3 * HOUR, "paused by ops: the file system is being repaired"),
            (Kind.RESUME, 9 * DAY, "resumed by ops"),
            (Kind.PROTECT, 17 * DAY, "account vision is protected for 2d: a conference's deadline"),
        ):
            self._actions.append(
                Action(at=self._now - ago, kind=kind, outcome=Outcome.DONE, detail=detail, actor="ops")
            )
        for action in sorted(self._actions, key=lambda action: action.at):
            self._ledger.save_action(action, 0)
        for record in self._records:
            save_suspicions(self._ledger, record, examine(self._ledger, record, "slurm", DiagnosisSettings()))

    def _usual_job(self, user: str, ago: float) -> None:
        random, (_, _, gpus, use, stalls) = self._random, _USERS[user]
        elapsed, luck = MINUTE * random.randint(200, 800), random.random()
        job = self._job(user, next(self._jobids), ago, elapsed)
        model = "NVIDIA H100 80GB HBM3" if gpus > 2 else "NVIDIA A100-SXM4-80GB"
        if luck < stalls:
            job = replace(job, state=State.CANCELLED)
            self._cancelled(Plan(job, _stops_at(elapsed - 114 * MINUTE, use), model=model, detailed=True))
        elif luck < 2 * stalls:
            quiet = elapsed - 170 * MINUTE
            plan = Plan(job, lambda _, age: 0 if 0 < age - quiet < 80 * MINUTE else use, model=model, detailed=True)
            record = self._add(plan)
            self._act(record, Kind.WARN, job.started + quiet + 54 * MINUTE, min(use / 10, 0.09))
            self._act(record, Kind.ALL_CLEAR, job.started + quiet + 110 * MINUTE, max(use / 2, 0.12))
        else:
            job = replace(job, state=State.FAILED, exit_code=1) if luck > 0.94 else job
            self._add(Plan(job, lambda *_: use, cpu_use=0.7 if gpus else use, memory_use=use * 0.7, model=model))

    def _long_job(self) -> None:
        facts = {"state": State.CANCELLED, "time_limit": 14 * DAY, "name": "pretrain-13b"}
        job = self._job("dee", LONG_JOB, 14 * DAY, 12 * DAY, **facts)
        self._cancelled(Plan(job, _stops_at(job.elapsed - 114 * MINUTE, 0.9), detailed=True))

    def _wide_job(self) -> None:
        def load(gpu: int, age: float) -> float | None:
            return None if gpu // 8 == 2 and 5 * HOUR < age < 5.75 * HOUR else 0 if gpu in (43, 45) else 0.88

        self._add(
            Plan(self._job("jon", WIDE_JOB, 3 * DAY, 8 * HOUR, nodes=_nodes(range(1, 9), 8)), load, detailed=True)
        )

    def _array(self) -> None:
        for task in range(1, 251):
            failed, use = task == 12, 0.02 if task == 77 else self._random.uniform(0.55, 0.65)
            facts = {"array": ARRAY, "raw_id": str(70000 + task), "time_limit": HOUR}
            facts |= {"state": State.FAILED, "exit_code": 1} if failed else {}
            job = self._job("lou", f"{ARRAY}_{task}", 5 * DAY - task * MINUTE, (3 if failed else 15) * MINUTE, **facts)
            self._add(Plan(job, _stops_at(job.elapsed, use)))

    def _requeued_job(self) -> None:
        for run, state in enumerate((State.REQUEUED, State.REQUEUED, State.COMPLETED)):
            job = self._job("ana", REQUEUED_JOB, (3 - run) * DAY, (2 + 3 * run) * HOUR, restarts=run, state=state)
            self._add(Plan(job, lambda *_: 0.9))

    def _held_job(self) -> None:
        job = self._job("cai", HELD_JOB, DAY, 9 * HOUR, state=State.REQUEUED)
        record = self._add(Plan(job, _stops_at(job.elapsed - 119 * MINUTE, 0.85), detailed=True), last_use=0)
        self._act(record, Kind.WARN, record.judged - 65 * MINUTE, 0.085)
        reminder = self._act(record, Kind.WARN, record.judged - 25 * MINUTE, 0)
        reminder.verdict, reminder.detail = replace(_verdict(job, 0), warned=True), f"the reminder: {reminder.detail}"
        self._act(
            record, Kind.SIGNAL, record.judged - 5 * MINUTE, 0
        ).detail = "USR1 was sent, and the job has 5m to save"
        self._act(record, Kind.REQUEUE_HOLD, record.judged, 0)

    def _hung_job(self) -> None:
        """One rank dies, and the others wait for it until the time limit."""
        job = self._job("cai", HUNG_JOB, 2 * DAY, DAY, state=State.TIMEOUT)
        self._add(
            Plan(job, lambda gpu, age: 0 if gpu == 5 and age > 15 * HOUR else 0.9, detailed=True, hangs_at=15 * HOUR)
        )

    def _dodging_job(self) -> None:
        """It spins for 20 minutes after each warning."""

        def spins(age: float) -> bool:
            return age > HOUR and 2 * MINUTE < (age - HOUR) % (80 * MINUTE) <= 22 * MINUTE

        job = self._job("kim", DODGING_JOB, 4 * DAY, 270 * MINUTE)
        plan = Plan(job, lambda _, age: 0.9 * spins(age), detailed=True, gpu_memory=lambda age: 0.6 * GIB * spins(age))
        record = self._add(plan)
        for turn in range(3):
            warned = job.started + HOUR + turn * 80 * MINUTE
            self._act(record, Kind.WARN, warned, 0.09 if turn else 0)
            self._act(record, Kind.ALL_CLEAR, warned + 9 * MINUTE, 0.11)

    def _job(self, user: str, jobid: str, ago: float, elapsed: float, **facts: Any) -> Job:
        account, name, gpus, _, _ = _USERS[user]
        job = Job(
            jobid=jobid,
            raw_id=jobid,
            user=user,
            account=account,
            name=name,
            partition="gpu" if gpus else "cpu",
            state=State.COMPLETED,
            started=self._now - ago,
            ended=self._now - ago + elapsed,
            elapsed=elapsed,
            time_limit=DAY,
            nodes=_nodes([self._random.randint(2, 16)], gpus),
        )
        job = replace(job, **facts)
        cpus = sum(node.cpus or 0 for node in job.nodes)
        return replace(job, cpus=cpus, memory_bytes=4 * cpus * GIB)

    def _add(self, plan: Plan, last_use: float | None = None) -> RunRecord:
        record = record_of(plan, self._ledger.new_run_id(), self._random)
        sums = totals(record.job, record.usage)
        if (use := sums.gpu_utilization if last_use is None else last_use) is not None:
            record.verdicts = [_verdict(record.job, use)]
        self._ledger.add_run(record, sums, record.judged, 0)
        self._records.append(record)
        return record

    def _cancelled(self, plan: Plan) -> None:
        record = self._add(plan, last_use=0)
        self._act(record, Kind.WARN, record.judged - HOUR, min((plan.load(0, 0) or 0) / 10, 0.09))
        self._act(record, Kind.CANCEL, record.judged, 0)

    def _act(self, record: RunRecord, kind: Kind, at: float, use: float) -> Action:
        job = record.job
        action = Action(at=at, kind=kind, outcome=Outcome.DONE, run_id=record.id, jobid=job.jobid, user=job.user)
        action.verdict, action.rule, action.rule_text = _verdict(job, use), RULE.as_json(), describe_test(RULE)
        action.verdict = replace(action.verdict, warned=kind is not Kind.WARN)
        action.detail = f"mailed to {job.user}@example.org" if kind is Kind.WARN else ""
        self._actions.append(action)
        return action


def _nodes(numbers: range | list[int], gpus: int) -> tuple[Allocation, ...]:
    indexes = tuple(map(str, range(gpus)))
    return tuple(Allocation(f"{'gpu' if gpus else 'cpu'}{n:02}", 8 * gpus or 32, indexes) for n in numbers)


def _stops_at(stop: float, use: float) -> Load:
    return lambda _, age: use if age < stop else 0


def _verdict(job: Job, use: float) -> Verdict:
    breach = use < RULE.below
    gpus = [(held.node, gpu_uuid(held.node, index), index) for held in job.nodes for index in held.gpus]
    return Verdict(
        rule=RULE.name,
        status=Status.BREACH if breach else Status.CLEAR,
        reason=f"use was {format_percent(use)} over {RULE.over}, {'under' if breach else 'not under'} {RULE.below}",
        use=use,
        evidence=tuple(Measurement(*gpu, use, use, use) for gpu in gpus if breach),
        accused=tuple(uuid for _, uuid, _ in gpus if breach),
        warned=breach and job.state is State.CANCELLED,
    )
