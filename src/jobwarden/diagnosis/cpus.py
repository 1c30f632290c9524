"""Checks of how the CPUs were used, and of whether the job could get them."""

import math

from jobwarden.diagnosis.subject import FindingText, Subject, busy, demand, usable_cpus
from jobwarden.diagnosis.wording import amount, of_cpus, where
from jobwarden.model.units import format_percent

SPARE_CPUS_PER_GPU = 16  # a GPU job may leave this many idle: they come with the GPU


def oversubscribed(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        usable = usable_cpus(node)
        if usable and demand(node) >= subject.settings.threads_per_cpu * max(usable, 1):
            return FindingText(
                f"{amount(demand(node))} threads on average competed for {of_cpus(usable)}"
                f"{where(subject.report, node)}.",
                f"Keep workers times threads per worker at {max(round(usable), 1)} or under. With several workers, set "
                "`OMP_NUM_THREADS=1` and `torch.set_num_threads(1)` in each; or lower the worker count "
                "(`n_jobs`, `num_workers`).",
            )
    return None


def exceeds_cpus(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        # Count waiting threads too: on a crowded machine, CPU time understates what the job competes for.
        reach = max(busy(node), min(demand(node), usable_cpus(node) or 0.0))
        if node.cpus and reach >= max(1.25 * node.cpus, node.cpus + 0.4):
            return FindingText(
                f"The job asked for {of_cpus(node.cpus)}{where(subject.report, node)} but ran on {amount(reach)} "
                "at once.",
                f"Libraries start a thread for each CPU that they can see. Set `OMP_NUM_THREADS={node.cpus}` and "
                f"`torch.set_num_threads({node.cpus})`"
                + ("" if subject.scheduled else f", or confine it with `taskset -c 0-{node.cpus - 1} COMMAND`")
                + ". Ray's `num_cpus` limits only how tasks are scheduled, not their threads.",
            )
    return None


def narrow_affinity(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        allowed = node.affinity_cpus
        if not node.cpus or not allowed or allowed > 0.75 * node.cpus or demand(node) < 0.75 * allowed:
            continue
        evidence = f"The working threads could run on only {amount(allowed)} of {of_cpus(node.cpus)}"
        if not subject.scheduled and node.node_cpus and node.node_cpus <= round(allowed):
            return FindingText(
                f"{evidence}.", f"The machine has no more: plan for {node.node_cpus}, or use a larger one."
            )
        binding = subject.directives.binding.format(each=node.cpus, last=node.cpus - 1)
        return FindingText(
            f"{evidence}{where(subject.report, node)}.",
            "Child processes inherit a binding. Look for `taskset`, `OMP_PROC_BIND`, `KMP_AFFINITY` or a launcher "
            f"that pins (`mpirun --bind-to none` does not), and give the job all its CPUs with {binding}.",
        )
    return None


def cpu_throttled(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        quota, held = node.quota_cpus, node.throttled_cpus or 0.0
        lost = held / (busy(node) + held) if held >= 0.05 else 0.0
        if lost >= subject.settings.cpu_lost and busy(node) >= (quota or 0.0) / 2:
            evidence = f"held back {format_percent(lost)} of the job's CPU time"
        elif quota and node.cpus and quota <= 0.75 * node.cpus and busy(node) >= 0.9 * quota:
            evidence = f"capped a job that was meant to use {node.cpus}"
        else:
            continue
        fits = (
            f" Until then, run no more threads than it allows: `OMP_NUM_THREADS={max(int(quota), 1)}`." if quota else ""
        )
        return FindingText(
            f"A cgroup quota{f' of {of_cpus(quota)}' if quota else ''} {evidence}{where(subject.report, node)}.",
            f"Have the quota raised: it is `cpu.max`, set by `docker run --cpus` or systemd's `CPUQuota=`.{fits}",
        )
    return None


def cpu_steal(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        stolen = node.stolen_cpus or 0.0
        if stolen >= 0.1 and demand(node) >= 0.5 and stolen >= subject.settings.cpu_lost * (busy(node) + stolen):
            return FindingText(
                f"The hypervisor took {format_percent(stolen / (busy(node) + stolen))} of the job's CPU time"
                f"{where(subject.report, node)}.",
                "This virtual machine shares its cores with others, and no setting in the job helps. Ask whoever runs "
                "the host for dedicated cores; `st` in `vmstat 1` shows them the loss.",
            )
    return None


def serial_code(subject: Subject) -> FindingText | None:
    cpus, wanted = _cpus_and_demand(subject)
    if cpus < 2 or subject.report.gpus or not 0.75 <= wanted <= 1.25:
        return None
    if sum(demand(node) >= 0.1 for node in subject.nodes) > 1:
        return None
    one = subject.directives.one_cpu
    return FindingText(
        f"About one thread ran at a time, using {amount(sum(map(busy, subject.nodes)))} of {of_cpus(cpus)}.",
        "More CPUs do not speed up a serial program, and Python threads take turns. Switch on its parallel mode or "
        f"use `multiprocessing`; otherwise {f'ask for one CPU: {one}' if subject.scheduled else one}.",
    )


def low_cpu(subject: Subject) -> FindingText | None:
    cpus, wanted = _cpus_and_demand(subject)
    gpus = len(subject.report.gpus)
    if not cpus or wanted >= subject.settings.cpu_low * cpus:
        return None
    if gpus and (not subject.scheduled or cpus - wanted < SPARE_CPUS_PER_GPU * gpus):
        return None
    used = sum(map(busy, subject.nodes))
    nodes = len(subject.nodes)
    each = max(math.ceil(1.25 * wanted / nodes), 1)
    waiting = sum(node.io_waiting_threads or 0.0 for node in subject.nodes)
    evidence = f"On average {amount(used)} of {of_cpus(cpus)} {'was' if cpus == 1 else 'were'} busy"
    evidence += f" ({format_percent(used / cpus)})"
    if waiting >= subject.settings.io_wait * max(used, 1):
        return FindingText(
            f"{evidence}, while {amount(waiting)} threads waited for I/O.",
            "Work on a copy in the node's local scratch (`cp -r DATA $TMPDIR`), and read and write in larger pieces.",
        )
    if wanted < 0.5 or each * nodes >= cpus:
        fewer = f" One CPU would do: {subject.directives.one_cpu}." if subject.scheduled and cpus > 1 else ""
        return FindingText(f"{evidence}.", f"The program mostly waits. `strace -f -p PID` shows what for.{fewer}")
    request = subject.directives.cpus.format(each=each, total=each * nodes)
    return FindingText(f"{evidence}.", f"{of_cpus(each * nodes)} would do: {request}.")


def _cpus_and_demand(subject: Subject) -> tuple[int, float]:
    """The CPUs held and the threads that wanted one, summed over the working nodes. Zeros if a node is unknown."""
    nodes, report = subject.nodes, subject.report
    if len(nodes) < len(subject.working_nodes) or not all(node.cpus for node in nodes):
        return 0, 0.0
    counted = (report.cpu_seconds or 0.0) / report.elapsed if report.elapsed else 0.0
    return sum(node.cpus or 0 for node in nodes), max(sum(map(demand, nodes)), counted)
