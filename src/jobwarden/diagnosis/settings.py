"""The `diagnosis:` section of the evaluator's config."""

from typing import Annotated

from msgspec import Meta

from jobwarden.model.settings import Duration, Percent, Section


class DiagnosisSettings(Section, frozen=True, kw_only=True):
    min_runtime: Duration = Duration(300)  # start-up dominates a shorter run
    gpu_idle: Percent = Percent(0.01)  # a GPU under this does nothing
    gpu_stalled: Percent = Percent(0.1)  # a GPU that was far busier before has stalled under this
    gpu_small: Percent = Percent(0.15)  # use, and memory, that a slice of the GPU would cover
    gpu_low: Percent = Percent(0.5)
    gpu_memory_low: Percent = Percent(0.3)
    gpu_hang_power: Percent = Percent(0.3)  # of the power limit
    gpu_hang_after: Duration | None = None  # see `likely_hang_after`
    cpu_low: Percent = Percent(0.5)
    cpu_saturated: Percent = Percent(0.85)
    cpu_lost: Percent = Percent(0.15)  # of CPU time, to a quota or a hypervisor
    io_wait: Percent = Percent(0.25)
    threads_per_cpu: Annotated[float, Meta(gt=1)] = 1.5
    memory_low: Percent = Percent(0.25)
    memory_high: Percent = Percent(0.75)
    time_low: Percent = Percent(0.25)

    @property
    def likely_hang_after(self) -> float:
        """How long a job must look hung before that is mailed, counted and listed."""
        return 6 * self.min_runtime if self.gpu_hang_after is None else self.gpu_hang_after
