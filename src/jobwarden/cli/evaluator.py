"""`jobwarden evaluator`: wires the adapters to the enforcer and the recorder."""

import gc
import logging
import os
import socket
from contextlib import closing
from pathlib import Path

import click

from jobwarden.cli.options import config_option
from jobwarden.cli.rule_checks import config_warnings, require_own_series, require_usable
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.cycle import Enforcer
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.recorder.background import BackgroundRecorder
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.records import RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import times_in
from jobwarden.notify.notifications import Notifications
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.connect import connect as connect_scheduler
from jobwarden.system.clock import SystemClock
from jobwarden.system.daemon import log_to_stderr, run_daemon
from jobwarden.system.files import sole_use_of
from jobwarden.telemetry.connect import connect as connect_telemetry
from jobwarden.telemetry.connect import connect_usage
from jobwarden.web.server import WebServer

log = logging.getLogger(__name__)


@click.command("evaluator")
@config_option
def command(config_path: Path | None) -> None:
    """Run the central daemon. With no config it only observes."""
    log_to_stderr()
    gc.set_threshold(100_000)  # a cycle makes millions of small records and no cycles among them
    config, health = _load(config_path), Health()
    connect_scheduler(config.scheduler)  # with no scheduler, fail before anything is created
    with (
        sole_use_of(config.state_path, "evaluator"),
        closing(Ledger(config.state_path)) as ledger,
        WebServer(config, health.render) as web,
        closing(Daemon(config_path, config, ledger, web, health)) as daemon,
    ):
        log.info("serving on %s in %s mode, with the ledger in %s", config.listen, config.mode, config.state_dir)
        _log_warnings(config)
        run_daemon(daemon, daemon.reload)


class Daemon:
    """Starts while the scheduler is down, and begins to cycle once it has told the cluster's name."""

    def __init__(self, path: Path | None, config: EvaluatorConfig, ledger: Ledger, web: WebServer, health: Health):
        self._path, self._ledger, self._web, self._health = path, ledger, web, health
        self._wiring = self._wire(config, config.scheduler.cluster or "")
        self._enforcer = Enforcer(self._wiring, ledger, SystemClock(), health)
        self._recorder = Recorder(self._wiring, ledger.for_another_thread(), self._enforcer.time, health)
        self._background = BackgroundRecorder(self._recorder, SystemClock(), health)
        web.refresh = self._background.refresh

    @property
    def interval(self) -> float:
        return self._enforcer.interval

    def run_once(self) -> None:
        if not self._wiring.cluster:
            try:
                self._use(self._wire(self._wiring.config, self._wiring.scheduler.cluster()))
            except SchedulerError as error:
                self._health.failed("scheduler", error)
                return
        email = self._wiring.config.email
        with self._background.cycle(), times_in(email.zone if email else None):
            self._enforcer.run_once()

    def close(self) -> None:
        self._background.close()

    def reload(self) -> None:
        try:
            new = _load(self._path)
            wiring = self._wire(new, new.scheduler.cluster or self._wiring.cluster)
            self._web.reload(new)
        except JobwardenError as error:
            self._health.failed("config", error)
            raise
        self._use(wiring)
        log.info("reloaded: %s mode, rules: %s", new.mode, ", ".join(rule.name for rule in new.rules) or "none")
        _log_warnings(new)

    def _use(self, wiring: Wiring) -> None:
        self._wiring = self._recorder.wiring = wiring
        self._enforcer.rewire(wiring)

    def _wire(self, config: EvaluatorConfig, cluster: str) -> Wiring:
        scheduler, notifications = connect_scheduler(config.scheduler), Notifications(config, cluster)
        require_usable(config.rules, scheduler.kind)
        name = "" if config.mode == "observe" else f"{socket.gethostname()}:{os.getpid()}"
        return Wiring(
            config=config,
            cluster=cluster,
            scheduler=scheduler,
            telemetry=connect_telemetry(config.telemetry, cluster, scheduler.addresses),
            notifier=notifications,
            link=self._link,
            usage=connect_usage(config.telemetry, cluster, config.interval, scheduler.addresses, name),
        )

    def _link(self, record: RunRecord) -> str | None:
        return self._web.link(record.job.jobid, record.id)


def _log_warnings(config: EvaluatorConfig) -> None:
    for warning in config_warnings(config):
        log.warning("%s", warning)


def _load(path: Path | None) -> EvaluatorConfig:
    if path is None and not os.access(EvaluatorConfig().state_dir, os.W_OK) and os.geteuid() != 0:
        return EvaluatorConfig(state_dir=str(Path.home() / ".local/state/jobwarden"))
    config = load(path, EvaluatorConfig)
    require_own_series(config)
    return config
