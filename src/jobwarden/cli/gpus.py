"""`jobwarden gpus`."""

import os
from pathlib import Path

import click

from jobwarden.agent.release import reclaim, release
from jobwarden.cli import gpus_verify
from jobwarden.cli.options import config_option
from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import load
from jobwarden.model.errors import JobwardenError
from jobwarden.system.clock import SystemClock

_SITE_CONFIG = Path("/etc/jobwarden/agent.yaml")
_PATIENCE = 60

_state_dir_option = click.option("--state-dir", metavar="D", help="The agent's state directory.")


@click.group("gpus", commands=[gpus_verify.command])
@click.option("--config", "config_path", hidden=True)
@click.option("--state-dir", hidden=True)
@click.pass_context
def command(context: click.Context, /, **options: str | None) -> None:
    """Check a node's GPUs with known loads, or make its agent let go of them."""
    given = {name: value for name, value in options.items() if value}  # these may also come before the subcommand
    context.default_map = {"release": given, "reclaim": given}


@command.command("release")
@config_option
@_state_dir_option
def release_command(config_path: Path | None, state_dir: str | None) -> None:
    """Make this node's agent let go of the GPUs.

    It returns once the agent has left the driver, so that a GPU can be reset or sliced. CPU and memory are still
    measured. GPU time counts as unobserved until `reclaim` or a reboot.
    """
    release(_state_directory(config_path, state_dir), SystemClock().boot(), _PATIENCE)
    click.echo("The agent has let go of the GPUs. `jobwarden gpus reclaim` resumes measuring them.")


@command.command("reclaim")
@config_option
@_state_dir_option
def reclaim_command(config_path: Path | None, state_dir: str | None) -> None:
    """Make this node's agent measure the GPUs again."""
    reclaim(_state_directory(config_path, state_dir), SystemClock().boot())
    click.echo("The agent resumes measuring the GPUs.")


def _state_directory(config_path: Path | None, state_dir: str | None) -> Path:
    config_path = config_path or (_SITE_CONFIG if _SITE_CONFIG.exists() else None)
    directory = Path(state_dir or load(config_path, AgentConfig).state_dir)
    if not os.access(directory, os.W_OK):
        raise JobwardenError(
            f"cannot write to the agent's state directory {directory}: run as root, or use --state-dir"
        )
    return directory
