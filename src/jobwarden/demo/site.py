"""The real agent, evaluator, ledger, pages and mail, installed on the pretend cluster."""

import time
from contextlib import ExitStack, closing

from jobwarden.agent.agent import Agent
from jobwarden.agent.server import MetricsServer
from jobwarden.config.agent import AgentConfig
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.demo.cluster import CLUSTER, NODE, DemoCluster
from jobwarden.demo.inbox import Inbox
from jobwarden.demo.month import PRICES
from jobwarden.evaluator.cycle import Enforcer
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.writer import Ledger
from jobwarden.model.settings import Address
from jobwarden.notify.notifications import Notifications
from jobwarden.system.clock import SystemClock
from jobwarden.telemetry.connect import connect, connect_usage
from jobwarden.web.server import WebServer

RULE = {
    "name": "idle-gpu",
    "metric": "gpu_utilization",
    "below": "10%",
    "over": "8s",
    "cancel_after": "12s",
    "max_extension": "4h",
}


class DemoSite:
    """`stack` takes it all down again. With no `listen`, the mails carry no links."""

    def __init__(self, stack: ExitStack, cluster: DemoCluster, state_dir: str, listen: Address | None) -> None:
        self.inbox = stack.enter_context(closing(Inbox()))
        node = AgentConfig(listen=Address("127.0.0.1:0"), state_dir=state_dir, node=NODE)
        self._agent = stack.enter_context(closing(Agent(node, jobs=cluster, gpus=cluster, scheduler=cluster)))
        exporter = stack.enter_context(closing(MetricsServer(node, self._agent.answer)))
        self._agent.start()
        exporter.start()

        mail = {"host": "127.0.0.1", "port": self.inbox.port, "sender": "hpc@example.org", "domain": "example.org"}
        settings = {
            "mode": "enforce",
            "interval": "1s",
            "listen": listen or "127.0.0.1:0",
            "visibility": "everyone",
            "state_dir": state_dir,
            "telemetry": {"agents": {"url": f"http://127.0.0.1:{exporter.port}/metrics"}},
            "email": mail,
            "diagnosis": {"min_runtime": "5s"},
            "prices": PRICES,
            "rules": [RULE],
        }
        self.config, health = convert(settings, EvaluatorConfig, "the demo"), Health()
        self.ledger = stack.enter_context(closing(Ledger(self.config.state_path)))
        self.web = stack.enter_context(WebServer(self.config, health.render, made_up=True))
        wiring = Wiring(
            config=self.config,
            cluster=CLUSTER,
            scheduler=cluster,
            telemetry=connect(self.config.telemetry, CLUSTER),
            usage=connect_usage(self.config.telemetry, CLUSTER, self.config.interval),
            notifier=Notifications(self.config, CLUSTER),
            link=lambda record: self.web.link(record.job.jobid, record.id) if listen else None,
        )
        self._enforcer = Enforcer(wiring, self.ledger, SystemClock(), health)
        self._recorder = Recorder(wiring, self.ledger, self._enforcer.time, health)

    def run_a_second(self) -> None:
        time.sleep(1 - time.monotonic() % 1)
        self._agent.run_once()
        self._enforcer.run_once()
        self._recorder.run_once()
