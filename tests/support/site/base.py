"""What a site has whichever its scheduler is."""

import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from pathlib import Path

from jobwarden.ledger.reader import read_ledger
from jobwarden.ledger.unrecorded import is_owed
from tests.support.needs import need
from tests.support.nvml import FakeGpus
from tests.support.site.daemon import JOBWARDEN, PATIENCE, Daemon
from tests.support.smtp import MailServer

OVER, CANCEL_AFTER = 8, 6
RULE = {
    "name": "idle-gpu",
    "metric": "gpu_utilization",
    "below": "10%",
    "over": f"{OVER}s",
    "cancel_after": f"{CANCEL_AFTER}s",
    "max_extension": "1h",
}
WARNING, NOTICE, ALL_CLEAR = "may be cancelled", "cancelled: idle", "all clear"


class WatchedMailServer(MailServer):
    """Calls its hooks while the sender waits for an answer: one before it has the message, and one after."""

    on_recipient = on_message = None

    async def handle_RCPT(self, *arguments):
        if self.on_recipient:
            self.on_recipient()
        return await super().handle_RCPT(*arguments)

    async def handle_DATA(self, *arguments):
        answer = await super().handle_DATA(*arguments)
        if self.on_message and answer.startswith("250"):
            self.on_message(self.mails[-1])
        return answer


class Site:
    """A subclass opens the lab, and says which ports to use, how to start programs, submit jobs and see their state."""

    def __enter__(self):
        self.owners, self.agents, self.gpus = {}, {}, {}
        with ExitStack() as self.stack:
            self._open()
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, kind, error, _):
        if error:
            for name, daemon in (self.agents | {"evaluator": self.evaluator}).items():
                error.add_note(f"--- {name}\n{daemon.log[-5000:]}")
            error.add_note("--- mail\n" + "\n".join(mail.subject for mail in self.mail.mails))
            for job in self.owners:
                reasons = [verdict["reason"] for verdict in self.explain(job).get("verdicts", ())]
                error.add_note(f"--- job {job}: {reasons}")
        self.stack.close()

    def _install(self, addresses, env):
        """`addresses` are those of the agents, by node."""
        self.dir = self.lab.dir
        self.step_clock(0)
        env |= {"PYTHONPATH": str(Path(__file__).with_name("clock")), "CLOCK_OFFSET_FILE": str(self.dir / "offset")}
        self.mail = self.stack.enter_context(WatchedMailServer(self.dir / "mail", self._port(2525)))
        for node, address in addresses.items():
            self.gpus[node] = gpus = FakeGpus(self.dir / f"gpus-{node}", count=8)
            config = {"listen": address, "state_dir": str(self.dir / node), "poll_interval": "3s"}
            popen = partial(self._popen, node=node, env=env | gpus.env)
            self.agents[node] = Daemon("agent", self.dir / f"agent-{node}", popen, config)
            self.stack.callback(self.agents[node].kill)
        self._env = env
        config = {"mode": "enforce", "interval": "1s", "rules": [RULE], "email": self.mail.config(timeout="1m")}
        self._install_evaluator("", 9822, config)

    def _install_evaluator(self, suffix, port, config):
        self.state_dir = self.dir / f"central{suffix}"
        config = config | {"listen": f"127.0.0.1:{self._port(port)}", "state_dir": str(self.state_dir)}
        popen = partial(self._popen, env=self._env)
        self.evaluator = Daemon("evaluator", self.dir / f"evaluator{suffix}", popen, config)
        self.stack.callback(self.evaluator.kill)

    def with_another_evaluator(self):
        """The same cluster, seen through a second evaluator that has this one's settings and a ledger of its own."""
        other = copy(self)
        other._install_evaluator("-2", 9823, self.evaluator.config)
        return other

    def serve_metrics(self, server, **options):
        """Starts `prometheus` or `victoria_metrics` on the agents, and points the evaluator at it."""
        targets = [] if "jobs" in options else [agent.config["listen"] for agent in self.agents.values()]
        self.store = self.stack.enter_context(server(self.dir / "store", targets, port=self._port(9090), **options))
        self.evaluator.configure(telemetry={"prometheus": {"url": self.store.url, "lookback": "15s", "timeout": "5s"}})

    def start(self, **settings):
        self.evaluator.configure(**settings)
        for daemon in (*self.agents.values(), self.evaluator):
            daemon.start()

    def step_clock(self, offset):
        """Sets the daemons' wall clock so many seconds from the true one, and the stamps on the GPUs' samples too."""
        (self.dir / "offset.new").write_text(str(offset))
        (self.dir / "offset.new").replace(self.dir / "offset")
        for gpus in self.gpus.values():
            for uuid in gpus.uuids:
                gpus.set(uuid, stamp_offset=offset)

    def cli(self, *arguments, user=None, check=True):
        if user:
            usable = self._run(*JOBWARDEN, "--version", user=user, env={}, check=False).returncode == 0
            need(usable, "a checkout and an interpreter that other users can read")
        env = {"JOBWARDEN_SERVER": self.evaluator.config["listen"]}
        return self._run(*JOBWARDEN, *arguments, user=user, env=env, check=check)

    def cli_json(self, *arguments):
        return [json.loads(line) for line in self.cli(*arguments, "--json").stdout.splitlines()]

    def explain(self, job):
        reply = self.evaluator.get("/api/v1/explain", job=job)
        return reply.json() if reply else {}

    def verdict(self, job):
        return next(iter(self.explain(job).get("verdicts", ())), {})

    def actions(self, job, outcome="done"):
        """The kinds of action taken on a job, oldest first."""
        return [action["kind"] for action in self.explain(job).get("actions", ()) if action["outcome"] == outcome]

    def ledger_actions(self):
        with read_ledger(self.state_dir) as ledger:
            return ledger.all_actions()

    def is_being_recorded(self, job):
        with read_ledger(self.state_dir) as ledger:
            return any(is_owed(ledger, run.id) for run in ledger.latest_runs(job, 1))

    def mails(self, job, about=""):
        """Those to a job's owner that name it, and have `about` in their subject."""
        mails = self.mail.mails_to(f"{self.owners[job]}@example.org")
        return [mail for mail in mails if about in mail.subject and _names(mail, job)]

    def until(self, condition, what):
        return self.evaluator.until(lambda: time.sleep(0.3) or condition(), what)

    def wait_for(self, job, kind):
        self.until(lambda: kind in self.actions(job), f"{kind} of job {job}")

    def wait_for_verdict(self, job, **wanted):
        return self.until(lambda: wanted.items() <= (now := self.verdict(job)).items() and now, f"{wanted} of {job}")

    def wait_for_report(self, job, condition):
        def fits():
            reply = self.evaluator.get("/api/v1/report", job=job)
            return reply and condition(reply.json()[-1]) and reply.json()[-1]

        return self.until(fits, f"the report of job {job}")

    def wait_for_failure(self, source):
        self.until(lambda: self.evaluator.metric("evaluator_source_up", source=source) == 0, f"{source} to fail")

    def outwait_deadline(self):
        """Lets a warning's time pass, and the evaluator think it over."""
        time.sleep(CANCEL_AFTER)
        cycles = partial(self.evaluator.metric, "evaluator_cycles_total")
        before = self.until(cycles, "a cycle")
        self.until(lambda: (cycles() or 0) >= before + 3, "three more cycles")

    @contextmanager
    def start_until_warning(self, job, **settings):
        """The block runs while the evaluator waits for the mail server to accept this job's warning.

        So however slow the machine is, it comes before any of the job's time has run.
        """
        arrived, finished = threading.Event(), threading.Event()

        def stall(mail):
            if WARNING in mail.subject and _names(mail, job):
                arrived.set()
                finished.wait(PATIENCE)

        self.mail.on_message = stall
        try:
            self.start(**settings)
            self.until(arrived.is_set, f"the warning of job {job}")
            yield
        finally:
            self.mail.on_message = None
            finished.set()

    def audit(self, *, cancelled=(), untouched=(), most_mails=3, below=0.1):
        """These jobs and no others were cancelled, each after a warning and on the record, with few mails."""
        for job in cancelled:
            self.wait_for(job, "cancel")
            self.until(partial(self.mails, job, NOTICE), f"the notice of job {job}")
            actions = [action for action in self.explain(job)["actions"] if action["outcome"] == "done"]
            (cancel,) = (action for action in actions if action["kind"] == "cancel")
            earlier = [one for one in actions if one["run_id"] == cancel["run_id"] and one["id"] < cancel["id"]]
            assert earlier[-1]["kind"] == "warn"
            assert self.mails(job, WARNING)
            assert all(gpu["high"] < below for gpu in cancel["verdict"]["evidence"])
        assert {job for job in self.owners if self.was_cancelled(job)} == set(cancelled)
        for job in untouched:
            explanation = self.explain(job)
            assert (explanation["state"], explanation["actions"], self.mails(job)) == ("RUNNING", [], [])
        for job in self.owners:
            self.until(lambda job=job: not self.actions(job, "intended"), f"every outcome of job {job}")
            assert len(self.mails(job)) <= most_mails
        for daemon in (*self.agents.values(), self.evaluator):
            assert "Traceback" not in daemon.log


def _names(mail, job):
    return re.search(rf"(?:\b[Jj]ob|^-) {re.escape(job)}(?![\w\[+])", f"{mail.subject}\n{mail.text}", re.MULTILINE)
