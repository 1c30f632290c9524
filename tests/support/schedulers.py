"""Scheduler adapters wired to a lab, or to commands with canned answers."""

import json
import os
import shlex
from unittest import mock

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.schedulers.connect import connect


def adapter(kind, env, **config):
    """An adapter keeps the environment that it was made in."""
    with mock.patch.dict(os.environ, env):
        return connect(SchedulerConfig(kind=kind, **config))


class CannedCommands:
    """Programs in `folder` that record their arguments and print what they were told to."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}:/usr/bin:/bin", "LSF_ENVDIR": str(folder)}

    def answer(self, name, stdout=b"", *, stderr="", status=0, when=""):
        """`when` is text that the arguments must hold. Later answers go before earlier ones."""
        program = self.folder / name
        earlier = program.read_text().splitlines()[2:] if program.exists() else []
        if isinstance(stdout, dict):
            stdout = json.dumps(stdout)
        reply = self.folder / f"{name}.{len(earlier)}"
        reply.write_bytes(stdout if isinstance(stdout, bytes) else stdout.encode())
        action = f"cat {reply}; printf %s {shlex.quote(stderr)} >&2; exit {status}"
        record = f"(printf '%s\\0' \"$@\"; printf '\\1') >>{program}.calls"
        answer = f'case "$*" in *{shlex.quote(when)}*) {action};; esac'
        program.write_text("\n".join(["#!/bin/sh", record, answer, *earlier]))
        program.chmod(0o755)

    def calls(self, name):
        log = self.folder / f"{name}.calls"
        return [call.split("\0")[:-1] for call in log.read_text().split("\1")[:-1]] if log.exists() else []
