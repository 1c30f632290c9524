"""`jobwarden gpus verify`."""

import os
from functools import partial
from pathlib import Path

import click

from jobwarden.cli.client import EvaluatorClient, NotOnRecordError, print_json, server_option
from jobwarden.cli.options import json_option
from jobwarden.cli.watch import own_job
from jobwarden.config.web import is_base_url
from jobwarden.model.errors import UsageError
from jobwarden.model.readings import JudgedGpu
from jobwarden.model.text import counted, printable
from jobwarden.schedulers.connect import own_share
from jobwarden.verify.own_agent import OwnAgent
from jobwarden.verify.result import Verification
from jobwarden.verify.run import verify


@click.command("verify")
@click.option("--python", default="python3", metavar="PROGRAM", show_default=True, help="A Python that has PyTorch.")
@click.option(
    "--record",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    metavar="FILE",
    help="Save the driver's replies, with no names, for jobwarden's tests.",
)
@click.option("--seconds", type=click.IntRange(2, 600), default=20, show_default=True, help="The length of each load.")
@click.option("--driver-only", is_flag=True, help="Check only the driver. This needs no job, agent or evaluator.")
@click.option("--agent", default="http://localhost:9821", metavar="URL", show_default=True, help="This node's agent.")
@click.option("--token-file", metavar="F", help="The token that the agent asks for.")
@click.option("--ca-file", metavar="F", help="The authority that signed the agent's certificate.")
@server_option
@json_option
def command(
    python: str,
    record: Path | None,
    seconds: int,
    driver_only: bool,
    agent: str,
    token_file: str | None,
    ca_file: str | None,
    server: str | None,
    as_json: bool,
) -> None:
    """Check that known loads on this job's GPU are counted right.

    Run it as a job: `srun --gres=gpu:1 jobwarden gpus verify`. It takes about two minutes. It exits with 0 if it
    justifies enforcing, 1 if a check failed, 2 if it could not start, and 3 if a needed check could not be made.
    """
    if record and record.is_dir():  # click lets an empty name pass
        raise UsageError("--record: name a file")
    if record and not (record.parent.is_dir() and os.access(record.parent, os.W_OK)):
        raise UsageError(f"--record: cannot write to the folder {record.parent}")
    result = verify(
        python=python,
        seconds=seconds,
        agent=None if driver_only else _own_agent(agent, token_file, ca_file),
        ask_evaluator=list if driver_only else partial(_judged_gpus, EvaluatorClient(server, timeout=30)),
        record=record,
        tell=partial(click.echo, err=True),
    )
    if as_json:
        print_json(result)
    else:
        _show(result)
    raise click.exceptions.Exit(result.exit_code)


def _own_agent(url: str, token_file: str | None, ca_file: str | None) -> OwnAgent:
    if not (share := own_share()):
        raise UsageError(
            "this is not a job. Run `srun --gres=gpu:1 jobwarden gpus verify`, or the same with "
            '`bsub -I -gpu "num=1:j_exclusive=yes"`. Without a scheduler, use --driver-only'
        )
    url = url if "://" in url else f"http://{url}"
    if not is_base_url(url):
        raise UsageError(f"--agent: {printable(url, 80)!r} is not an address such as http://localhost:9821")
    return OwnAgent(url.rstrip("/").removesuffix("/metrics"), share.jobid, ca_file=ca_file, token_file=token_file)


def _judged_gpus(client: EvaluatorClient) -> list[JudgedGpu]:
    try:
        return client.get("gpus", {"job": own_job()}, list[JudgedGpu])
    except NotOnRecordError:
        return []


def _show(result: Verification) -> None:
    width = max(len(check.name) for check in result.checks)
    click.echo()
    for check in result.checks:
        status = "FAIL" if check.status == "fail" else check.status
        click.echo(f"{status}  {check.name:{width}}  {printable(check.detail, 1000)}")
    click.echo()
    if failures := sum(check.status == "fail" for check in result.checks):
        click.echo(f"{counted(failures, 'check')} failed.")
    if result.justifies:
        click.echo(f"For nodes like this one, with {printable(result.model or 'this GPU')}, this justifies:")
        click.echo("\n".join(f"  {setting}" for setting in result.justifies))
    else:
        click.echo(f"This justifies no setting{'' if failures else ', since a needed check could not be made'}.")
