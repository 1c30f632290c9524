"""The real evaluator and ledger on a fake clock, in a cluster that exists only in memory."""

from collections import Counter, deque

from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.evaluator.cycle import Enforcer
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.writer import Ledger
from jobwarden.model.job import Allocation, Job, Queue, State
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading
from jobwarden.model.units import GIB, parse_duration
from jobwarden.notify.base import DeliveryError
from jobwarden.schedulers.base import NotRequeueableError, SchedulerError
from jobwarden.telemetry.base import TelemetryError
from tests.support.clock import FakeClock

IDLE_RULE = {"name": "idle", "metric": "gpu_utilization", "below": "10%", "over": "1h", "cancel_after": "1h"}


class Crash(BaseException):
    """Stands for kill -9."""


class FakeJob:
    """`loads` has each GPU's busy share, or None while it cannot be observed. The GPUs are dealt over the nodes."""

    def __init__(self, job, loads):
        self.job, self.loads = job, loads
        self.cpu_load, self.memory, self.gpu_memory = 1.0, 8 * GIB, 40 * GIB
        self.mapping, self.silent_nodes, self.index_shift = Mapping.PROVEN, set(), 0
        self.idle_nodes = set()  # where it uses no CPU
        self.node_values, self.model = {}, ""
        self.io_wait, self.outside_load = 0.0, 0.0  # shares of the time, or None where the agent does not tell
        self.sliced, self.has_process, self.false_zero = False, True, False  # MIG, whose GPM may read 0 under load
        self.spins, self.sm_false_zero = False, False  # it reads 100% busy whatever its loads; its SMs read 0
        self.power_limit, self.shared = 700.0, False
        self.lacks, self.frozen = set(), set()  # signals that its agent does not give, and those that stand still
        self.amd = set()  # the indexes of its AMD GPUs
        self.epoch, self.clock, self.held = 0, 0.0, False
        self.lose_state()

    def change(self, **fields):
        self.job = replace(self.job, **fields)

    def lose_state(self):
        self.epoch += 1
        self.cpu, self.busy, self.observed = 0.0, [0.0] * len(self.loads), [0.0] * len(self.loads)
        self.vacant = [0.0] * len(self.loads)
        self.sampled = [Counter() for _ in self.loads]
        self.blocked = self.outside = 0.0

    def requeue(self, wall):
        self.change(restarts=self.job.restarts + 1, started=wall, elapsed=0.0)
        self.clock, self.held = 0.0, False
        self.lose_state()

    def advance(self, seconds):
        running = self.job.state is State.RUNNING
        self.change(elapsed=self.job.elapsed + seconds * running)
        self.clock += seconds
        self.cpu += 4 * self.cpu_load * seconds * running
        self.blocked += (self.io_wait or 0) * seconds
        self.outside += (self.outside_load or 0) * seconds
        for gpu, load in enumerate(self.loads):
            if load is not None:
                self.busy[gpu] += 0 if self.false_zero else max(load, self.spins) * seconds * running
                self.observed[gpu] += seconds
                self.vacant[gpu] += 0 if self.has_process or load else seconds
                self._sample(self.sampled[gpu], load * running, seconds)

    def _sample(self, totals, load, seconds):
        """A GPU draws 70 W with no load, and 700 W with a full one."""
        watts = min(70 + 630 * load, self.power_limit)
        totals[Signal.GPU_ENERGY] += 0 if Signal.GPU_POWER_USED in self.frozen else watts * seconds
        shares = {
            (Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED): watts / self.power_limit,
            (Signal.GPU_SM_ACTIVE, Signal.GPU_PROFILED): 0 if self.sm_false_zero else load,
            (Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED): load,
        }
        for (used, observed), share in shares.items():
            if used not in self.frozen:
                totals[used] += share * seconds
                totals[observed] += seconds

    def readings(self):
        values = {Signal.CPU: self.cpu, Signal.CPUS: 4, Signal.MEMORY: self.memory, Signal.MEMORY_LIMIT: 16 * GIB}
        if not self.loads and None not in (self.io_wait, self.outside_load):
            values |= {Signal.BLOCKED: self.blocked, Signal.OUTSIDE_CPU: self.outside}
        return [
            Reading(
                held.node,
                str(self.epoch),
                self.clock,
                values | self.node_values | ({Signal.CPU: 0.0} if held.node in self.idle_nodes else {}),
                tuple(self._gpu(int(index)) for index in held.gpus),
                self.mapping,
                self.job.restarts,
            )
            for held in self.job.nodes
            if held.node not in self.silent_nodes
        ]

    def _gpu(self, index):
        values = {Signal.GPU_BUSY: self.busy[index], Signal.GPU_OBSERVED: self.observed[index]}
        values |= {Signal.GPU_MEMORY: self.gpu_memory, Signal.GPU_MEMORY_TOTAL: 80 * GIB}
        sampled = {**self.sampled[index], Signal.GPU_POWER_LIMIT: self.power_limit}
        values |= {signal: value for signal, value in sampled.items() if signal not in self.lacks}
        if self.sliced:
            values[Signal.GPU_VACANT] = self.vacant[index]
        uuid = f"{'MIG' if self.sliced else 'AMD' if index in self.amd else 'GPU'}-{self.job.raw_id}-{index}"
        return GpuReading(uuid, str(index + self.index_shift), values, model=self.model, shared=self.shared)


def fake_job(raw_id, wall, loads, nodes=1, prefix="node", **fields):
    held = [Allocation(f"{prefix}{n + 1}", 4, tuple(map(str, range(n, len(loads), nodes)))) for n in range(nodes)]
    facts = {"jobid": raw_id, "user": "ana", "partition": "gpu", "restarts": 0, "interactive": False} | fields
    return FakeJob(
        Job(raw_id=raw_id, state=State.RUNNING, started=wall, elapsed=0.0, nodes=tuple(held), **facts), loads
    )


def _only(signals, reading):
    def stripped(part):
        return replace(part, values={key: value for key, value in part.values.items() if key in signals})

    return replace(stripped(reading), gpus=tuple(map(stripped, reading.gpus)))


class World:
    """Is the scheduler, the telemetry and the notifier at once. `hooks` run inside the call that they are named for."""

    kind = "slurm"

    def __init__(self, state_dir, *rules, **config):
        self.state_dir, self.clock = state_dir, FakeClock()
        self.jobs, self.mails, self.posts, self.cancelled, self.held = [], [], [], [], []
        self.cancel_reasons = []
        self.signals, self.requeued, self.notified = [], [], []
        self.down, self.hooks, self.waiting, self.calls = set(), {}, frozenset(), []
        self.settings = {"mode": "enforce", "rules": list(rules or [IDLE_RULE]), "state_dir": str(state_dir)} | config
        self.lag, self._scrapes = None, deque(maxlen=100)  # with a lag, readings come through a store
        self.began, self.ledger = self.clock.uptime, None
        self.restart()

    def submit(self, *loads, **fields):
        self.jobs.append(fake_job(str(len(self.jobs) + 1), self.clock.wall(), list(loads), **fields))
        return self.jobs[-1]

    def restart(self):
        if self.ledger:
            self.ledger.close()
        self.ledger, self.health = Ledger(self.state_dir), Health()
        self.ledger.db.execute("PRAGMA synchronous = OFF")
        self.evaluator = Enforcer(self._wiring(), self.ledger, self.clock, self.health)

    def reload(self, *rules, **config):
        self.settings |= config | ({"rules": list(rules)} if rules else {})
        self.evaluator.rewire(self._wiring())

    def advance(self, seconds):
        self.clock.advance(seconds)
        for fake in self.jobs:
            if fake.job.live:
                fake.advance(seconds)
        if self.lag is not None:
            self._scrapes.append((self.clock.uptime, self._scrape()))

    def run(self, duration):
        for _ in range(round(parse_duration(duration) / self.evaluator.interval)):
            self.advance(self.evaluator.interval + 0)
            self.evaluator.run_once()

    @property
    def minute(self):
        return round((self.clock.uptime - self.began) / 60)

    def verdict(self, fake, rule=0):
        """As `explain` would show it."""
        return list(self.ledger.runs_where("raw_id = ?", [fake.job.raw_id]))[-1].verdicts[rule]

    def actions(self):
        return [(action.kind, action.outcome) for action in self.ledger.all_actions()]

    def mailed(self, kind):
        """The minute and job ids of each such mail."""
        return [(minute, jobids) for minute, sent, jobids, _ in self.mails if sent == kind]

    def _wiring(self):
        config = convert(self.settings, EvaluatorConfig, "test")
        return Wiring(config=config, cluster="lab", scheduler=self, telemetry=self, notifier=self)

    def _call(self, name, error=SchedulerError):
        self.calls.append(name)
        self.hooks.pop(name, lambda: None)()
        if name in self.down:
            raise error(f"{name} is down")

    def queue(self):
        self._call("queue")
        return Queue(self._started(), self.waiting)

    def lookup(self, jobid):
        self._call("lookup")
        return next((job for job in self._started() if job.jobid == jobid), None)

    def _started(self):
        """Schedulers leave out a job that is back in the queue."""
        return [fake.job for fake in self.jobs if not fake.held or fake.job.live]

    def cancel(self, job, reason, within):
        self._call("cancel")
        next(fake for fake in self.jobs if fake.job.jobid == job.jobid).change(state=State.CANCELLED)
        self.cancelled.append((self.minute, job.jobid))
        self.cancel_reasons.append(reason)
        self._call("cancelled")

    def requeue_hold(self, job, within):
        self._call("requeue_hold")
        if job.interactive:
            raise NotRequeueableError("it is interactive")
        fake = next(fake for fake in self.jobs if fake.job.jobid == job.jobid)
        fake.change(state=State.REQUEUED)
        fake.held = True
        self.requeued.append((self.minute, job.jobid))
        self._call("requeued")

    def is_held(self, job):
        self._call("is_held")
        return any(fake.held and not fake.job.live for fake in self.jobs if fake.job.jobid == job.jobid)

    def signal(self, job, name, *, script_only, within):
        self._call("signal")
        self.signals.append((self.minute, job.jobid, name, script_only))

    def notify(self, job, text):
        self._call("notify")
        self.notified.append((job.jobid, text))

    def hold_pending(self, job):
        self.held.append(job.array)

    def read(self, nodes, signals):
        began = self.clock.uptime
        self._call("read", TelemetryError)
        taken, scrape = self.newest_stored() if self.lag is not None else (self.clock.uptime, self._scrape(nodes))
        return {
            raw_id: [replace(_only(signals, one), age=began - taken) for one in readings if one.node in nodes]
            for raw_id, readings in scrape.items()
        }

    def newest_stored(self):
        """When the newest scrape that the store shows was taken, and its readings."""
        return next((each for each in reversed(self._scrapes) if each[0] <= self.clock.uptime - self.lag), (0, {}))

    def _scrape(self, nodes=None):
        return {
            fake.job.raw_id: fake.readings()
            for fake in self.jobs
            if fake.job.live and (nodes is None or fake.job.nodes[0].node in nodes)
        }

    def mail_owner(self, notices):
        self._call("mail", DeliveryError)
        self.mails.append((self.minute, notices[0].action.kind, [notice.job.jobid for notice in notices], notices))
        self._call("mailed")
        return f"{notices[0].job.user}@example.org"

    def mail_admins(self, action):
        self.mails.append((self.minute, action.kind, [], action))

    def post(self, actions):
        self.posts.append([action.kind for action in actions])
