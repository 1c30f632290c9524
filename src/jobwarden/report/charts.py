"""The geometry of a run's charts, on clock time. x and y run from 0 to 100."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobwarden.model.action import ENDINGS, Action, Kind, Outcome
from jobwarden.model.report import GpuReport, NodeReport
from jobwarden.model.units import format_bytes, format_minute, format_percent
from jobwarden.model.usage import RECENT_STEP, RECENT_STEPS
from jobwarden.report.axis import Axis, Band
from jobwarden.report.curves import Curve, RunCurves, levels
from jobwarden.report.explain import action_title
from jobwarden.report.loads import Step

LAST_HOURS = RECENT_STEP * RECENT_STEPS
THINNEST_BAND = 0.6  # so that a short gap in a long run can be seen

_MARK_STYLES = {Kind.WARN: "warn", Kind.ALL_CLEAR: "clear", Kind.SIGNAL: "signal"} | dict.fromkeys(ENDINGS, "cancel")


class Mark(NamedTuple):
    at: float
    style: str
    label: str


class Chart(NamedTuple):
    title: str
    figure: str
    top: str  # what the upper edge stands for
    line: str  # SVG paths
    area: str
    gaps: list[Band]


def marks_of(actions: list[Action]) -> list[Mark]:
    return [
        Mark(action.at, _style(action), f"{_title(action)}, {format_minute(action.at)}")
        for action in actions
        if action.kind in _MARK_STYLES and action.outcome is not Outcome.FAILED
    ]


def _title(action: Action) -> str:
    return action_title(action).replace("warning", "reminder") if action.is_reminder else action_title(action)


def _style(action: Action) -> str:
    if action.outcome is Outcome.REHEARSED:
        return "observed"
    return "reminder" if action.is_reminder else _MARK_STYLES[action.kind]


class Canvas:
    """Draws the part of a run from the run time `since` on."""

    def __init__(self, title: str, curves: RunCurves, marks: list[Mark], started: float, since: float) -> None:
        self.title, self._curves, self._clock, self._since = title, curves, curves.clock, since
        start = self._clock.spans(since, since + 1)[0][0] if since else started
        self.axis = Axis(start, max([self._clock.end, *(mark.at for mark in marks)]))
        self.ticks = self.axis.ticks
        self.marks = [(self.axis.x(mark.at), mark) for mark in marks if mark.at >= start]
        self.suspensions = [self.axis.band(*span, THINNEST_BAND) for span in self._clock.suspensions if span[1] > start]

    def bands(self, steps: Iterable[Step], least: float = 0) -> list[Band]:
        spans = (span for start, end in steps for span in self._clock.spans(max(start, self._since), end))
        return [self.axis.band(*span, least) for span in spans]

    def paths(self, curve: Curve, top: float, precision: int = 200) -> tuple[str, str]:
        """The line and the area under it. Each point is a mean over its step, so it is drawn level across the step."""
        line, area, last = "", "", None
        for start, end, level in levels(curve, top, precision):
            y = 100 - 100 * level / precision
            for span in self._clock.spans(max(start, self._since), end):
                left, right = map(self.axis.x, span)
                if left != last:
                    line, area = f"{line}M{left:g} {y:g}", f"{area}{'V100Z' if area else ''}M{left:g} 100"
                line, area, last = f"{line}V{y:g}H{right:g}", f"{area}V{y:g}H{right:g}", right
        return line, area and f"{area}V100Z"

    def chart(self, title: str, figure: str, curve: Curve, limit: float | None, unit: Callable[[float], str]) -> Chart:
        top = max([limit or 0.0, *filter(None, curve.points)])
        gaps = self.bands(curve.gaps, THINNEST_BAND)
        return Chart(title, figure, unit(top) if top else "", *self.paths(curve, top or 1.0), gaps)

    def gpu_charts(self, gpu: GpuReport) -> tuple[Chart, Chart]:
        name = f"GPU {gpu.index}" + (" (shared)" if gpu.shared else "")
        use = f"unknown: {gpu.unknown}" if gpu.unknown else f"mean {format_percent(gpu.utilization)}"
        memory, capacity = _peak(gpu.memory_bytes), gpu.memory_capacity_bytes
        return (
            self.chart(f"{name} use", use, self._curves.gpu_use(gpu), 1.0, format_percent),
            self.chart(f"{name} memory", memory, self._curves.memory(gpu), capacity, format_bytes),
        )

    def node_charts(self, node: NodeReport) -> tuple[Chart, Chart]:
        use = f"unknown: {node.unknown}" if node.unknown else f"mean {format_percent(node.cpu_utilization)}"
        memory, limit = _peak(node.memory_bytes), node.memory_limit_bytes
        return (
            self.chart("CPU use", use, self._curves.busy_cpus(node), node.cpus, lambda n: f"{round(n, 1):g} busy"),
            self.chart("Memory", memory, self._curves.memory(node), limit, format_bytes),
        )


def canvases(curves: RunCurves, marks: list[Mark], started: float, elapsed: float) -> list[Canvas]:
    """The last hours of a long run, and then the whole run."""
    whole = Canvas("Whole run", curves, marks, started, 0)
    if elapsed < 1.5 * LAST_HOURS:
        return [whole]
    return [Canvas(f"Last {LAST_HOURS / 3600:g} hours", curves, marks, started, elapsed - LAST_HOURS), whole]


def _peak(size: float | None) -> str:
    return "unknown" if size is None else f"peak {format_bytes(size)}"
