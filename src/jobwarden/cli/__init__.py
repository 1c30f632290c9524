"""One thin module a command. Each is imported only when it runs, which keeps the agent's process small."""

import sys

from jobwarden.system.signals import catch_reloads

COMMANDS = (
    *("demo", "report", "jobs", "suggest", "explain", "extend", "run"),
    *("agent", "evaluator", "pause", "resume", "gpus", "status", "check", "doctor", "replay", "digest"),
)


def main() -> None:
    if sys.argv[1:2] in (["agent"], ["evaluator"]):
        catch_reloads()  # before the slow imports
    from jobwarden.cli.group import dispatch

    dispatch()
