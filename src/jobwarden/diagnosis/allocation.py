"""Checks of what the job asked its scheduler for: nodes, memory and time."""

import math
from itertools import pairwise

from jobwarden.diagnosis.cpu_request import ask_for_fewer_cpus, meant_cpus
from jobwarden.diagnosis.subject import BUSY_CPUS, FindingText, Subject, busy, demand
from jobwarden.diagnosis.wording import amount, of_cpus, since, where
from jobwarden.model.job import State
from jobwarden.model.report import NodeReport
from jobwarden.model.text import counted, listed
from jobwarden.model.units import GIB, HOUR, MINUTE, format_bytes, format_duration, format_percent

HEADROOM = 1.25
TIME_HEADROOM = 1.5
LEAST_SPARE_MEMORY = 4 * GIB  # a node; less is not worth a change
LEAST_SPARE_CPUS = 4
LEAST_GROWTH = 0.01  # of the memory in use; less is noise


def idle_nodes(subject: Subject) -> FindingText | None:
    report, idle = subject.report, subject.idle_nodes
    # A minute is enough if no process was started there, or the job has ended. Otherwise wait for `min_runtime`.
    nothing = all(node.started_nothing for node in idle)
    if not idle or report.elapsed < min(
        MINUTE if nothing or not report.live else math.inf, subject.settings.min_runtime
    ):
        return None
    working, gpus = subject.working_nodes, sum(len(subject.gpus_on(node)) for node in idle)
    cpus = sum(node.cpus or 0 for node in idle)
    held = " and ".join(counted(count, noun) for count, noun in ((cpus, "CPU"), (gpus, "GPU")) if count)
    launch = subject.directives.launch
    launcher = f"`{launch} torchrun --nnodes={len(report.nodes)} ...`" if gpus else f"`{launch.split()[0]}` and MPI"
    return FindingText(
        f"{'Nothing was started' if nothing else 'Nothing worked'} on {_named(idle)}"
        f"{f', which left {held} idle' if held else ''}. The job ran on {_named(working)} only.",
        f"The script starts on the first node alone. Reach the others with a distributed launcher: {launcher}. "
        f"Without a launcher, `{launch.split()[0]}` just runs a full copy of the program on each. "
        f"Or ask for {counted(len(working), 'node')}: {_ask_for_nodes(subject, len(working), working)}.",
        [gpu for node in idle for gpu in subject.gpus_on(node)],
    )


def _named(nodes: list[NodeReport]) -> str:
    return listed([node.node for node in nodes], most=4)


def too_many_nodes(subject: Subject) -> FindingText | None:
    report, nodes = subject.report, subject.report.nodes
    if len(nodes) < 2 or not subject.complete or not report.cpus or report.memory_bytes is None:
        return None
    logical = min(node.node_cpus or 0 for node in nodes)
    memory = min(node.node_memory_bytes or 0.0 for node in nodes)
    gpus = min(node.node_gpus or 0 for node in nodes)
    if not logical or not memory or (report.gpus and not gpus):
        return None
    cores = max(logical // 2, *(node.cpus or 1 for node in nodes))  # a scheduler may hand out cores, not threads
    shares = (report.cpus / cores, HEADROOM * report.memory_bytes / memory, len(report.gpus) / max(gpus, 1))
    needed = math.ceil(max(shares))
    if needed > 0.8 * len(nodes):
        return None
    held, size = (counted(len(report.gpus), "GPU"), gpus) if report.gpus else (of_cpus(report.cpus), logical)
    each = f" with {subject.directives.gpus.format(each=math.ceil(len(report.gpus) / needed))}" if report.gpus else ""
    return FindingText(
        f"{held} are spread over {len(nodes):,} nodes that have {size} each.",
        f"The job fits on {counted(needed, 'node')}, where less of its traffic crosses the network: "
        f"{_ask_for_nodes(subject, needed, nodes)}{each}.",
    )


def _ask_for_nodes(subject: Subject, count: int, nodes: list[NodeReport]) -> str:
    cpus = sum(node.cpus or 1 for node in nodes)
    span = "hosts=1" if count == 1 else f"ptile={math.ceil(cpus / count)}"
    return subject.directives.nodes.format(total=count, cpus=cpus, span=span)


def too_many_cores_per_gpu(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        if not (part := _gpu_part(subject, node)) or not node.cpus or not node.node_cpus:
            continue
        fair = max(math.floor(part * node.node_cpus), 1)
        if (meant_cpus(subject, node) or 0) >= max(1.5 * fair, fair + LEAST_SPARE_CPUS) and demand(node) <= fair:
            return FindingText(
                f"The job holds {_of_gpus(subject, node)} but {node.cpus} of its {of_cpus(node.node_cpus)}, and kept "
                f"{amount(busy(node))} busy.",
                f"That leaves too few CPUs for the other GPUs to be used. Hold at most {fair}"
                f"{ask_for_fewer_cpus(subject, fair * len(subject.working_nodes))}",
            )
    return None


def too_much_memory_per_gpu(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        asked, part = memory_asked(subject, node), _gpu_part(subject, node)
        if not part or not asked or not node.node_memory_bytes or node.memory_bytes is None:
            continue
        fair, enough = part * node.node_memory_bytes, _memory_needed(subject)
        if enough and enough <= fair and asked >= max(HEADROOM * fair, fair + LEAST_SPARE_MEMORY):
            return FindingText(
                f"The job holds {_of_gpus(subject, node)} but {format_bytes(asked)} of its "
                f"{format_bytes(node.node_memory_bytes)} of memory, and used {format_bytes(node.memory_bytes)}.",
                f"That leaves too little memory for the other GPUs to be used. "
                f"Ask for {_ask_for_memory(subject, enough)}.",
            )
    return None


def _gpu_part(subject: Subject, node: NodeReport) -> float | None:
    """The share of the node's GPUs that the job holds, when it leaves some to others."""
    held = len(subject.gpus_on(node))
    return held / node.node_gpus if subject.scheduled and node.node_gpus and 0 < held < node.node_gpus else None


def _of_gpus(subject: Subject, node: NodeReport) -> str:
    return f"{len(subject.gpus_on(node))} of the {node.node_gpus} GPUs of {node.node}"


def out_of_memory(subject: Subject) -> FindingText | None:
    report = subject.report
    killed = [node for node in report.nodes if node.oom_kills]
    if not (killed or report.oom_killed or report.state is State.OUT_OF_MEMORY):
        return None
    nodes = killed or report.nodes
    limit = max((memory_asked(subject, node) or 0.0 for node in nodes), default=report.memory_limit_bytes)
    kills = sum(node.oom_kills or 0 for node in killed)
    if killed:
        place = where(report, killed[0]) if len(killed) == 1 else f" on {len(killed)} nodes"
        what = f"{kills:,} {'process' if kills == 1 else 'processes'}{place}"
    elif report.state is State.OUT_OF_MEMORY:
        what = "the job"
    else:
        what = "part of the job"
    more = (
        f"Ask for more, such as {_ask_for_memory(subject, 2 * limit)}, or hold"
        if subject.scheduled and limit
        else "Hold"
    )
    evidence = f"Lack of memory killed {what}{f', at a limit of {format_bytes(limit)}' if limit else ''}."
    advice = f"{more} less at once: each worker process has its own copy of the data."
    stall, has_rest = subject.stall, what != "the job" and report.state is not State.COMPLETED
    if has_rest and stall and stall.busy_cpus is not None and stall.busy_cpus < BUSY_CPUS:
        has, waits = ("has", "waits") if report.live else ("had", "waited")
        evidence += f" The rest {has} done no work {since(stall)}, and probably {waits} for a dead worker."
        advice += " `multiprocessing.Pool` then waits for ever; `ProcessPoolExecutor` raises an error."
    return FindingText(evidence, advice)


def memory_growing(subject: Subject) -> FindingText | None:
    report = subject.report
    if report.state in (State.COMPLETED, State.OUT_OF_MEMORY):
        return None
    found = []
    for node in report.nodes:
        limit, held, rate = memory_asked(subject, node), node.last_memory_bytes, _steady_growth(node, report.step)
        if limit and held and rate and held >= subject.settings.memory_high * limit:
            found.append((max(limit - held, 0) / rate, held, limit, rate, where(report, node)))
    if not found:
        return None
    left, held, limit, rate, place = min(found)
    remaining = report.time_limit - report.elapsed if report.time_limit and report.live else None
    if remaining is not None and left > remaining:
        return None
    more = f" If the growth is meant, ask for {_ask_for_memory(subject, 2 * limit)}." if subject.scheduled else ""
    return FindingText(
        f"Memory{place} {'stands' if report.live else 'stood'} at {format_bytes(held)} of {format_bytes(limit)}, and "
        f"{'is' if report.live else 'was'} rising by {format_bytes(rate * HOUR)} an hour. At that rate it "
        f"{'runs' if report.live else 'would have run'} out in about {format_duration(left)}.",
        f"{'Save a checkpoint now, if you can. ' if report.live else ''}Look for a list or cache that grows in every "
        f"step, such as losses kept without `.item()`; `tracemalloc` finds it.{more}",
    )


def _steady_growth(node: NodeReport, step: float) -> float | None:
    """Bytes a second, if memory rose to a new high through each part of the last quarter of the run."""
    size = max(len(node.memory_timeline) // 16, 1)
    points = [point for point in node.memory_timeline[-4 * size :] if point is not None]
    if len(points) < 4 * size:
        return None
    lows = [min(points[start : start + size]) for start in range(0, len(points), size)]
    growth = lows[-1] - lows[0]
    steady = all(after - before >= growth / 10 for before, after in pairwise(lows))
    highest_yet = all((point or 0) < lows[-1] for point in node.memory_timeline[: -4 * size])
    return growth / (3 * size * step) if steady and highest_yet and growth >= LEAST_GROWTH * lows[-1] else None


def memory_overrequested(subject: Subject) -> FindingText | None:
    report, enough = subject.report, _memory_needed(subject)
    if not subject.scheduled or not enough or not report.memory_limit_bytes or report.memory_utilization is None:
        return None
    asked = report.memory_limit_bytes / len(report.nodes)
    if report.memory_utilization >= subject.settings.memory_low or asked - enough < LEAST_SPARE_MEMORY:
        return None
    return FindingText(
        f"Memory peaked at {format_bytes(report.memory_bytes)}{' so far' if report.live else ''}, "
        f"{format_percent(report.memory_utilization)} of the {format_bytes(report.memory_limit_bytes)} asked for.",
        f"Ask for {_ask_for_memory(subject, enough)}. A smaller job starts sooner.",
    )


def memory_asked(subject: Subject, node: NodeReport) -> float | None:
    whole = subject.report.memory_limit_bytes
    return node.memory_limit_bytes or (whole and whole / len(subject.report.nodes))


def _memory_needed(subject: Subject) -> float | None:
    """Bytes to ask for on each node. None if unknown, or if the job failed and so may not have reached its peak."""
    report = subject.report
    if report.state in (State.FAILED, State.OUT_OF_MEMORY) or not all(map(subject.knows_node, report.nodes)):
        return None
    needs = [memory_to_cover(subject, node) for node in report.nodes]
    return None if None in needs else max([*filter(None, needs), GIB])


def memory_to_cover(subject: Subject, node: NodeReport) -> float | None:
    """Bytes that cover the node's peak so far, with room to spare."""
    if node.memory_bytes is None:
        return None
    # Readings miss spikes. The kernel's mark does not, but it counts cache, which grows to fill any limit.
    mark, limit = node.memory_with_cache_bytes, memory_asked(subject, node) or math.inf
    return HEADROOM * max(mark, node.memory_bytes) if mark and mark < 0.9 * limit else 2 * node.memory_bytes


def _ask_for_memory(subject: Subject, size: float) -> str:
    gigabytes = math.ceil(size / GIB)
    each = " a node" if len(subject.report.nodes) > 1 else ""
    return f"{gigabytes} GiB{each}: {subject.directives.memory.format(gigabytes=gigabytes)}"


def timeout(subject: Subject) -> FindingText | None:
    report = subject.report
    if report.state is not State.TIMEOUT or report.interactive:
        return None
    limit = report.time_limit or report.elapsed
    return FindingText(
        f"The job was stopped at its limit of {format_duration(limit)}.",
        f"Ask for more, such as {_ask_for_time(subject, 2 * limit)}, and save checkpoints so that a run can resume.",
    )


def time_overrequested(subject: Subject) -> FindingText | None:
    report, limit = subject.report, subject.report.time_limit
    if report.state is not State.COMPLETED or report.interactive or not limit:
        return None
    if report.elapsed >= subject.settings.time_low * limit or limit - report.elapsed < HOUR:
        return None
    return FindingText(
        f"The job finished in {format_duration(report.elapsed)}, {format_percent(report.elapsed / limit)} of its "
        f"limit of {format_duration(limit)}.",
        f"Ask for {_ask_for_time(subject, TIME_HEADROOM * report.elapsed)}. "
        "A shorter job fits into gaps and starts sooner.",
    )


def _ask_for_time(subject: Subject, seconds: float) -> str:
    hours, minutes = divmod(rounded_minutes(seconds), 60)
    return subject.directives.time.format(hours=hours, minutes=minutes)


def rounded_minutes(seconds: float) -> int:
    """Up to a whole quarter of an hour."""
    return max(math.ceil(seconds / (15 * MINUTE)), 1) * 15
