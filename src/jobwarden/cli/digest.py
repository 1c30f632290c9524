"""jobwarden digest"""

import time
from pathlib import Path

import click

from jobwarden.cli.options import config_option
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import load
from jobwarden.evaluator.mail.contents import Contents
from jobwarden.ledger.reader import read_ledger
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.text import printable
from jobwarden.notify.compose import Composer, Letter


@click.command("digest")
@config_option
@click.option("--user", metavar="U", help="Show only this owner's digest, even if it is under the thresholds.")
def command(config_path: Path | None, user: str | None) -> None:
    """Preview the weekly mails for the last seven days. Sends nothing."""
    config, now = load(config_path, EvaluatorConfig), time.time()
    if config.email is None:
        raise UsageError("give --config with the evaluator's file, which needs an `email` section")
    with read_ledger(config.state_path) as ledger:
        if (status := ledger.status()) is None:
            raise JobwardenError("the evaluator has not finished a cycle yet")
        composer = Composer(config.email, status.cluster)
        contents = Contents(config, status.cluster, status.scheduler, ledger, lambda _: None)
        if not user:
            _show("the admins", composer.write("summary", summary=contents.summary(now)))
        for owner in [user] if user else contents.owners_due(now):
            if (digest := contents.digest(owner, now)) is None:
                raise JobwardenError(f"{owner} ran no job in the last seven days")
            _show(owner, composer.write("digest", user=printable(owner), digest=digest))
    if config.digests is None:
        click.echo("Nothing like this is sent until the config has a `digests` section.", err=True)


def _show(recipient: str, letter: Letter) -> None:
    click.echo(f"To: {printable(recipient)}\nSubject: {letter.subject}\n\n{letter.text}")
