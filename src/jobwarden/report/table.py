"""The terminal report's rows for nodes and GPUs."""

from collections.abc import Callable
from statistics import median
from typing import TypeVar

from rich.text import Text

from jobwarden.model.gpu_names import AMD_MODEL
from jobwarden.model.report import GpuReport, NodeReport, Report, Timeline
from jobwarden.model.text import counted
from jobwarden.model.units import format_bytes, format_duration, format_percent
from jobwarden.report.glyphs import cell, colour, prose, sparkline

MOST_ROWS = 12
_NAME, _USE, _SPARK = 23, 8, 24

Row = TypeVar("Row")


def usage_table(report: Report) -> list[Text]:
    if all(node.unknown for node in report.nodes) and all(gpu.unknown for gpu in report.gpus):
        return []
    nodes, gpus = report.nodes, report.gpus
    if len(nodes) + len(gpus) > MOST_ROWS:
        gpus = outliers(gpus, lambda gpu: gpu.utilization, max(MOST_ROWS // 2, MOST_ROWS - len(nodes)))
        gpus, nodes = _with_their_nodes(gpus, nodes)
    heading = (
        f"{'Node, GPU':<{_NAME}}{'Use':>{_USE}}  {'Over ' + format_duration(report.elapsed):<{_SPARK}}  Peak memory"
    )
    lines = [Text(heading, "dim")]
    for node in nodes:
        lines.append(_node_line(node))
        lines += [_gpu_line(gpu) for gpu in gpus if gpu.node == node.node]
    folded = [
        _folded("node", [node.cpu_utilization for node in report.nodes if not _among(node, nodes)]),
        _folded("GPU", [gpu.utilization for gpu in report.gpus if not _among(gpu, gpus)]),
    ]
    if any(folded):
        lines += prose(f"Not shown: {'; '.join(filter(None, folded))}.", style="dim")
    return lines


def outliers(rows: list[Row], use: Callable[[Row], float | None], most: int) -> list[Row]:
    """The least used, the most used, one that is unknown, and then those furthest from the median; in their order."""
    known = {index: value for index, row in enumerate(rows) if (value := use(row)) is not None}
    unknown = [index for index in range(len(rows)) if index not in known]
    ranked = unknown[:1]
    if known:
        middle = median(known.values())
        ranked += [min(known, key=known.__getitem__), max(known, key=known.__getitem__)]
        ranked += sorted(known, key=lambda index: -abs(known[index] - middle))
    return [rows[index] for index in sorted(list(dict.fromkeys(ranked + unknown))[:most])]


def _with_their_nodes(gpus: list[GpuReport], nodes: list[NodeReport]) -> tuple[list[GpuReport], list[NodeReport]]:
    names = {gpu.node for gpu in gpus}
    others = [node for node in nodes if node.node not in names]
    room = min(MOST_ROWS - len(gpus) - len(names), MOST_ROWS // 2)
    names |= {node.node for node in outliers(others, lambda node: node.cpu_utilization, room)}
    return gpus, [node for node in nodes if node.node in names]


def _among(row: Row, rows: list[Row]) -> bool:
    return any(row is other for other in rows)


def _folded(noun: str, uses: list[float | None]) -> str:
    known = [use for use in uses if use is not None]
    parts = []
    if known:
        low, high = format_percent(min(known)), format_percent(max(known))
        parts.append(f"{counted(len(known), noun)} at {low if low == high else f'{low} to {high}'}")
    if len(known) < len(uses):
        parts.append(f"{counted(len(uses) - len(known), noun)} unknown")
    return ", ".join(parts)


def _node_line(node: NodeReport) -> Text:
    cpus = f" {counted(node.cpus, 'CPU')}" if node.cpus else ""
    name = cell(node.node, _NAME - len(cpus), "bold")
    name.rstrip()
    label = Text.assemble(name, (cpus, "dim"))
    label.pad_right(_NAME - label.cell_len)
    if node.unknown or node.started_nothing:
        return _line(
            label, node.cpu_utilization, Text(node.unknown or "started nothing", "dim" if node.unknown else "red")
        )
    top = max(node.cpus or 1, *(point or 0.0 for point in node.timeline or [None]))
    memory = _memory(node.memory_bytes, node.memory_limit_bytes)
    return _line(label, node.cpu_utilization, _history(node.timeline, top, node.cpu_utilization, memory))


def _gpu_line(gpu: GpuReport) -> Text:
    model = gpu.model.removeprefix("NVIDIA ").removeprefix("GeForce ").removeprefix(f"{AMD_MODEL} ")
    model = "shared" if gpu.shared else model[model.index("MIG") :] if "MIG" in model else model
    label = cell(f"  GPU {gpu.index} {model}", _NAME)
    label.stylize("dim", len(f"  GPU {gpu.index}"))
    if gpu.unknown:
        return _line(label, None, Text(gpu.unknown, "dim"))
    memory = _memory(gpu.memory_bytes, gpu.memory_capacity_bytes)
    return _line(label, gpu.utilization, _history(gpu.timeline, 1.0, gpu.utilization, memory))


def _history(timeline: Timeline, top: float, use: float | None, memory: str) -> Text:
    return Text.assemble((sparkline(timeline, top, _SPARK), colour(use)), "  ", memory)


def _memory(peak: float | None, limit: float | None) -> str:
    return format_bytes(peak) + (f" of {format_bytes(limit)}" if limit and peak is not None else "")


def _line(label: Text, use: float | None, rest: Text) -> Text:
    return Text.assemble(label, (f"{format_percent(use):>{_USE}}", colour(use)), "  ", rest)
