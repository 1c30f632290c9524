"""The evaluator's process in `evaluator.py`: the real enforcer, recorder and ledger, on a clock that jumps."""

import gc
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import yaml
from big_cluster import CLUSTER, START

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.cycle import Enforcer
from jobwarden.evaluator.health import Health
from jobwarden.evaluator.recorder.recorder import Recorder
from jobwarden.evaluator.wiring import Wiring
from jobwarden.ledger.writer import Ledger
from jobwarden.model.units import MIB
from jobwarden.notify.notifications import Notifications
from jobwarden.schedulers.connect import connect as connect_scheduler
from jobwarden.telemetry.connect import connect as connect_telemetry
from jobwarden.telemetry.connect import connect_usage
from jobwarden.telemetry.transport import TelemetryClient


class Central:
    def __init__(self, directory):
        self._directory, self._now, self._running_since = directory, START, None
        os.environ["PATH"] = f"{directory.parent}{os.pathsep}{os.environ['PATH']}"
        gc.set_threshold(100_000)  # as `jobwarden evaluator` does
        # Slurm's adapter and Prometheus take the time from the host, so they are told ours.
        ask = TelemetryClient.ask

        def ask_at_our_time(client, url, params):
            now = self.wall()
            return ask(client, url, {"time": now} | params)._replace(date=now)

        mock.patch("time.time", self.wall).start()
        mock.patch.object(TelemetryClient, "ask", ask_at_our_time).start()
        wiring, ledger, self._health = self._wire(), Ledger(directory), Health()
        self._enforcer = Enforcer(wiring, ledger, self, self._health)
        self._recorder = Recorder(wiring, ledger.for_another_thread(), self._enforcer.time, self._health)

    def wall(self):
        return self._now + (time.perf_counter() - self._running_since if self._running_since else 0.0)

    monotonic = wall

    def boot(self):
        return "one boot"

    def cycle(self, now):
        self._now = now
        return self._timed(self._enforcer.run_once)

    def record(self):
        return self._timed(self._recorder.run_once)

    def cycle_in_real_time(self, now):
        """With the file as it now is, and a clock that runs, so that readings age while a slow cycle works."""
        self._enforcer.rewire(self._wire())
        self._running_since = time.perf_counter()
        return self.cycle(now)

    def _timed(self, work):
        began, cpu = time.perf_counter(), time.process_time()
        work()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        if failing := self._health.failing():
            raise RuntimeError(f"failed: {failing}")
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        return {"seconds": seconds, "cpu_seconds": cpu, "peak_mib": int(peak) * 1024 / MIB}

    def _wire(self):
        config = load(self._directory / "evaluator.yaml", EvaluatorConfig)
        return Wiring(
            config=config,
            cluster=CLUSTER,
            scheduler=connect_scheduler(config.scheduler),
            telemetry=connect_telemetry(config.telemetry, CLUSTER),
            notifier=Notifications(config, CLUSTER),
            usage=connect_usage(config.telemetry, CLUSTER, config.interval),
        )


class CentralProcess(ProcessPoolExecutor):
    """The scheduler's commands are in the parent of its `directory`."""

    def __init__(self, directory, **settings):
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (directory,))
        directory.mkdir()
        # A loaded machine must make the figure worse, and not fail the cycle.
        self._settings = {"state_dir": str(directory), "scheduler": {"kind": "slurm", "timeout": "10m"}}
        self.directory = directory
        self.configure(**settings)

    def configure(self, **settings):
        self._settings |= settings
        (self.directory / "evaluator.yaml").write_text(yaml.safe_dump(self._settings))

    def call(self, method, *args):
        return self.submit(_call, method, *args).result()


def _start(directory):
    global _central
    _central = Central(directory)


def _call(method, *args):
    return method(_central, *args)
