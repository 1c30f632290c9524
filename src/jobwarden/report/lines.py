"""The lines that a run's report and an array's have in common."""

from rich.text import Text

from jobwarden.diagnosis.wording import amount
from jobwarden.model.finding import Finding
from jobwarden.model.report import Report
from jobwarden.model.text import printable
from jobwarden.model.units import format_percent
from jobwarden.report.glyphs import WIDTH, bar, cell, colour, prose

_BAR = 20


def title(what: str, name: str, status: str, style: str) -> Text:
    return Text.assemble(cell(f"{what}  {name}", WIDTH - len(status) - 1, "bold"), " ", (status, style))


def owner(report: Report) -> str:
    named = {"User": report.user, "account": report.account, "partition": report.partition, "cluster": report.cluster}
    return ", ".join(f"{what} {printable(name, 40)}" for what, name in named.items() if name)


def measures(reports: list[Report]) -> list[tuple[str, str]]:
    shown = [("CPU", "cpu_utilization"), ("Memory", "memory_utilization")]
    if any(report.gpus or "gpu_utilization" in report.unknown for report in reports):
        shown += [("GPU", "gpu_utilization"), ("GPU memory", "gpu_memory_utilization")]
    return shown


def gauge(label: str, share: float | None, caption: str) -> Text:
    if share is None:
        return Text.assemble(f"{label:<12}", cell(f"unknown: {caption}", WIDTH - 12, "dim"))
    percent = (f"{format_percent(share):>7}", colour(share))
    return Text.assemble(f"{label:<12}", bar(share, _BAR), percent, "  ", cell(caption, WIDTH - _BAR - 21))


def labelled(label: str, text: str) -> list[Text]:
    return prose(text, f"{label:<12}", " " * 12)


def waste_lines(reports: list[Report]) -> list[Text]:
    return labelled("Idle", idle_hours(reports))


def idle_hours(reports: list[Report]) -> str:
    parts = []
    for unit, hours in (
        ("GPU", [(each.wasted_gpu_hours, each.gpu_hours) for each in reports]),
        ("CPU", [(each.wasted_cpu_hours, each.cpu_hours) for each in reports]),
    ):
        known = [(wasted, held) for wasted, held in hours if wasted is not None and held]
        if (held := sum(held for _, held in known)) >= 0.01:
            parts.append(f"{amount(sum(wasted for wasted, _ in known))} of {amount(held)} {unit}-hours")
    return ", ".join(parts)


def finding_lines(number: int, finding: Finding, evidence: str) -> list[Text]:
    heading = Text.assemble((f"{number}. {finding.title}", "bold"), (f" [{finding.id}]", "dim"))
    return [heading, *prose(evidence, "   ", "   "), *prose(finding.advice, "   → ", "     ")]
