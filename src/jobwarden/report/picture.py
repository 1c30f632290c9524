"""One picture of all of a run's GPUs over time, or of its nodes' CPUs if it has no GPU."""

from collections import defaultdict
from typing import NamedTuple

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.report import GpuReport, Report
from jobwarden.model.text import counted, listed
from jobwarden.model.units import format_duration, format_minute, format_percent
from jobwarden.report.axis import Band
from jobwarden.report.charts import THINNEST_BAND, Canvas, Chart
from jobwarden.report.curves import Curve, RunCurves, joined
from jobwarden.report.phases import LONGEST_GAP

HEIGHT = 450  # pixels that the strips share
THINNEST_STRIP, THICKEST_STRIP = 3, 16
MOST_GAPS_NAMED = 2
_LEVELS = 10  # a strip is too thin to show more


class Strip(NamedTuple):
    title: str
    area: str  # an SVG path
    idle: list[Band]
    gaps: list[Band]


class Picture:
    def __init__(self, report: Report, curves: RunCurves, settings: DiagnosisSettings) -> None:
        self._curves, self._settings = curves, settings
        self._gpus: dict[str, list[GpuReport]] = defaultdict(list)
        self._rows: dict[str, list[tuple[str, Curve]]] = defaultdict(list)  # by node
        for gpu in report.gpus:
            self._gpus[gpu.node].append(gpu)
            self._rows[gpu.node].append((f"GPU {gpu.index}", curves.gpu_use(gpu)))
        for node in () if report.gpus else report.nodes:
            self._rows[node.node].append(("CPUs", curves.cpu_use(node)))
        self._all = [curve for rows in self._rows.values() for _, curve in rows]
        self.of_gpus, self.size = bool(report.gpus), len(self._all)
        self.strip_height = min(max(HEIGHT // max(self.size, 1), THINNEST_STRIP), THICKEST_STRIP)
        self.remarks = {node: said for node in self._rows if (said := self._idle_gpus(node) + self._gaps(node))}

    def mean(self, canvas: Canvas) -> Chart:
        title, noun = ("GPU use", "GPU") if self.of_gpus else ("CPU use", "node")
        figure = f"mean of {counted(self.size, noun)}" if self.size > 1 else ""
        return canvas.chart(title, figure, self._curves.mean(self._all), 1.0, format_percent)

    def strips(self, canvas: Canvas) -> dict[str, list[Strip]]:
        """By node."""
        return {node: [self._strip(canvas, *row) for row in rows] for node, rows in self._rows.items()}

    def _strip(self, canvas: Canvas, title: str, curve: Curve) -> Strip:
        below = self._settings.gpu_stalled if self.of_gpus else self._settings.gpu_idle
        known = ((step, point) for step, point in zip(curve.steps, curve.points, strict=True) if point is not None)
        idle = canvas.bands(joined(step for step, point in known if point < below))
        return Strip(title, canvas.paths(curve, 1.0, _LEVELS)[1], idle, canvas.bands(curve.gaps, THINNEST_BAND))

    def _idle_gpus(self, node: str) -> list[str]:
        indexes = defaultdict(list)
        for gpu in self._gpus[node]:
            if stop := gpu.stall or gpu.hang:
                since = format_minute(stop.started) if stop.offset else "the start"
                indexes[f"{'idle' if gpu.stall else 'hung'} since {since}"].append(gpu.index)
        return [f"{'GPUs' if len(each) > 1 else 'GPU'} {listed(each)} {what}" for what, each in indexes.items()]

    def _gaps(self, node: str) -> list[str]:
        gaps = joined(gap for _, curve in self._rows[node] for gap in curve.gaps)
        gaps = [gap for gap in gaps if gap[1] - gap[0] > LONGEST_GAP]
        if len(gaps) > MOST_GAPS_NAMED:
            return [f"readings missing {len(gaps):,} times, for {format_duration(sum(b - a for a, b in gaps))} in all"]
        return [
            f"readings missing for {format_duration(end - start)} from {format_minute(spans[0][0])}"
            for start, end in gaps
            if (spans := self._curves.clock.spans(start, end))
        ]
