"""Checks of how the CPUs were used, and of whether the job could get them."""

import math

from jobwarden.diagnosis.cpu_request import ask_for_fewer_cpus, frees_a_core, meant_cpus
from jobwarden.diagnosis.subject import FindingText, Subject, awake_threads, busy, demand, mean_use, usable_cpus
from jobwarden.diagnosis.wording import amount, of_cpus, where
from jobwarden.model.report import NodeReport
from jobwarden.model.units import format_percent

SPARE_CPUS_PER_GPU = 16  # a GPU job may leave this many idle: they come with the GPU
ONE_THREAD = 1.25  # the most demand of one busy thread with its helpers
# Handovers for each second of CPU time. Python's lock changes hands every 5 ms, and at each call that releases it.
TIMED_HANDOVERS, CONSTANT_HANDOVERS = 150, 2000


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
                f"The job {'was given' if subject.report.asked_cpus else 'asked for'} {of_cpus(node.cpus)}"
                f"{where(subject.report, node)} but ran on {amount(reach)} at once.",
                f"Libraries start a thread for each CPU that they can see. Set `OMP_NUM_THREADS={node.cpus}` and "
                f"`torch.set_num_threads({node.cpus})`"
                + ("" if subject.scheduled else f", or confine it with `taskset -c 0-{node.cpus - 1} COMMAND`")
                + ". Ray's `num_cpus` limits only how tasks are scheduled, not their threads.",
            )
    return None


def narrow_affinity(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        allowed, cpus = node.affinity_cpus, meant_cpus(subject, node)
        if not cpus or not allowed or allowed > 0.75 * cpus or demand(node) < 0.75 * allowed:
            continue
        evidence = f"The working threads could run on only {amount(allowed)} of {of_cpus(cpus)}"
        if not subject.scheduled and node.node_cpus and node.node_cpus <= round(allowed):
            return FindingText(
                f"{evidence}.", f"The machine has no more: plan for {node.node_cpus}, or use a larger one."
            )
        binding = subject.directives.binding.format(each=cpus, last=cpus - 1)
        return FindingText(
            f"{evidence}{where(subject.report, node)}.",
            "Child processes inherit a binding. Look for `taskset`, `OMP_PROC_BIND`, `KMP_AFFINITY` or a launcher "
            f"that pins (`mpirun --bind-to none` does not), and give the job all its CPUs with {binding}.",
        )
    return None


def cpu_throttled(subject: Subject) -> FindingText | None:
    for node in subject.nodes:
        quota, held, cpus = node.quota_cpus, node.throttled_cpus or 0.0, meant_cpus(subject, node)
        lost = held / (busy(node) + held) if held >= 0.05 else 0.0
        if lost >= subject.settings.cpu_lost and busy(node) >= (quota or 0.0) / 2:
            evidence = f"held back {format_percent(lost)} of the job's CPU time"
        elif quota and cpus and quota <= 0.75 * cpus and busy(node) >= 0.9 * quota:
            evidence = f"capped a job that was meant to use {cpus}"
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


def crowded_node(subject: Subject) -> FindingText | None:
    node = max(subject.nodes, key=lambda node: lost_to_others(subject, node), default=None)
    if node is None or not (lost := lost_to_others(subject, node)):
        return None
    return FindingText(
        f"Other programs kept {amount(node.foreign_cpus or 0.0)} of the {of_cpus(node.affinity_cpus or 0.0)} that the "
        f"job may use busy{where(subject.report, node)}. Waiting for them cost it {format_percent(lost)} of its CPU "
        "time.",
        f"The node lets others run on the job's CPUs. Tell the admins, naming {node.node}; `top` there shows who."
        if subject.scheduled
        else "`top` shows which programs. Run the command when they have ended, or on CPUs that they do not use.",
    )


def lost_to_others(subject: Subject, node: NodeReport) -> float:
    """The share of its CPU time that the job lost to other programs, or 0 if that is small or unknown."""
    foreign, allowed, usable = node.foreign_cpus, node.affinity_cpus, usable_cpus(node)
    if not foreign or not allowed or not usable:
        return 0.0
    # The count of runnable threads sees short-lived processes too, but is too rough to trust while CPUs are free.
    full = busy(node) + foreign >= subject.settings.cpu_saturated * allowed
    awake = awake_threads(node) if full else busy(node) + (node.queued_threads or 0.0)
    due = min(awake, usable, node.cpus or usable)
    lost = due - busy(node) - (node.stolen_cpus or 0.0)
    if lost < 0.1 * max(due, 1) or demand(node) < 0.1:
        return 0.0
    share = min(lost / due, foreign / allowed)  # the rest of the waiting was for the job's own threads
    return share if share >= subject.settings.cpu_lost else 0.0


def gil_bound(subject: Subject) -> FindingText | None:
    gpus = subject.own_gpus
    if subject.report.gpus and (not gpus or mean_use(gpus) >= subject.settings.gpu_low):
        return None
    for node in subject.nodes:
        cpus = min(filter(None, (meant_cpus(subject, node), usable_cpus(node))), default=0)
        if not node.thread_handovers or cpus < 1.5 or not 0 < busy(node) < subject.settings.cpu_saturated * cpus:
            continue
        # On a GPU, the threads of the forward and the backward pass take turns in any case.
        one_cpu_each = not gpus and demand(node) <= ONE_THREAD * max(node.working_processes or 0.0, 1)
        if node.thread_handovers / busy(node) >= (TIMED_HANDOVERS if one_cpu_each else CONSTANT_HANDOVERS):
            return FindingText(
                f"Threads of one process stopped for each other {amount(node.thread_handovers)} times a second"
                f"{where(subject.report, node)}, and kept {amount(busy(node))} of {of_cpus(cpus)} busy.",
                "Python runs one thread at a time (the GIL), so use processes: `ProcessPoolExecutor`, joblib's `loky` "
                "backend, or for Optuna several processes with `n_jobs=1` and one storage. In another language, look "
                "for a lock that the threads share.",
            )
    return None


def serial_code(subject: Subject) -> FindingText | None:
    cpus, wanted = _cpus_and_demand(subject)
    if not frees_a_core(subject, cpus, 1) or subject.report.gpus or not 0.75 <= wanted <= ONE_THREAD:
        return None
    working = [node for node in subject.nodes if demand(node) >= 0.1]
    if len(working) > 1:
        return None
    # On a crowded node, threads that wait for each other add up to about one as well.
    if any(lost_to_others(subject, node) and (node.busiest_thread or 0.0) < 0.7 * wanted for node in working):
        return None
    one = subject.directives.one_cpu
    otherwise = f"one CPU would do{ask_for_fewer_cpus(subject, 1)}" if subject.scheduled else f"{one}."
    return FindingText(
        f"About one thread ran at a time, using {amount(sum(map(busy, subject.nodes)))} of {of_cpus(cpus)}.",
        "More CPUs do not speed up a serial program. Split the work among processes, as with `multiprocessing`. In "
        "Python, threads such as Optuna's `n_jobs` take turns and can be slower. "
        f"Otherwise {otherwise}",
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
    fewer = f"{of_cpus(each * nodes)} would do{ask_for_fewer_cpus(subject, each * nodes)}"
    spare = frees_a_core(subject, cpus, each * nodes)
    if wanted >= 0.5:
        return FindingText(f"{evidence}.", fewer) if spare else None
    waits = "The program mostly waits. `strace -f -p PID` shows what for."
    return FindingText(f"{evidence}.", f"{waits} {fewer}" if spare and subject.scheduled else waits)


def _cpus_and_demand(subject: Subject) -> tuple[int, float]:
    """The CPUs meant for use and the threads that wanted one, over the working nodes. Zeros if a node is unknown."""
    nodes, report = subject.nodes, subject.report
    if len(nodes) < len(subject.working_nodes) or not all(node.cpus for node in nodes):
        return 0, 0.0
    counted = (report.cpu_seconds or 0.0) / report.elapsed if report.elapsed else 0.0
    return sum(meant_cpus(subject, node) or 0 for node in nodes), max(sum(map(demand, nodes)), counted)
