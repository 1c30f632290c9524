"""`jobwarden doctor`."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import click

from jobwarden.agent.checks import node_checks
from jobwarden.cli.options import config_option
from jobwarden.cli.rule_checks import require_own_series, require_usable
from jobwarden.config.agent import AgentConfig
from jobwarden.config.either import load_either
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.evaluator.checks import fleet_checks, state_checks
from jobwarden.evaluator.selector_checks import selector_checks
from jobwarden.model.check import Check
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.job import Job
from jobwarden.model.text import counted, printable
from jobwarden.notify.base import DeliveryError
from jobwarden.notify.notifications import Notifications
from jobwarden.probes.gpu_sources import open_gpu_source
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.connect import connect, connect_node

USUAL_FILES = (Path("/etc/jobwarden/agent.yaml"), Path("/etc/jobwarden/evaluator.yaml"))
COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command("doctor")
@config_option
@click.option("--send-test-mail", "address", metavar="ADDRESS", help="Also send one mail.")
def command(config_path: Path | None, address: str | None) -> None:
    """Test a live installation, on a node or on the central host. It changes nothing."""
    configs = [load_either(config_path)] if config_path else _usual_configs()
    if address and not any(isinstance(config, EvaluatorConfig) and config.email for config in configs):
        raise UsageError("--send-test-mail needs an evaluator's config with an `email` section")
    shown: list[Check] = []
    for config in configs:
        for check in _on_node(config) if isinstance(config, AgentConfig) else _central(config, address):
            if check not in shown:
                shown.append(check)
                _show(check)
    if failures := sum(check.status == "fail" for check in shown):
        raise JobwardenError(f"{counted(failures, 'check')} failed")


def _usual_configs() -> list[AgentConfig | EvaluatorConfig]:
    """The configs in /etc/jobwarden. With none, the agent's defaults, or the evaluator's on a host that is no node."""
    if files := [path for path in USUAL_FILES if path.exists()]:
        return [load_either(path) for path in files]
    agent = AgentConfig()
    with suppress(JobwardenError):
        if agent.node_name not in connect(agent.scheduler).nodes():
            return [EvaluatorConfig()]
    return [agent]


def _on_node(config: AgentConfig) -> Iterator[Check]:
    try:
        yield from connect(config.scheduler).checks(cancelling=False)
    except JobwardenError as error:
        yield _no_scheduler(error)
    with closing(open_gpu_source()) as gpus:
        yield from node_checks(config, connect_node(config), gpus)


def _central(config: EvaluatorConfig, address: str | None) -> Iterator[Check]:
    notifications = Notifications(config, config.scheduler.cluster or "")
    jobs: list[Job] = []
    try:
        require_own_series(config)
    except UsageError as error:
        yield Check("exporter", "fail", str(error), "change the file, or the evaluator will not start")
    try:
        scheduler = connect(config.scheduler)
        yield from scheduler.checks(cancelling=config.mode == "enforce")
    except JobwardenError as error:
        yield _no_scheduler(error)
    else:
        yield from fleet_checks(config, scheduler)
        with suppress(SchedulerError):  # the checks above have named it
            jobs = scheduler.queue().jobs
        yield from _rules(config, scheduler.kind, jobs)
    yield from notifications.check({job.user for job in jobs if job.live})
    if address:
        try:
            notifications.send_test(address)
            yield Check("test mail", "ok", f"the server accepted it for {address}")
        except DeliveryError as error:
            yield Check("test mail", "fail", str(error), "check the `email:` section, and the server's relay rules")
    yield from state_checks(config)


def _rules(config: EvaluatorConfig, kind: str, jobs: list[Job]) -> Iterator[Check]:
    try:
        require_usable(config.rules, kind)
    except UsageError as error:
        yield Check("selectors", "fail", str(error), "change the rule, or the evaluator will not start")
    yield from selector_checks(config, kind, jobs)


def _no_scheduler(error: JobwardenError) -> Check:
    return Check("scheduler", "fail", str(error), "put its commands on PATH, and see that they answer")


def _show(check: Check) -> None:
    status = f"{check.status if check.status == 'ok' else check.status.upper():4}"
    fix = f". Fix: {check.fix}" if check.fix and check.status != "ok" else ""
    coloured = status if os.environ.get("NO_COLOR") else click.style(status, fg=COLOURS[check.status])
    click.echo(f"{coloured}  {printable(f'{check.name}: {check.detail}{fix}', 4000)}")
