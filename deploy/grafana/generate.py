"""Writes the four dashboards beside this file, or into the folder given."""

import sys
from pathlib import Path

import queries as q
from grafana_foundation_sdk.builders.dashboard import TextBoxVariable
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from panels import board, chart, choice, stat, table

from jobwarden.model import evaluator_metrics as own
from jobwarden.model.metrics import Signal

SHARE = "percentunit"
ONCE = "A shared GPU counts once."
SPLIT = "Each observed GPU adds the part of its time that was not busy. A shared GPU is split among its jobs."
HOURS = "Observed time that was not busy, in the chosen time range. Shared GPUs are left out."


def usage_panels(select):
    """For the jobs that `select` keeps of a query."""
    held = q.by_device(select(q.now(Signal.GPU_INFO)))
    utilization = q.by_device(select(q.gpu_utilization()))
    unobserved = f"count({held} unless {utilization}) or 0 * count({held})"
    cpus_used, cpus = f"sum({select(q.cpus_used())})", f"sum({select(q.now(Signal.CPUS))})"
    memory = {"Used": Signal.MEMORY, "Limit": Signal.MEMORY_LIMIT}
    return [
        stat("Jobs", f"count(count by (jobid) ({select(q.now(Signal.INFO))}))"),
        stat("GPUs allocated", f"count({held})", about=ONCE),
        stat("GPUs idle", f"sum({utilization} < bool {q.IDLE_BELOW})", about=f"Under {q.IDLE_BELOW:.0%}. {ONCE}"),
        stat("GPUs unobserved", unobserved, about="Allocated, and their activity could not be read."),
        stat("GPU use", f"avg({utilization})", SHARE, f"Mean of the observed GPUs. {ONCE}"),
        stat("CPU use", f"{cpus_used} / sum({select(q.cpus_measured())})", SHARE, "Of the allocated CPUs."),
        chart("GPUs", {"Allocated": f"count({held})", "Busy": f"sum({utilization})", "Unobserved": unobserved}),
        chart("CPUs", {"Allocated": cpus, "Busy": cpus_used}),
        chart("Memory", {name: f"sum({select(q.now(signal))})" for name, signal in memory.items()}, "bytes"),
    ]


def idle_now(title, labels, matcher=""):
    idle = f"topk(50, sum by ({labels}) ({q.owned(q.idle_gpus(), matcher)}))"
    return table(title, idle, "Idle GPUs", about=SPLIT)


def idle_hours(title, labels, matcher=""):
    hours = f"topk(50, sum by ({labels}) ({q.owned(q.idle_gpu_hours(), matcher, past=True)}))"
    return table(title, hours, "GPU-hours", about=HOURS)


def cluster():
    by_partition = f"avg by (partition) (max by (partition, node, gpu) ({q.owned(q.gpu_utilization())}))"
    panels = [
        *usage_panels(lambda expression: expression),
        chart("GPU use by partition", {"{{partition}}": by_partition}, SHARE, ONCE),
        idle_now("Idle GPUs by job", f"jobid, {q.OWNER}"),
        idle_now("Idle GPUs by user", "user"),
        idle_hours("Idle GPU-hours by user", "user"),
        idle_hours("Idle GPU-hours by account", "account"),
    ]
    return board("cluster", "cluster", panels)


def user():
    whose = 'user=~"$user", account=~"$account"'
    idle_cpus = q.owned(f"clamp_min({q.now(Signal.CPUS)} - {q.rate(Signal.CPU)}, 0)", whose)
    panels = [
        *usage_panels(lambda expression: q.owned(expression, whose)),
        table("Idle CPUs by job", f"topk(50, sum by (jobid, {q.OWNER}) ({idle_cpus}))", "Idle CPUs"),
        idle_now("Idle GPUs by job", f"jobid, {q.OWNER}", whose),
        idle_hours("Idle GPU-hours by job", f"jobid, {q.OWNER}", whose),
    ]
    variables = [
        choice(label, q.series(Signal.INFO)).multi(True).include_all(True).all_value(".*")
        for label in ("user", "account")
    ]
    return board("user", "user or account", panels, variables)


def job():
    it = 'jobid="$jobid"'

    def per_gpu(title, expression, unit, about=""):
        return chart(title, {"{{node}} GPU {{index}}": q.indexed(expression, it)}, unit, about)

    def per_node(title, lines, unit="none", about=""):
        return chart(title, {f"{{{{node}}}} {name}": expression for name, expression in lines.items()}, unit, about)

    def grown(signal):
        return q.over_range("increase", signal, it)

    def largest(signal, keep=()):
        return q.over_range("max_over_time", signal, it, keep)

    busy, observed = f"sum({grown(Signal.GPU_BUSY)})", f"sum({grown(Signal.GPU_OBSERVED)})"
    waits = {"for a CPU": Signal.RUN_QUEUE_WAIT, "for I/O": Signal.IO_WAIT, "throttled": Signal.CPU_THROTTLED}
    memory = {"used": Signal.MEMORY, "cache": Signal.MEMORY_CACHE, "limit": Signal.MEMORY_LIMIT}
    disk = {"read": Signal.IO_READ, "written": Signal.IO_WRITTEN}
    tensor = q.gpu_ratio(Signal.GPU_TENSOR, Signal.GPU_PROFILED, it)
    panels = [
        stat("Nodes", f"count({largest(Signal.INFO)})"),
        stat("CPUs", f"sum({largest(Signal.CPUS)})"),
        stat("GPUs", f"count({largest(Signal.GPU_INFO)})"),
        stat("GPU use", f"{busy} / ({observed} > 0)", SHARE, "Of the observed time in the chosen time range."),
        stat("CPU time", f"sum({largest(Signal.CPU)})", "s"),
        stat("Most memory on a node", f"max({largest(Signal.MEMORY)})", "bytes", "Without cache."),
        table("Owner", f"max by ({q.OWNER}) ({q.past_owners(it)})"),
        table("GPUs held", largest(Signal.GPU_INFO, ["index", "model", "shared"])),
        per_gpu("GPU use over time", q.gpu_utilization(it), SHARE, "Of the whole device, also when it is shared."),
        per_gpu("GPU memory", q.now(Signal.GPU_MEMORY, it), "bytes"),
        per_node("CPUs over time", {"busy": q.cpus_used(it), "allocated": q.now(Signal.CPUS, it)}),
        per_node("Memory", {name: q.now(signal, it) for name, signal in memory.items()}, "bytes"),
        per_gpu("GPU power", q.now(Signal.GPU_POWER, it), "watt"),
        per_gpu("GPU temperature", q.now(Signal.GPU_TEMPERATURE, it), "celsius"),
        per_gpu("Tensor activity", tensor, SHARE, "Only on GPUs that report it."),
        per_gpu("Time observed", q.rate(Signal.GPU_OBSERVED, it), SHARE, "Time not observed never counts as idle."),
        per_node("Threads waiting", {name: q.rate(signal, it) for name, signal in waits.items()}),
        per_node("Disk", {name: q.rate(signal, it) for name, signal in disk.items()}, "Bps", "Block devices only."),
    ]
    about = "Slurm's raw id (JobIDRaw in sacct), or LSF's id such as 7302[4]."
    return board("job", "job", panels, [TextBoxVariable("jobid").label("Job").description(about)])


def enforcement():
    agents, sources = q.now(Signal.AGENT_INFO), q.now(Signal.SOURCE_UP, keep=["source"])
    versions = f"count by (version) ({q.now(Signal.AGENT_INFO, keep=['version'])})"
    gone = f"{q.over_range('max_over_time', Signal.AGENT_INFO)} unless {agents}"
    gpus = {"Allocated": q.evaluator(own.GPUS), "Unobserved": q.evaluator(own.UNOBSERVED_GPUS)}
    cycle = {"Cycle": q.evaluator(own.CYCLE_DURATION), "Interval": q.evaluator(own.INTERVAL)}
    panels = [
        stat("Jobs", q.evaluator(own.JOBS)),
        stat("Jobs under warning", f"sum({q.evaluator(own.WARNED)})", about="A job counts once for each rule."),
        stat("Paused", q.evaluator(own.PAUSED), "bool_yes_no", own.PAUSED.help),
        stat("On hold", q.evaluator(own.HOLD), "bool_yes_no", own.HOLD.help),
        stat("Since the last cycle", f"time() - {q.evaluator(own.LAST_CYCLE)}", "s"),
        stat("Agents", f"count({agents})"),
        chart("Verdicts", {"{{rule}}: {{status}}": q.evaluator(own.VERDICTS)}),
        table("Actions", f"round({q.evaluator(own.ACTIONS, increase=True)}) > 0", "Count", about="In the time range."),
        chart("GPUs that the scheduler allocated", gpus, about=own.UNOBSERVED_GPUS.help),
        chart("Cycle time", cycle, "s"),
        chart("The evaluator's sources", {"{{source}}": q.evaluator(own.SOURCE_UP)}, "bool", own.SOURCE_UP.help),
        table("Errors", f"round({q.evaluator(own.ERRORS, increase=True)})", "Count", about="In the time range."),
        table("Agents gone", gone, about="Seen in the chosen time range, and silent at its end."),
        table("Failing sources", f"{sources} == 0"),
        table("Evaluator", q.evaluator(own.INFO)),
        table("Agent versions", versions, "Nodes"),
    ]
    return board("enforcement", "enforcement and health", panels)


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for build in (cluster, job, user, enforcement):
        (folder / f"{build.__name__}.json").write_text(JSONEncoder(sort_keys=True, indent=2).encode(build()) + "\n")


if __name__ == "__main__":
    main()
