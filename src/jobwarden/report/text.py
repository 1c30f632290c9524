"""A report, or an array's roll-up, as 80-column text. Print it with a rich `Console`, or take its `.plain`."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean, median

from rich.text import Text

from jobwarden.diagnosis.diagnose import KINDS
from jobwarden.diagnosis.wording import amount, of_cpus
from jobwarden.model.finding import Finding
from jobwarden.model.job import State
from jobwarden.model.report import Machine, Report
from jobwarden.model.text import counted, printable
from jobwarden.model.units import format_bytes, format_duration, format_percent, format_time
from jobwarden.report.glyphs import WIDTH, bar, cell, colour, page, prose
from jobwarden.report.table import outliers, usage_table

MOST_TASKS = 8
_BAR = 20
_STATE_STYLES = {State.RUNNING: "green", State.COMPLETED: "green", State.FAILED: "red", State.OUT_OF_MEMORY: "red"}
_UNITS = {"sm": "SM", "occupancy": "occupancy", "tensor": "tensor", "fp16": "FP16", "fp32": "FP32", "fp64": "FP64"}
_UNITS |= {"dram": "DRAM"}
_LINKS = {"pcie_tx": "PCIe out", "pcie_rx": "PCIe in", "nvlink_tx": "NVLink out", "nvlink_rx": "NVLink in"}
_THROTTLES = {"power": "the power limit", "heat": "heat", "hardware": "a hardware brake"}


def render_report(report: Report) -> Text:
    notes = [line for note in report.notes for line in prose(note, style="dim")]
    return page(_facts(report), _gauges(report) + _details(report), usage_table(report), _findings(report), notes)


def plain_report(report: Report) -> str:
    return render_report(report).plain


def render_array(reports: list[Report]) -> Text:
    """The tasks of one array: their mean use, those that stand out, and how many share each finding."""
    first = reports[0]
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in reports).most_common())
    tasks = len({each.jobid for each in reports})
    size = counted(tasks, "task") + (f" in {len(reports):,} runs" if len(reports) > tasks else "")
    times = [each.elapsed for each in reports]
    facts = [
        _title(f"Array {first.array or first.jobid}", first.name, size, ""),
        *prose(_owner(first)),
        *prose(f"{states}; median run {format_duration(median(times))}, longest {format_duration(max(times))}"),
    ]
    gauges = [_array_gauge(label, field, reports) for label, field in _measures(reports)]
    gauges += _waste(reports)
    return page(facts, gauges, _task_table(reports), _array_findings(reports))


def _title(what: str, name: str, status: str, style: str) -> Text:
    return Text.assemble(cell(f"{what}  {name}", WIDTH - len(status) - 1, "bold"), " ", (status, style))


def _owner(report: Report) -> str:
    named = {"User": report.user, "account": report.account, "partition": report.partition, "cluster": report.cluster}
    return ", ".join(f"{what} {printable(name, 40)}" for what, name in named.items() if name)


def _facts(report: Report) -> list[Text]:
    ran = format_duration(report.elapsed) + (f" of {format_duration(report.time_limit)}" if report.time_limit else "")
    style = _STATE_STYLES.get(report.state, "yellow")
    if report.machine:
        return [_title("Command", report.name, f"{report.state} in {ran}", style), *_machine(report.machine)]
    held = {"node": len(report.nodes), "CPU": report.cpus, "GPU": len(report.gpus)}
    holds = ", ".join(counted(count, noun) for noun, count in held.items() if count)
    return [
        _title(f"Job {report.jobid}", report.name, report.state, style),
        *prose(_owner(report)),
        *prose(f"Started {format_time(report.started)}, ran {ran}" + (f" on {holds}" if holds else "")),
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
    return _labelled("Machine:", first) + _labelled("", second)


def _measures(reports: list[Report]) -> list[tuple[str, str]]:
    measures = [("CPU", "cpu_utilization"), ("Memory", "memory_utilization")]
    if any(report.gpus or "gpu_utilization" in report.unknown for report in reports):
        measures += [("GPU", "gpu_utilization"), ("GPU memory", "gpu_memory_utilization")]
    return measures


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
    for label, field in _measures([report]):
        if field == "memory_utilization" and field in report.unknown and report.memory_bytes is not None:
            lines.append(_labelled(label, f"peak {format_bytes(report.memory_bytes)}; {report.unknown[field]}")[0])
        else:
            lines.append(_gauge(label, getattr(report, field), report.unknown.get(field) or captions[field]))
    return lines


def _gauge(label: str, share: float | None, caption: str) -> Text:
    if share is None:
        return Text.assemble(f"{label:<12}", cell(f"unknown: {caption}", WIDTH - 12, "dim"))
    percent = (f"{format_percent(share):>7}", colour(share))
    return Text.assemble(f"{label:<12}", bar(share, _BAR), percent, "  ", cell(caption, WIDTH - _BAR - 21))


def _labelled(label: str, text: str) -> list[Text]:
    return prose(text, f"{label:<12}", " " * 12)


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
    waste = _waste([report]) if report.scheduler else []
    return _labelled("GPU profile", ", ".join(profile)) + _labelled("GPU energy", "; ".join(power)) + waste


def _means(figures: Iterable[dict[str, float]], labels: dict[str, str]) -> dict[str, float]:
    every = list(figures)
    found = {label: [each[key] for each in every if key in each] for key, label in labels.items()}
    return {label: fmean(values) for label, values in found.items() if values}


def _waste(reports: list[Report]) -> list[Text]:
    parts = []
    for unit, hours in (
        ("GPU", [(each.wasted_gpu_hours, each.gpu_hours) for each in reports]),
        ("CPU", [(each.wasted_cpu_hours, each.cpu_hours) for each in reports]),
    ):
        known = [(wasted, held) for wasted, held in hours if wasted is not None and held]
        if (held := sum(held for _, held in known)) >= 0.01:
            parts.append(f"{amount(sum(wasted for wasted, _ in known))} of {amount(held)} {unit}-hours")
    return _labelled("Idle", ", ".join(parts))


def _findings(report: Report) -> list[Text]:
    if not report.findings:
        return [Text("No findings.", "green")] if report.diagnosed else []
    return [line for number, each in enumerate(report.findings, 1) for line in _finding(number, each, each.evidence)]


def _finding(number: int, finding: Finding, evidence: str) -> list[Text]:
    title = Text.assemble((f"{number}. {finding.title}", "bold"), (f" [{finding.id}]", "dim"))
    return [title, *prose(evidence, "   ", "   "), *prose(finding.advice, "   → ", "     ")]


def _array_gauge(label: str, field: str, reports: list[Report]) -> Text:
    known = [(share, report.elapsed) for report in reports if (share := getattr(report, field)) is not None]
    if not known:
        return _gauge(label, None, next((each.unknown[field] for each in reports if field in each.unknown), "no data"))
    shares, weights = zip(*known, strict=True)
    low, high = format_percent(min(shares)), format_percent(max(shares))
    caption = "in each task" if low == high else f"tasks from {low} to {high}"
    caption += f"; {len(reports) - len(known):,} unknown" if len(known) < len(reports) else ""
    return _gauge(label, fmean(shares, weights if any(weights) else None), caption)


def _task_table(reports: list[Report]) -> list[Text]:
    gpus = any(report.gpus for report in reports)
    shown = outliers(reports, lambda report: report.gpu_utilization if gpus else report.cpu_utilization, MOST_TASKS)
    lines = [Text(f"{'Task':<16}{'State':<14}{'Ran':>7}{'CPU':>8}{'GPU' if gpus else '':>8}  Top finding", "dim")]
    for report in shown:
        shares = [report.cpu_utilization, report.gpu_utilization]
        cpu, gpu = (Text(f"{format_percent(share):>8}", colour(share)) for share in shares)
        start = Text.assemble(cell(report.jobid, 15), f" {report.state:<14}{format_duration(report.elapsed):>7}")
        top = report.findings[0].id if report.findings else ""
        lines.append(Text.assemble(start, cpu, gpu if report.gpus else " " * 8, "  ", top))
    if len(shown) < len(reports):
        lines.append(Text(f"Not shown: {len(reports) - len(shown):,} that stand out less.", "dim"))
    return lines


def _array_findings(reports: list[Report]) -> list[Text]:
    found: dict[str, list[tuple[Report, Finding]]] = {}
    for report in reports:
        for finding in report.findings:
            found.setdefault(finding.id, []).append((report, finding))
    if not found:
        return [Text("No findings.", "green")] if all(report.diagnosed for report in reports) else []
    lines = []
    for number, cases in enumerate((found[kind.id] for kind in KINDS if kind.id in found), 1):
        report, finding = cases[0]
        lines += _finding(number, finding, f"In {len(cases):,} of {len(reports):,}. {report.jobid}: {finding.evidence}")
    return lines
