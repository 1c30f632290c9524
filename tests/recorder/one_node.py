"""The real agent, enforcer, recorder and Prometheus on one stepped clock, so that days pass in seconds."""

from contextlib import closing
from types import SimpleNamespace

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from jobwarden.agent.server import MetricsServer
from jobwarden.config.agent import AgentConfig
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.evaluator.cycle import Enforcer
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.writer import Ledger
from jobwarden.model.errors import UsageError
from jobwarden.model.job import Queue, State
from jobwarden.model.settings import Address
from jobwarden.model.units import parse_duration
from jobwarden.notify.notifications import Notifications
from jobwarden.report.build import report_on
from jobwarden.schedulers.base import SchedulerError
from jobwarden.telemetry import agent_client, agent_usage
from jobwarden.telemetry.connect import connect_usage
from jobwarden.telemetry.direct import DirectTelemetry
from tests.support.paper_node import SCOPE, PaperNode
from tests.support.prometheus import prometheus
from tests.support.remote_write import encode_samples, write

PATHS = ("agents", "store", "agents and store")
SCRAPE, INTERVAL, MIN_JOB_AGE = 30, 60, 300


class OneNode:
    """Is also the scheduler. With `old_agent` set, the agent answers as the last release's does."""

    kind = "slurm"

    def __init__(self, stack, directory, monkeypatch, path="agents", **config):
        (directory / "node").mkdir()
        self.node, self.stack = PaperNode(directory / "node", monkeypatch), stack
        self.clock, self.age = self.node.clock, 0
        for module in (agent_client, agent_usage):
            monkeypatch.setattr(module, "time", SimpleNamespace(time=self.clock.wall, monotonic=self.clock.monotonic))
        self.node.write("slurm.conf", "ClusterName=lab\nPrologFlags=Contain\nNodeName=node1 Gres=gpu:h100:4\n")
        self.node.start()
        stack.callback(self.node.stop)
        server = stack.enter_context(closing(MetricsServer(AgentConfig(listen=Address("127.0.0.1:0")), self._answer)))
        server.start()
        telemetry = {"agents": {"url": f"http://127.0.0.1:{server.port}/metrics", "timeout": "1m"}}
        self.store, self._samples = None, {}
        if "store" in path:
            self.store = stack.enter_context(
                prometheus(directory / "store", flags=["--web.enable-remote-write-receiver"])
            )
            telemetry["prometheus"] = {"url": self.store.url, "ask_agents": "agents" in path}
        settings = {"state_dir": str(directory), "telemetry": telemetry} | config
        self.config = convert(settings, EvaluatorConfig, "test")
        self.cpus, self.ended, self.accounts = (
            {},
            [],
            True,
        )  # busy CPUs by job id; with no accounts there is no slurmdbd
        self._cpu_seconds, self._pids = {}, {}
        self.old_agent, self.down = False, set()  # of: evaluator, recorder, agent, accounts
        self.ledger = None
        self.restart()
        stack.callback(lambda: self.ledger.close())

    def restart(self):
        if self.ledger:
            self.ledger.close()
        self.ledger, self.health = Ledger(self.config.state_path), Health()
        self.ledger.db.execute("PRAGMA synchronous = OFF")
        self.wiring = Wiring(
            config=self.config,
            cluster="lab",
            scheduler=self,
            telemetry=DirectTelemetry(self.config.telemetry.agents, "lab"),
            notifier=Notifications(self.config, "lab"),
            usage=connect_usage(self.config.telemetry, "lab", INTERVAL),
        )
        self.enforcer = Enforcer(self.wiring, self.ledger, self.clock, self.health)
        self.recorder = Recorder(self.wiring, self.ledger, self.enforcer.time, self.health)

    def submit(self, jobid, gpu=None, load=0.0, cpus=1.0, restarts=0, **fields):
        gpus = () if gpu is None else (gpu,)
        self.node.prolog(jobid, ",".join(map(str, gpus)), restarts=restarts)
        self.node.submit(jobid, gpus, restarts=restarts, cpus=2, **fields)
        self.cpus[jobid], self._cpu_seconds[jobid] = cpus, 0
        self.write(jobid, "cpu.stat", "usage_usec 0\n")
        self.node.gpus.load[f"GPU-{gpu}"] = load

    def write(self, jobid, name, text):
        self.node.write(f"cgroup/{SCOPE}/job_{jobid}/{name}", text)

    def change(self, jobid, **fields):
        jobs = self.node.scheduler.jobs
        jobs[str(jobid)] = replace(jobs[str(jobid)], **fields)

    def finish(self, jobid, state=State.COMPLETED, **fields):
        job = self.node.scheduler.jobs[str(jobid)]
        self.ended.append(replace(job, state=state, ended=self.clock.wall(), **fields))
        self.node.finish(jobid)
        self.node.gpus.load |= {f"GPU-{index}": 0 for index in job.nodes[0].gpus}
        del self.cpus[jobid]

    def run(self, duration):
        for _ in range(round(parse_duration(duration))):
            self.clock.advance(1)
            self.age += 1
            for jobid, cpus in self.cpus.items():
                if (job := self.node.scheduler.jobs[str(jobid)]).state is State.RUNNING:
                    self.change(jobid, elapsed=job.elapsed + 1)
                    self._cpu_seconds[jobid] += cpus
                    if cpus:
                        self.write(jobid, "cpu.stat", f"usage_usec {round(self._cpu_seconds[jobid] * 1e6)}\n")
            self.node.agent.run_once()
            if self.store and self.age % SCRAPE == 10:
                self._scrape()
            if self.age % INTERVAL == 0 and "evaluator" not in self.down:
                self.enforcer.run_once()
                if "recorder" not in self.down:
                    self.fill_store()
                    self.recorder.run_once()

    def fill_store(self):
        if self.store and self.store.process.poll() is None:
            for scrape in sorted({at // 1800 for samples in self._samples.values() for at, _ in samples}):
                parts = (
                    (labels, [s for s in all_ if s[0] // 1800 == scrape]) for labels, all_ in self._samples.items()
                )
                write(self.store.url, ((dict(labels), encode_samples(part)) for labels, part in parts if part))
            self._samples = {}

    def records(self, jobid):
        return self.ledger.latest_runs(str(jobid), 100)

    def report(self, jobid, run=-1):
        return report_on(self.records(jobid)[run], "lab", "slurm", self.config.diagnosis)

    def gpu(self, jobid):
        (gpu,) = self.records(jobid)[-1].usage.nodes["node1"].gpus.values()
        return gpu

    def queue(self):
        lately = [job for job in self.ended if self.clock.wall() - job.ended < MIN_JOB_AGE]
        listed = [replace(job, cpu_seconds=None) for job in lately if job.state is not State.REQUEUED]
        return Queue([*listed, *self.node.scheduler.jobs.values()])

    def ended_between(self, since, until):
        if "accounts" in self.down:
            raise SchedulerError("slurmdbd is down")
        return [_as_accounted(job) for job in self.ended if self.accounts and since <= job.ended <= until]

    def _answer(self, query):
        if "agent" in self.down:
            raise UsageError("the agent is down")
        return self.node.agent.answer({} if self.old_agent else query)

    def _scrape(self):
        for family in text_string_to_metric_families(self.node.agent.scrape().decode()):
            for sample in family.samples:
                if not (self.old_agent and "_ended_" in sample.name):
                    labels = {name: value for name, value in sample.labels.items() if value}
                    key = (*labels.items(), ("__name__", sample.name), ("instance", "node1:9821"))
                    self._samples.setdefault(key, []).append((self.clock.wall(), sample.value))


def _as_accounted(job):
    nodes = tuple(replace(held, gpus=()) for held in job.nodes)
    return replace(job, restarts=None, nodes=nodes, unlisted_gpus=bool(job.gpu_count))
