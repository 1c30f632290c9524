"""A real ledger of made-up runs, behind the real server."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import requests
from msgspec.structs import replace

from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.ledger.records import EvaluatorStatus, RunRecord
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action, Outcome
from jobwarden.model.job import State
from jobwarden.model.units import HOUR
from jobwarden.model.verdict import Measurement, Obstacle, Status, Verdict
from jobwarden.policy.state import RunPolicyState
from jobwarden.report.totals import totals
from jobwarden.web.server import WebServer
from tests.support.runs import Gpu, Node, run_of

RULE = {"name": "idle-gpu", "metric": "gpu_utilization", "below": "10%", "over": "1h", "cancel_after": "1h"}
RULE_TEXT = "every GPU is busy under 10% of the time for 1h"
METRICS = b"jobwarden_evaluator_cycles_total 3\n"


class Served:
    def __init__(self, state_dir, ledger):
        self.state_dir, self.ledger, self.now = state_dir, ledger, time.time()
        self.set_status()

    def config(self, **settings):
        usual = {"listen": "127.0.0.1:0", "state_dir": str(self.state_dir), "rules": [RULE]}
        return convert(usual | settings, EvaluatorConfig, "test")

    def set_status(self, **fields):
        status = EvaluatorStatus("lab", "slurm", "enforce", 60.0, self.now, {"idle-gpu": RULE_TEXT})
        with self.ledger.transaction():
            self.ledger.set_mark("status", replace(status, **fields))

    def add(self, jobid, *nodes, run=0, verdicts=(), seen=(), elapsed=HOUR, ago=None, **fields):
        """A live run, or one that ended `ago` seconds ago. `seen` is the extension tokens that the evaluator knows."""
        usual = {"raw_id": jobid, "started": self.now - elapsed - (ago or 0), "account": "physics", "partition": "gpu"}
        if ago is not None:
            usual |= {"state": State.COMPLETED, "ended": self.now - ago}
        job, usage = run_of(*(nodes or [Node(gpus=[Gpu()])]), jobid=jobid, elapsed=elapsed, **usual | fields)
        policy_state = RunPolicyState(requests=list(seen))
        record = RunRecord(
            self.ledger.last_run_id() + 1, run, job, usage, policy_state, list(verdicts), job.ended or self.now
        )
        with self.ledger.transaction():
            self.ledger.add_run(record, totals(job, usage), self.now, 0)
        return record

    def act(self, record, kind, ago, outcome=Outcome.DONE, **fields):
        names = {"run_id": record.id, "jobid": record.job.jobid, "user": record.job.user} if record else {}
        with self.ledger.transaction():
            self.ledger.save_action(Action(at=self.now - ago, kind=kind, outcome=outcome, **names, **fields), 0)

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.port}"

    def get(self, target, headers=None, method="GET", **options):
        with requests.Session() as session:
            session.trust_env = False
            url = target if "://" in target else self.url + target
            return session.request(method, url, headers=headers, timeout=60, allow_redirects=False, **options)

    def cli(self, *arguments, env=None, **options):
        return jobwarden(*arguments, env={"JOBWARDEN_SERVER": self.url} | (env or {}), **options)


@contextmanager
def serving(state_dir, **settings):
    with ExitStack() as stack:
        served = Served(state_dir, stack.enter_context(closing(Ledger(state_dir))))
        served.server = stack.enter_context(WebServer(served.config(**settings), lambda: METRICS))
        yield served


def jobwarden(*arguments, env, status=0, encoding="utf-8"):
    argv = [sys.executable, "-m", "jobwarden", *arguments]
    done = subprocess.run(
        argv, env=os.environ | {"TZ": "UTC"} | env, capture_output=True, encoding=encoding, timeout=120
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert not status or done.stderr.count("\n") == 1, done.stderr
    return done


def breach(gpus=1, **fields):
    """A job that is idle and has been warned."""
    uuids = tuple(f"GPU-gpu01-{index}" for index in range(gpus))
    usual = {
        "rule": "idle-gpu",
        "status": Status.BREACH,
        "reason": "busy 0% of the last 1h, under 10%",
        "obstacle": Obstacle.DEADLINE,
        "use": 0.0,
        "evidence": tuple(Measurement("gpu01", uuid, uuid[-1], 0.0, 0.0, 0.02) for uuid in uuids),
        "accused": uuids,
        "warned": True,
    }
    return Verdict(**usual | fields)
