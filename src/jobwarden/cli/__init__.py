"""One thin module a command. Each is imported only when it runs, which keeps the agent's process small."""

import sys

from jobwarden.system.signals import catch_reloads

COMMANDS = (
    *("demo", "assess", "report", "jobs", "suggest", "explain", "why", "extend", "run", "actions", "usage", "link"),
    *("agent", "evaluator", "pause", "resume", "protect", "gpus", "status", "check", "doctor", "replay", "digest"),
    *("hangs", "suspects"),
)


def main() -> None:
    if sys.argv[1:2] in (["agent"], ["evaluator"]):
        catch_reloads()  # before the slow imports
    if sys.argv[1:2] == ["why-on-node"]:  # inside a job, whose memory the other imports would take
        from jobwarden.measure import node_entry

        node_entry.main(*sys.argv[2:])
        return
    from jobwarden.cli.group import dispatch

    dispatch()
