"""How `jobwarden why` starts on a node. Its memory counts against the job's limit, so it checks before it imports."""

import os
import sys

from jobwarden.probes.headroom import has_room_to_look

ENTRY = "why-on-node"  # a hidden command
MARK = "jobwarden-look"  # begins each line of an answer

# The kernel's OOM killer is to take this step before the job's own. The step always succeeds, since a failure would
# become the job's derived exit code. A node may have its jobwarden elsewhere than the login node has.
_SCRIPT = (
    "echo 1000 >/proc/self/oom_score_adj; python=$1; shift; "
    'if [ -x "$python" ]; then "$python" -Pm jobwarden "$@"; else jobwarden "$@"; fi; exit 0'
)
_NO_ROOM = "the job is so close to its memory limit that a look could get it killed. Lack of memory may be the trouble"


def entry_command(node_variable: str, cgroup_pattern: str, job_setting: str, rank_variable: str) -> list[str]:
    arguments = (node_variable, cgroup_pattern, job_setting, rank_variable)
    return ["/bin/sh", "-c", _SCRIPT, "sh", sys.executable, ENTRY, *arguments]


def main(node_variable: str, cgroup_pattern: str, job_setting: str, rank_variable: str, *_: str) -> None:
    node = os.environ.get(node_variable) or os.uname().nodename.partition(".")[0]
    if not has_room_to_look():
        print(f"{MARK} {node} ! {_NO_ROOM}")
        return
    from jobwarden.measure.node_look import answer

    print(answer(node, cgroup_pattern, job_setting, rank_variable), end="", flush=True)
