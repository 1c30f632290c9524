"""Finds the command that was asked for, and turns its errors into one line and an exit status."""

import importlib
import os
import sys

import click

from jobwarden import __version__
from jobwarden.cli import COMMANDS
from jobwarden.cli.encoding import replace_what_cannot_be_printed
from jobwarden.model.errors import JobwardenError
from jobwarden.model.text import printable


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jobwarden", message="%(prog)s %(version)s")
def jobwarden() -> None:
    """Finds the jobs that waste a Slurm or LSF cluster, tells their owners why, and takes idle GPUs back."""


def dispatch() -> None:
    replace_what_cannot_be_printed()
    try:
        sys.exit(jobwarden.main(prog_name="jobwarden", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except JobwardenError as error:
        _fail(str(error), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        sys.exit(1)
    except OSError as error:
        _fail(str(error), 1)


def _fail(message: str, exit_code: int) -> None:
    try:
        click.echo(f"jobwarden: {printable(message, 1000)}", err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # or the flush at exit changes the status
    sys.exit(exit_code)
