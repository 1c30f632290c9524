"""`jobwarden protect`."""

import time
from pathlib import Path
from typing import Literal

import click
import msgspec

from jobwarden.cli.options import evaluator_config_option, json_option
from jobwarden.cli.state_dir import read_state_dir
from jobwarden.config.loader import convert
from jobwarden.evaluator.protections import edit_protections, read_protections
from jobwarden.ledger.database import FILE_NAME, LedgerError
from jobwarden.ledger.reader import read_ledger
from jobwarden.model.errors import JobwardenError, UsageError
from jobwarden.model.job import Job
from jobwarden.model.rule import Exemption
from jobwarden.model.text import counted, listed, printable
from jobwarden.model.units import parse_duration
from jobwarden.policy.protections import Protection, protection_for
from jobwarden.system.users import caller_name

Target = tuple[Literal["job", "user", "account"], str]


@click.command("protect")
@click.argument("job", required=False)
@click.option("--user", metavar="U", help="Spare this user's jobs.")
@click.option("--account", metavar="A", help="Spare this account's jobs.")
@click.option("--for", "duration", type=parse_duration, metavar="DURATION", help="How long, such as 8h or 3d.")
@click.option("--reason", default="", help="Why. The audit trail and the jobs' owners see it.")
@click.option("--lift", is_flag=True, help="End the protection now.")
@click.option("--list", "show", is_flag=True, help="Show the protections in force, as with no job, user or account.")
@json_option
@evaluator_config_option
def command(
    job: str | None,
    user: str | None,
    account: str | None,
    duration: float | None,
    reason: str,
    lift: bool,
    show: bool,
    as_json: bool,
    config_path: Path,
) -> None:
    """Spare a job, a user or an account at once. Run it on the evaluator's host."""
    given: list[tuple[Literal["job", "user", "account"], str | None]] = [
        ("job", job),
        ("user", user),
        ("account", account),
    ]
    targets = [_target(kind, name) for kind, name in given if name is not None]
    changes = bool(targets or duration is not None or reason or lift)
    if changes and (show or len(targets) != 1):
        raise UsageError("name one job, --user or --account; or none of them, to list the protections")
    if changes and not lift and not (duration and reason.strip()):
        raise UsageError('say for how long and why, as in --for 8h --reason "ticket 4711"')
    state_dir, now = read_state_dir(config_path), time.time()
    if not changes:
        _show([each for each in read_protections(state_dir) if each.in_force(now)], as_json)
    elif lift:
        _lift(state_dir, targets[0], now)
    else:
        kind, name = targets[0]
        until, reason = now + (duration or 0), printable(reason, 500)
        _protect(
            state_dir, Protection(kind=kind, name=name, at=now, until=until, by=caller_name(), reason=reason), as_json
        )


def _target(kind: Literal["job", "user", "account"], name: str) -> Target:
    """Read as in `exempt`, so a uid becomes a name, and what can fit no job is refused."""
    (read,) = getattr(convert({f"{kind}s": [name]}, Exemption, "protect"), f"{kind}s")
    return kind, str(read)


def _protect(state_dir: Path, protection: Protection, as_json: bool) -> None:
    with edit_protections(state_dir, protection.at) as protections:
        protections.append(protection)
    if _evaluator_ignores_protections(state_dir):
        raise JobwardenError(
            "nothing is spared yet: the evaluator last ran an earlier release, which ignores protections. This one is"
            " saved, and holds once the evaluator is restarted. Until then, use `jobwarden pause`"
        )
    _show([protection], as_json)
    if (jobs := _live_jobs(state_dir)) is None:
        click.echo(f"There is no ledger to read in {state_dir}: is this the evaluator's host and its file?", err=True)
    elif not (covered := [job.jobid for job in jobs if protection.covers(job)]):
        click.echo("It covers none of the jobs that the evaluator last saw running. Check the spelling.", err=True)
    elif not as_json:
        click.echo(f"It covers {counted(len(covered), 'running job')}: {printable(listed(covered), 500)}")


def _lift(state_dir: Path, target: Target, now: float) -> None:
    with edit_protections(state_dir, now) as protections:
        lifted = [each for each in protections if (each.kind, each.name) == target and each.in_force(now)]
        if not lifted:
            raise JobwardenError(f"{' '.join(target)} has no protection; `jobwarden protect --list` shows them all")
        ended = {"lifted_at": now, "lifted_by": caller_name()}
        protections[:] = [msgspec.structs.replace(each, **ended) if each in lifted else each for each in protections]
    click.echo(f"The protection of {' '.join(target)} is lifted. An idle job's owner is warned anew.")
    others = [each for each in protections if each.in_force(now)]
    jobs = [job for job in _live_jobs(state_dir) or () if lifted[0].covers(job)]
    for other in dict.fromkeys(filter(None, (protection_for(job, others) for job in jobs))):
        click.echo(f"Still, {other}")


def _show(protections: list[Protection], as_json: bool) -> None:
    for each in protections:
        click.echo(msgspec.json.encode(each) if as_json else printable(f"By {each.by}: {each}", 1000))
    if not (protections or as_json):
        click.echo("Nothing is protected.")


def _evaluator_ignores_protections(state_dir: Path) -> bool:
    """After an upgrade the daemon keeps its release until it restarts."""
    try:
        with read_ledger(state_dir) as ledger:
            status = ledger.status()
    except LedgerError:
        return False
    return status is not None and bool(status.at) and not status.reads_protections


def _live_jobs(state_dir: Path) -> list[Job] | None:
    if not (state_dir / FILE_NAME).exists():
        return None
    try:
        with read_ledger(state_dir) as ledger:
            return [run.job for run in ledger.live_runs()]
    except LedgerError:
        return None
