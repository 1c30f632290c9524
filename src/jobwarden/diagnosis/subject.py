"""The run under diagnosis, with the measures that several checks share."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.diagnosis.work import while_working
from jobwarden.model.gpu_names import vendor_of
from jobwarden.model.report import GpuReport, NodeReport, Phase, PhaseKind, Report, Timeline
from jobwarden.model.schedulers import SCHEDULERS, without_scheduler
from jobwarden.model.units import MINUTE

IDLE_NODE_CPUS = 0.02
BUSY_CPUS = 0.5
ENOUGH_OBSERVED = 30 * MINUTE  # or a quarter of a shorter run


class FindingText(NamedTuple):
    """The text of a finding."""

    evidence: str
    advice: str
    gpus: Sequence[GpuReport] = ()  # the idle ones that it names


class Subject:
    """A report as the checks see it: `nodes` and `gpus` leave out idle nodes, and what was observed too briefly."""

    def __init__(self, report: Report, settings: DiagnosisSettings) -> None:
        self.report, self.settings = report, settings
        self.vendor = vendor_of(gpu.model for gpu in report.gpus)
        self.directives = (
            SCHEDULERS[report.scheduler].directives if report.scheduler else without_scheduler(self.vendor)
        )
        self.scheduled = bool(report.scheduler)
        self.asked_gpus = max(len(report.gpus) - report.unasked_gpus, 0)
        self._enough = min(report.elapsed / 4, ENOUGH_OBSERVED)
        self._gpus_by_node: dict[str, list[GpuReport]] = {}
        for gpu in report.gpus:
            self._gpus_by_node.setdefault(gpu.node, []).append(gpu)

    def gpus_on(self, node: NodeReport) -> list[GpuReport]:
        return self._gpus_by_node.get(node.node, [])

    def knows_node(self, node: NodeReport) -> bool:
        return node.busy_cpus is not None and node.observed_seconds >= self._enough

    def knows_gpu(self, gpu: GpuReport) -> bool:
        return gpu.proven and gpu.utilization is not None and gpu.observed_seconds >= self._enough

    def idle(self, gpu: GpuReport) -> bool:
        return self.knows_gpu(gpu) and use(gpu) < self.settings.gpu_idle

    def ever_worked(self, gpu: GpuReport) -> bool:
        """Work that was shorter than a step of the timeline has no figure."""
        at_work = gpu.utilization_at_work
        return gpu.worked_seconds > 0 and (at_work is None or at_work >= self.settings.gpu_idle)

    def worked(self, gpu: GpuReport) -> bool:
        """True if it was at work for `min_runtime` or more."""
        return self.ever_worked(gpu) and gpu.worked_seconds >= self.settings.min_runtime

    def phases(self, *kinds: PhaseKind) -> list[Phase]:
        return [phase for phase in self.report.phases if phase.kind in kinds]

    @cached_property
    def work(self) -> "Subject":
        """The run with only its phases of work."""
        return Subject(while_working(self.report, self.settings), self.settings)

    @property
    def stall(self) -> Phase | None:
        return next(iter(self.phases("stall")), None)

    @cached_property
    def gpus_worked(self) -> bool:
        """Then the phases are those of the GPUs, and else those of the CPUs."""
        return any(map(self.ever_worked, self.report.gpus))

    @cached_property
    def stalled_gpus(self) -> list[GpuReport]:
        """Those that are idle at the end of the run, whether or not they worked before."""
        return [gpu for gpu in self.report.gpus if gpu.stall]

    @cached_property
    def hung_gpus(self) -> list[GpuReport]:
        return [gpu for gpu in self.report.gpus if gpu.hang]

    @property
    def complete(self) -> bool:
        report = self.report
        return bool(report.nodes) and all(map(self.knows_node, report.nodes)) and all(map(self.knows_gpu, report.gpus))

    @cached_property
    def idle_nodes(self) -> list[NodeReport]:
        """Nodes left out of the work. If all are quiet, only those on which nothing was even started."""
        known = [node for node in self.report.nodes if self.knows_node(node)]
        quiet = [node for node in known if self._quiet(node)]
        if len(quiet) == len(known):
            quiet = [node for node in known if node.started_nothing]
        return quiet if len(quiet) < len(known) else []

    @cached_property
    def working_nodes(self) -> list[NodeReport]:
        idle = {node.node for node in self.idle_nodes}
        return [node for node in self.report.nodes if node.node not in idle]

    @cached_property
    def nodes(self) -> list[NodeReport]:
        return [node for node in self.working_nodes if self.knows_node(node)]

    @cached_property
    def gpus(self) -> list[GpuReport]:
        """The working nodes' GPUs, or none if one is unknown: it might be doing all the work."""
        gpus = [gpu for node in self.working_nodes for gpu in self.gpus_on(node)]
        return gpus if all(map(self.knows_gpu, gpus)) else []

    @cached_property
    def own_gpus(self) -> list[GpuReport]:
        """The GPUs that are neither idle nor shared."""
        return [gpu for gpu in self.gpus if not gpu.shared and not self.idle(gpu)]

    def _quiet(self, node: NodeReport) -> bool:
        if node.started_nothing:
            return True
        return demand(node) < IDLE_NODE_CPUS and all(map(self.idle, self.gpus_on(node)))


def use(gpu: GpuReport) -> float:
    assert gpu.utilization is not None, "checks are given only GPUs that were observed"
    return gpu.utilization


def mean_use(gpus: list[GpuReport]) -> float:
    return fmean(map(use, gpus))


def busiest_timeline(gpus: list[GpuReport]) -> Timeline:
    """The busiest GPU at each step, or a gap if any has one."""
    steps = zip(*(gpu.timeline for gpu in gpus), strict=True)
    return [None if None in points else max(point or 0.0 for point in points) for points in steps]


def stretches_under(timeline: Timeline, threshold: float) -> list[tuple[bool, int]]:
    """Whether each stretch of steps was seen to be under the threshold, and its length."""
    under = (point is not None and point < threshold for point in timeline)
    return [(quiet, len(list(steps))) for quiet, steps in groupby(under)]


def busy(node: NodeReport) -> float:
    assert node.busy_cpus is not None, "checks are given only nodes that were observed"
    return node.busy_cpus


def demand(node: NodeReport) -> float:
    """Threads that would want a CPU on a quiet machine. Waiting that other programs caused is left out."""
    own_part = busy(node) / (busy(node) + node.foreign_cpus) if node.foreign_cpus else 1.0
    return max(busy(node), node.wanted_cpus or 0.0, own_part * awake_threads(node))


def awake_threads(node: NodeReport) -> float:
    """Threads that ran or waited for a CPU."""
    timed, counted = busy(node) + (node.queued_threads or 0.0), node.runnable_threads or 0.0
    if node.queued_threads is not None and _had_cpu_to_spare(node):
        # The count also sees short-lived processes, but is a rough sample that can be a whole thread too high.
        explained = timed + (node.stolen_cpus or 0.0) + (node.throttled_cpus or 0.0)
        counted = max(counted - 1, min(counted, explained))
    return max(timed, counted)


def _had_cpu_to_spare(node: NodeReport) -> bool:
    usable = usable_cpus(node)
    if usable is None or node.foreign_cpus is None:
        return False
    return busy(node) + node.foreign_cpus + (node.stolen_cpus or 0.0) <= usable - 0.5


def usable_cpus(node: NodeReport) -> float | None:
    """What the kernel lets the job use, which can be more or less than it asked for."""
    allowed = node.affinity_cpus or (node.cpus and max(node.cpus, busy(node)))
    return min(filter(None, (allowed, node.quota_cpus)), default=None)
