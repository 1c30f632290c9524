"""A report's figures for its phases of work alone, so that a wait is not taken for slow work."""

from msgspec.structs import replace

from jobwarden.diagnosis.settings import DiagnosisSettings
from jobwarden.model.report import GpuReport, NodeReport, Report, share

# These have no timeline, and grow with the work that the CPUs do.
_WITH_CPU_TIME = (
    *("runnable_threads", "queued_threads", "throttled_cpus", "stolen_cpus"),
    *("wanted_cpus", "busiest_thread", "thread_handovers"),
)


def while_working(report: Report, settings: DiagnosisSettings) -> Report:
    """The whole run if it never worked or never waited. Work shorter than `min_runtime` counts as not observed."""
    seconds = sum(phase.seconds for phase in report.phases if phase.kind == "work")
    waited = any(phase.kind not in ("work", "unknown") for phase in report.phases)
    if not seconds and waited and any(phase.kind == "unknown" for phase in report.phases):
        return replace(report, gpus=[_gpu(gpu, 0.0) for gpu in report.gpus])  # any work fell into the gap
    if not seconds or not (waited or any(gpu.stall and gpu.stall.offset for gpu in report.gpus)):
        return report
    observed = seconds if seconds >= settings.min_runtime else 0.0
    return replace(
        report,
        elapsed=seconds,
        cpu_seconds=None,
        nodes=[_node(node, observed) for node in report.nodes],
        gpus=[_gpu(gpu, observed) for gpu in report.gpus],
    )


def _node(node: NodeReport, observed: float) -> NodeReport:
    busy = node.busy_cpus if node.busy_cpus_at_work is None else node.busy_cpus_at_work
    factor = share(busy, node.busy_cpus) or 1.0
    scaled = {name: value * factor for name in _WITH_CPU_TIME if (value := getattr(node, name))}
    return replace(
        node,
        busy_cpus=busy,
        cpu_utilization=share(busy, node.cpus),
        observed_seconds=min(observed, node.observed_seconds),
        **scaled,
    )


def _gpu(gpu: GpuReport, observed: float) -> GpuReport:
    factor = share(gpu.utilization_at_work, gpu.utilization) or 1.0
    return replace(
        gpu,
        utilization=gpu.utilization_at_work,
        observed_seconds=min(observed, gpu.observed_seconds),
        activity={unit: min(active * factor, 1.0) for unit, active in gpu.activity.items()},
    )
