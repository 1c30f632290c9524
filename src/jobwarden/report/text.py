"""A report as 80-column text. Print it with a rich `Console`, or take its `.plain`."""

from collections.abc import Iterable
from statistics import fmean

from rich.text import Text

from jobwarden.diagnosis.wording import of_cpus
from jobwarden.model.job import State
from jobwarden.model.report import Machine, Report
from jobwarden.model.text import counted
from jobwarden.model.units import format_bytes, format_duration, format_percent, format_time
from jobwarden.report.glyphs import page, prose
from jobwarden.report.lines import finding_lines, gauge, labelled, measures, owner, title, waste_lines
from jobwarden.report.table import usage_table

_STATE_STYLES = {State.RUNNING: "green", State.COMPLETED: "green", State.FAILED: "red", State.OUT_OF_MEMORY: "red"}
_UNITS = {"sm": "SM", "occupancy": "occupancy", "tensor": "tensor", "fp16": "FP16", "fp32": "FP32", "fp64": "FP64"}
_UNITS |= {"dram": "DRAM"}
_LINKS = {"pcie_tx": "PCIe out", "pcie_rx": "PCIe in", "nvlink_tx": "NVLink out", "nvlink_rx": "NVLink in"}
_THROTTLES = {"power": "the power limit", "heat": "heat", "hardware": "a hardware brake"}


def render_report(report: Report) -> Text:
    notes = [line for note in report.notes for line in prose(note, style="dim")]
    return page(
        _facts(report),
        prose(report.story, style="bold"),
        _gauges(report) + _details(report),
        usage_table(report),
        _findings(report),
        notes,
    )


def plain_report(report: Report) -> str:
    return render_report(report).plain


def _facts(report: Report) -> list[Text]:
    ran = format_duration(report.elapsed) + (f" of {format_duration(report.time_limit)}" if report.time_limit else "")
    style = _STATE_STYLES.get(report.state, "yellow")
    failure = prose(f"Ended with {report.failure}") if report.failure else []
    if report.machine:
        return [title("Command", report.name, f"{report.state} in {ran}", style), *failure, *_machine(report.machine)]
    held = {"node": len(report.nodes), "CPU": report.cpus, "GPU": len(report.gpus)}
    holds = ", ".join(counted(count, noun) for noun, count in held.items() if count)
    return [
        title(f"Job {report.jobid}", report.name, report.state, style),
        *prose(owner(report)),
        *prose(f"Started {format_time(report.started)}, ran {ran}" + (f" on {holds}" if holds else "")),
        *failure,
    ]


def _machine(machine: Machine) -> list[Text]:
    built = {
        "physical cores": machine.physical_cores,
        "logical CPUs": machine.logical_cpus,
        "NUMA nodes": machine.numa_nodes,
    }
    allowed = {
        "affinity": machine.affinity_cpus and of_cpus(machine.affinity_cpus),
        "quota": of_cpus(machine.quota_cpus) if machine.quota_cpus else "none",
        "governor": machine.governor,
        "steal": format_percent(machine.steal),
    }
    first, second = (
        ", ".join(f"{what} {value or 'unknown'}" for what, value in facts.items()) for facts in (built, allowed)
    )
    return labelled("Machine:", first) + labelled("", second)


def _gauges(report: Report) -> list[Text]:
    used = sum(gpu.memory_bytes or 0.0 for gpu in report.gpus if gpu.memory_utilization is not None)
    capacity = sum(gpu.memory_capacity_bytes or 0.0 for gpu in report.gpus if gpu.memory_utilization is not None)
    cpus = f" on {of_cpus(report.cpus)}" if report.cpus and not any(node.unknown for node in report.nodes) else ""
    captions = {
        "cpu_utilization": f"{format_duration(report.cpu_seconds or 0.0)} of CPU time{cpus}",
        "memory_utilization": f"peak {format_bytes(report.memory_bytes)} of {format_bytes(report.memory_limit_bytes)}",
        "gpu_utilization": f"mean of {counted(sum(not gpu.unknown for gpu in report.gpus), 'GPU')}",
        "gpu_memory_utilization": f"peak {format_bytes(used)} of {format_bytes(capacity)}",
    }
    lines = []
    for label, field in measures([report]):
        if field == "memory_utilization" and field in report.unknown and report.memory_bytes is not None:
            lines.append(labelled(label, f"peak {format_bytes(report.memory_bytes)}; {report.unknown[field]}")[0])
        else:
            lines.append(gauge(label, getattr(report, field), report.unknown.get(field) or captions[field]))
    return lines


def _details(report: Report) -> list[Text]:
    activity = _means((gpu.activity for gpu in report.gpus), _UNITS)
    traffic = _means((gpu.traffic for gpu in report.gpus), _LINKS)
    throttled = _means((gpu.throttled for gpu in report.gpus), _THROTTLES)
    profile = [f"{unit} {format_percent(share)}" for unit, share in activity.items()]
    profile += [f"{link} {format_bytes(rate)}/s" for link, rate in traffic.items() if rate]
    kwh = report.energy_kwh or 0.0
    power = [f"{kwh:,.{1 if kwh >= 1 else 3}f} kWh" if kwh >= 0.001 else "under 0.001 kWh"] if kwh else []
    power += [
        f"slowed by {cause} {format_percent(share)} of the time" for cause, share in throttled.items() if share >= 0.01
    ]
    waste = waste_lines([report]) if report.scheduler else []
    return labelled("GPU profile", ", ".join(profile)) + labelled("GPU energy", "; ".join(power)) + waste


def _means(figures: Iterable[dict[str, float]], labels: dict[str, str]) -> dict[str, float]:
    every = list(figures)
    found = {label: [each[key] for each in every if key in each] for key, label in labels.items()}
    return {label: fmean(values) for label, values in found.items() if values}


def _findings(report: Report) -> list[Text]:
    if not report.findings:
        return [Text("No findings.", "green")] if report.diagnosed else []
    return [
        line for number, each in enumerate(report.findings, 1) for line in finding_lines(number, each, each.evidence)
    ]
