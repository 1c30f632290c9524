"""Groups the processes that are at the same point, so that the odd one stands out, and says what a point means."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable

from jobwarden.model.stuck import Group, Look, NodeLook, Place, Process

_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orted", "prted", "prterun", "tee", "res")
_ROLES = ("main", "worker", "launcher")
_POOL_RESULT = r"multiprocessing/pool\.py:(get|next|wait)\b"
_POOL_IDLE = r"multiprocessing/pool\.py:worker multiprocessing/queues\.py:get\b"
_LOST_TASK = (
    "It waits for a result from its pool, but every worker is idle. Most likely a worker died, often for lack of "
    "memory, and `multiprocessing.Pool` then waits for ever. `concurrent.futures.ProcessPoolExecutor` raises an error."
)
# By a pattern in the main thread's stack, which is spelled as FILE:FUNCTION, outermost first.
_HINTS = {
    _POOL_IDLE: "This is an idle worker of a pool, which waits for a task.",
    r"torch/distributed/\S+:init_process_group": (
        "It waits for the other ranks to join. Check that as many processes were started as `world_size` says, that "
        "none has crashed, and that all use the same `MASTER_ADDR` and `MASTER_PORT`."
    ),
    r"torch/distributed/\S+:(barrier|broadcast|all_reduce|all_gather|all_to_all|reduce|gather|scatter)": (
        "This call returns only once every rank has made it. If it stays here, look for a rank that is elsewhere, or "
        "has crashed."
    ),
    r"torch/utils/data/dataloader\.py:_try_get_data": "It waits for its DataLoader's workers to deliver a batch.",
    r"\bi?pdb\.py:": "It is at a debugger's prompt. Remove the `breakpoint()` or `set_trace()`.",
    r"threading\.py:_shutdown": "The program has finished, but Python waits for a thread that has not.",
}


def build_look(jobid: str, at: float, nodes: list[NodeLook], launchers: Collection[str] = ()) -> Look:
    # By program and role, then by point.
    kinds: dict[tuple[str, str], dict[Hashable, list[tuple[NodeLook, Process]]]] = defaultdict(dict)
    for node in nodes:
        by_pid = {process.pid: process for process in node.processes}
        parents = {process.parent for process in node.processes}
        for process in node.processes:
            role = _role(process, by_pid.get(process.parent), process.pid in parents, launchers)
            kinds[_program(process), role].setdefault(_point(process), []).append((node, process))
    groups = []
    for (_, role), points in kinds.items():
        sizes = [len(members) for members in points.values()]
        ranked = len({process.rank for members in points.values() for _, process in members}) > 1
        for members in points.values():
            members.sort(key=lambda member: member[1].rank or 0)
            places = [Place(node.node, each.pid, each.rank if ranked else None) for node, each in members]
            odd = role == "main" and len(members) < max(sizes) > sum(sizes) / 2
            groups.append(Group(members=places, example=members[0][1], role=role, odd=odd, hint=_hint(*members[0])))
    groups.sort(key=_order)
    return Look(jobid=jobid, at=at, groups=groups, nodes=nodes)


def _order(group: Group) -> tuple[bool, int, bool, int]:
    waits_for_others = group.example.threads[0].wait.kind == "child"
    return not group.odd, _ROLES.index(group.role), waits_for_others, -len(group.members)


def _program(process: Process) -> str:
    """Without numbers, since a launcher may give each rank its own."""
    return re.sub("[0-9]+", "", process.command or process.name)


def _role(process: Process, parent: Process | None, has_children: bool, launchers: Collection[str]) -> str:
    main = process.threads[0]
    waits_for_children = has_children and main.wait.kind in ("child", "signal") and not main.stack
    if waits_for_children or "multiprocessing.resource_tracker" in process.command:
        return "launcher"
    if process.name in (*_LAUNCHERS, *launchers) and main.wait.kind != "stopped":
        return "launcher"
    forked = parent and _program(parent) == _program(process) and parent.rank == process.rank
    return "worker" if forked or "--multiprocessing-fork" in process.command else "main"


def _point(process: Process) -> Hashable:
    """A stack decides alone, since a process that polls is caught now running and now asleep."""
    main = process.threads[0]
    if re.search(_POOL_IDLE, _spelled(process)):  # one reads the queue, and the rest wait for their turn
        return _POOL_IDLE
    if main.stack:
        return main.wait.kind == "stopped", *((frame.file, frame.function, frame.line) for frame in main.stack)
    return main.wait.text if main.wait.kind == "ended" else re.sub("[0-9]+", "", main.wait.text)


def _spelled(process: Process) -> str:
    return " ".join(f"{frame.short_file}:{frame.function.rpartition('.')[2]}" for frame in process.threads[0].stack)


def _hint(node: NodeLook, process: Process) -> str:
    stack = _spelled(process)
    if re.search(_POOL_RESULT, stack) and not re.search(_POOL_IDLE, stack):
        children = [each for each in node.processes if each.parent == process.pid]
        workers = [each for each in children if "resource_tracker" not in each.command]
        idle = [each.busy_cpus == 0 and re.search(_POOL_IDLE, _spelled(each)) for each in workers]
        if idle and all(idle) and process.busy_cpus == 0:
            return _LOST_TASK
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, stack)), "")
