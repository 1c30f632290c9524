"""`jobwarden gpus`."""

import os
from pathlib import Path

import click

from jobwarden.agent.release import reclaim, release
from jobwarden.cli.options import config_option
from jobwarden.config.agent import AgentConfig
from jobwarden.config.loader import load
from jobwarden.model.errors import JobwardenError
from jobwarden.system.clock import SystemClock

_SITE_CONFIG = Path("/etc/jobwarden/agent.yaml")
_PATIENCE = 60


@click.command("gpus")
@click.argument("action", type=click.Choice(["release", "reclaim"]))
@config_option
@click.option("--state-dir", metavar="D", help="The agent's state directory.")
def command(action: str, config_path: Path | None, state_dir: str | None) -> None:
    """Make this node's agent let go of the GPUs, or take them back.

    `release` returns once the agent has left the driver, so that a GPU can be reset or sliced. CPU and memory are
    still measured. GPU time counts as unobserved until `reclaim` or a reboot.
    """
    config_path = config_path or (_SITE_CONFIG if _SITE_CONFIG.exists() else None)
    directory = Path(state_dir or load(config_path, AgentConfig).state_dir)
    if not os.access(directory, os.W_OK):
        raise JobwardenError(
            f"cannot write to the agent's state directory {directory}: run as root, or use --state-dir"
        )
    if action == "release":
        release(directory, SystemClock().boot(), _PATIENCE)
        click.echo("The agent has let go of the GPUs. `jobwarden gpus reclaim` resumes measuring them.")
    else:
        reclaim(directory, SystemClock().boot())
        click.echo("The agent resumes measuring the GPUs.")
