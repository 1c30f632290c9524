"""The one place that runs other programs to completion."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from jobwarden.model.errors import JobwardenError
from jobwarden.model.text import printable


class CommandError(JobwardenError):
    """The program could not be started, ran out of time or failed."""


class CommandTimeout(CommandError):
    def __init__(self, message: str, stdout: bytes) -> None:
        super().__init__(message)
        self.stdout = stdout  # what it had printed by then


def run_command(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None, stdin: bytes = b"", check: bool = True
) -> subprocess.CompletedProcess[bytes]:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot run {argv[0]}: {error}") from error
    with process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as late:
            raise CommandTimeout(f"{argv[0]} gave no answer in {timeout:g}s", late.stdout or b"") from None
        finally:
            if process.returncode is None:
                # The whole group, so that a wrapper script's child cannot act after we gave up on it.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if check and process.returncode:
        said = printable((stderr or stdout).decode(errors="replace").strip(), 300)
        raise CommandError(f"{argv[0]} exited with {process.returncode}: {said}")
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)
