"""Three jobs: one works, one recovers after its warning, and one stalls and is cancelled."""

import time
from contextlib import ExitStack, closing
from email.message import EmailMessage
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from jobwarden.demo import month
from jobwarden.demo.cluster import CLUSTER, DemoCluster, DemoJob
from jobwarden.demo.site import DemoSite
from jobwarden.ledger.writer import Ledger
from jobwarden.model.action import Action, Kind, Outcome
from jobwarden.model.errors import JobwardenError
from jobwarden.model.job import State
from jobwarden.model.settings import Address
from jobwarden.model.text import printable
from jobwarden.model.units import format_percent
from jobwarden.policy.describe import describe_test
from jobwarden.policy.extension import TOKEN
from jobwarden.report.build import report_on
from jobwarden.report.text import render_report

PATIENCE = 180  # seconds; the story takes about 30
STALLS_AFTER = 6
_DONE = {Kind.WARN: ("warned", "yellow"), Kind.ALL_CLEAR: ("recovered", "green"), Kind.CANCEL: ("cancelled", "red")}


def play(listen: Address | None) -> None:
    """With `listen`, serves the pages there until interrupted."""
    console, cluster = Console(highlight=False, markup=False), DemoCluster()
    console.width = min(console.width, 80)
    with ExitStack() as stack:
        state_dir = stack.enter_context(TemporaryDirectory(prefix="jobwarden-demo-"))
        if listen:
            console.print("Making up a month of earlier jobs for the pages.\n")
            with closing(Ledger(Path(state_dir))) as ledger:
                month.fill_month(ledger, time.time())
        stack.callback(cluster.shut_down)
        cluster.submit("ana", "train-resnet").start_working()
        late, idle = cluster.submit("ben", "slow-start"), cluster.submit("cai", "lost-rank")
        idle.start_working()
        site = DemoSite(stack, cluster, state_dir, listen)
        _introduce(console, site, cluster)
        _follow(console, site, late, idle)
        _conclude(console, site, cluster)
        if listen:
            _serve(console, site, cluster, idle)
        console.print("\n`jobwarden demo --serve` also keeps the web pages up.")


def _serve(console: Console, site: DemoSite, cluster: DemoCluster, cancelled: DemoJob) -> None:
    """One more job is warned and asks for time, so that the pages have a warning that stands."""
    warned, url = cluster.submit("kim", "notebook"), site.web.url
    console.print(f"\nThe pages are at {url}/ until you press Ctrl-C. Try also:", style="bold")
    for jobid, what in (
        (warned.key, "warned in a few seconds"),
        (month.LONG_JOB, "cancelled after 12 days"),
        (month.WIDE_JOB, "64 GPUs"),
        (month.ARRAY, "an array of 250 tasks"),
        (month.REQUEUED_JOB, "requeued twice"),
        (month.HELD_JOB, "reminded, signalled and held"),
        (month.HUNG_JOB, "hung for nine hours; see also /hangs"),
        (month.DODGING_JOB, "a load after each warning; see /suspects"),
    ):
        console.print(f"  {url}/job/{jobid:<6} {what}")
    console.print(f"  jobwarden explain {cancelled.key} --server {url}")
    while True:
        site.run_a_second()
        site.inbox.unread.clear()
        if any(verdict.warned for run in site.ledger.latest_runs(warned.key, 1) for verdict in run.verdicts):
            warned.set_comment(f"{TOKEN}2h")


def _introduce(console: Console, site: DemoSite, cluster: DemoCluster) -> None:
    (rule,) = site.config.rules
    console.print("The scheduler and the GPUs in this demo are simulated.", style="bold")
    console.print("The agent, evaluator, ledger, mail and the jobs' processes are real.\n")
    console.print(f"Policy: warn when {describe_test(rule)},\nand cancel {rule.cancel_after} later.\n")
    for demo in cluster.jobs.values():
        console.print(f"  0s  job {demo.key} of {demo.job.user} starts: {demo.job.name}")


def _follow(console: Console, site: DemoSite, late: DemoJob, idle: DemoJob) -> None:
    told = {action.id for action in site.ledger.all_actions()}
    began = time.time()
    for _ in range(PATIENCE):
        site.run_a_second()
        if idle.working and time.time() - began > STALLS_AFTER:
            idle.stall()
            console.print(f"{time.time() - began:3.0f}s  job {idle.key} stalls")
        for action in site.ledger.all_actions():
            if action.outcome is Outcome.DONE and action.id not in told and action.kind in _DONE:
                told.add(action.id)
                console.print(_event(action, began))
                if action.jobid == late.key:
                    late.start_working()
        while site.inbox.unread:
            mail = site.inbox.unread.popleft()
            console.print(_mail(mail, whole=str(mail["To"]).startswith(idle.job.user)))
        if any(run.job.state is State.CANCELLED for run in site.ledger.latest_runs(idle.key, 1)):
            return
    raise JobwardenError(f"the idle job was not cancelled in {PATIENCE}s")


def _event(action: Action, began: float) -> Text:
    use = format_percent(action.verdict.use if action.verdict else None)
    return Text.assemble(f"{action.at - began:3.0f}s  job {action.jobid} ", _DONE[action.kind], f" at {use} GPU use")


def _mail(mail: EmailMessage, *, whole: bool) -> Panel | Text:
    body = mail.get_body(("plain",))
    if not (whole and body):
        return Text(printable(f"      mail to {mail['To']}: {mail['Subject']}", 80), "dim")
    return Panel(Text(body.get_content().strip()), title=f"mail to {mail['To']}", title_align="left")


def _conclude(console: Console, site: DemoSite, cluster: DemoCluster) -> None:
    outcomes = []
    for record in (run for jobid in cluster.jobs for run in site.ledger.latest_runs(jobid, 1)):
        job, report = record.job, report_on(record, CLUSTER, cluster.kind, site.config.diagnosis)
        console.print(f"\n$ jobwarden report {job.jobid}", style="bold")
        console.print(render_report(report), soft_wrap=True)
        steps = [_DONE[a.kind][0] for a in site.ledger.all_actions() if a.run_id == record.id and a.kind in _DONE]
        outcomes.append(f"Job {job.jobid} ({job.name}): {', then '.join(steps) or 'spared'}.")
    console.print("", *outcomes, sep="\n", style="bold")
