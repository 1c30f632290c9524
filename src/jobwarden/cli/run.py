"""`jobwarden run`"""

import signal
import sys
from typing import BinaryIO

import click
import msgspec
from rich.console import Console

from jobwarden.measure.command import measure_command
from jobwarden.report.text import render_report

MOST_CPUS = 100_000


@click.command("run", context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option(
    "--cpus",
    type=click.IntRange(1, MOST_CPUS),
    metavar="N",
    help="How many CPUs the command is meant to use; by default, all that it may.",
)
@click.option("--json", "json_file", type=click.File("wb", lazy=False), metavar="F", help="Write the report here too.")
@click.argument("argv", nargs=-1, required=True, metavar="COMMAND...")
def command(cpus: int | None, json_file: BinaryIO | None, argv: tuple[str, ...]) -> None:
    """Measure and diagnose one command, with no scheduler.

    The command keeps its input, output, signals and exit status. The report goes to stderr.
    """
    if not argv[0]:
        raise click.UsageError("the command's name is empty")
    report, returncode, interrupted = measure_command(argv, cpus)
    if json_file:
        json_file.write(msgspec.json.encode(report) + b"\n")
        json_file.flush()
    Console(stderr=True).print("", render_report(report), sep="\n", soft_wrap=True)
    if interrupted and returncode == -signal.SIGINT:
        # A shell stops a loop only if its child died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)
