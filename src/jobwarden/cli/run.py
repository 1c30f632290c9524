"""`jobwarden run`"""

import contextlib
import io
import os
import select
import signal
import sys
from typing import BinaryIO

import click
import msgspec
from rich.console import Console
from rich.text import Text

from jobwarden.measure.command import CommandResult, measure_command
from jobwarden.report.glyphs import page
from jobwarden.report.stuck import hot_section, look_sections
from jobwarden.report.text import render_report

MOST_CPUS = 100_000


@click.command("run", context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option(
    "--cpus",
    type=click.IntRange(1, MOST_CPUS),
    metavar="N",
    help="How many CPUs the command is meant to use; by default, its job's, or all that it may.",
)
@click.option("--json", "json_file", type=click.File("wb", lazy=False), metavar="F", help="Write the report here too.")
@click.option("--no-stacks", is_flag=True, help="Do not look for where it waits, or for its hottest lines.")
@click.argument("argv", nargs=-1, required=True, metavar="COMMAND...")
def command(cpus: int | None, json_file: BinaryIO | None, no_stacks: bool, argv: tuple[str, ...]) -> None:
    """Measure and diagnose one command, with no scheduler.

    The command keeps its input, output, signals and exit status. The report goes to stderr.
    """
    if not argv[0]:
        raise click.UsageError("the command's name is empty")
    result = measure_command(argv, cpus, stacks=not no_stacks)
    returncode, screen = result.returncode, _screen(result)
    if json_file and (error := _write(json_file.fileno(), _json(result))):
        screen.append(f"\njobwarden: cannot write the JSON report: {error}")
    if sys.stderr:
        text, terminal = io.StringIO(), Console(stderr=True).is_terminal
        Console(file=text, force_terminal=terminal).print("", screen, sep="\n", soft_wrap=True)
        _write(sys.stderr.fileno(), text.getvalue().encode(sys.stderr.encoding, sys.stderr.errors or "replace"))
    if result.interrupted and returncode == -signal.SIGINT:
        # A shell stops a loop only if its child died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)


def _screen(result: CommandResult) -> Text:
    inside = look_sections(result.look, "Where it waited") if result.look else [hot_section(result.hot_lines)]
    return Text("\n\n").join(filter(None, (render_report(result.report), page(*inside))))


def _json(result: CommandResult) -> bytes:
    more = {"allocation": result.allocation, "look": result.look, "hot_lines": result.hot_lines}
    return msgspec.json.encode(msgspec.structs.asdict(result.report) | more) + b"\n"


def _write(descriptor: int, content: bytes) -> str | None:
    """Returns what went wrong, which must not change the exit status. Unbuffered, or Python would fail at exit.

    A full pipe is waited for until a signal asks us to end.
    """
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT)
    try:
        while content:
            if poller.poll(200):
                with contextlib.suppress(BlockingIOError):
                    content = content[os.write(descriptor, content[: select.PIPE_BUF]) :]
            elif signal.sigpending() & {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}:
                return "nothing reads it"
    except OSError as error:
        return error.strerror
    return None
