"""`jobwarden check`."""

import textwrap
import time
from pathlib import Path

import click

from jobwarden.cli.rule_checks import config_warnings, require_own_series, require_usable
from jobwarden.config.agent import AgentConfig
from jobwarden.config.either import load_either
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.model.errors import UsageError
from jobwarden.model.schedulers import DEFAULT_SCHEDULER, SCHEDULERS
from jobwarden.model.text import counted, printable
from jobwarden.notify.compose import Composer
from jobwarden.notify.notifications import Notifications
from jobwarden.notify.preview import preview
from jobwarden.policy.describe import describe
from jobwarden.schedulers.connect import detect_kind
from jobwarden.telemetry.connect import connect


@click.command("check")
@click.option("--config", "path", type=click.Path(path_type=Path), metavar="F", required=True, help="Either daemon's.")
@click.option("--preview", "previewing", is_flag=True, help="Also print the mails, about a made-up job. Sends nothing.")
def command(path: Path, previewing: bool) -> None:
    """Validate a config file, and print its rules in plain words."""
    config = load_either(path)
    if previewing and (isinstance(config, AgentConfig) or config.email is None):
        raise UsageError("--preview needs the evaluator's file, with an `email` section")
    if isinstance(config, AgentConfig):
        click.echo(f"{path} is a valid agent config.")
        return
    require_own_series(config)
    require_usable(config.rules, detect_kind(config.scheduler))
    # Building these reads the secrets and templates, and contacts nothing.
    Notifications(config, "")
    connect(config.telemetry, "")
    policy = config.policy()
    click.echo(f"{path} is a valid evaluator config: {config.mode} mode, {counted(len(config.rules), 'rule')}.")
    for rule in config.rules:
        click.echo(f"\n{rule.name}")
        for line in describe(rule, policy):
            click.echo(textwrap.fill(printable(line, 2000), 80, initial_indent="  ", subsequent_indent="    "))
    for note in [*(f"Warning: {text}" for text in config_warnings(config)), *_notes(config)]:
        click.echo("\n" + textwrap.fill(note, 80))
    if previewing and config.email:
        composer = Composer(config.email, config.scheduler.cluster or "cluster")
        scheduler = SCHEDULERS[detect_kind(config.scheduler) or DEFAULT_SCHEDULER]
        for what, letter in preview(policy, composer, scheduler, time.time(), hangs=config.email.hangs):
            click.echo(f"\n{f'==== {what} '.ljust(80, '=')}\nSubject: {letter.subject}\n\n{letter.text}", nl=False)


def _notes(config: EvaluatorConfig) -> list[str]:
    if config.mode == "observe":
        return []
    if config.email is None:
        return ["There is no `email` section: no owner can be warned, and so no job can be cancelled."]
    notes = [] if config.email.admins else ["`email.admins` is empty: nobody is told when cancelling goes on hold."]
    if config.mode == "enforce":
        notes.append(f"At most {config.limits.cancels_per_hour} jobs or arrays are cancelled in any hour.")
    return notes
