"""The one table of what a rule's `metric:` can name. Each is a share: one signal divided by another."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from jobwarden.model.metrics import METRICS, Signal

# activity: seconds busy over seconds observed, both counters. Time that was not observed is unknown.
# sampled: the same, but the counters may run some seconds behind the job's clock, and not every GPU has them.
# counter: a counter's growth a second, over a capacity. A job's nodes are averaged, weighted by their capacities.
# level: a gauge over a capacity, judged by its peak in the window.
ShareKind = Literal["activity", "sampled", "counter", "level"]


class RuleMetric(Struct, frozen=True):
    name: str
    kind: ShareKind
    used: Signal
    capacity: Signal
    label: str  # in mail, before the figure
    breach: str  # a clause for owners; `{gpus}` becomes "every GPU" or the like, and `{below}` the threshold
    explained_by: tuple[str, ...]  # the findings that can tell an owner why the rule was broken
    advice: str  # for when none of them does
    capacity_text: str = "the job's capacity"  # for the message that a counter's capacity is not known
    also_reads: tuple[Signal, ...] = ()

    @property
    def signals(self) -> tuple[Signal, ...]:
        return self.used, self.capacity, *self.also_reads


_LITTLE_WORK = (
    *("idle-nodes", "running-on-cpu", "stalled", "gpu-unused", "gpu-hang"),
    *("some-gpus-idle", "input-bottleneck", "small-batch", "gpu-too-large", "low-gpu"),
)

GPU_UTILIZATION = RuleMetric(  # tracked even where no rule names it
    name="gpu_utilization",
    kind="activity",
    used=Signal.GPU_BUSY,
    capacity=Signal.GPU_OBSERVED,
    label="GPU use",
    breach="{gpus} is busy under {below} of the time",
    explained_by=_LITTLE_WORK,
    advice="Find out what the program did in that time, in place of work on the GPU.",
)

GPU_POWER = RuleMetric(
    name="gpu_power",
    kind="sampled",
    used=Signal.GPU_POWER_USED,
    capacity=Signal.GPU_POWER_OBSERVED,
    also_reads=(Signal.GPU_POWER_LIMIT, Signal.GPU_ENERGY),
    label="GPU power",
    breach="{gpus} draws under {below} on average",
    explained_by=_LITTLE_WORK,
    advice="A GPU that waits, or gets very little to do, draws little power. Check that the job makes progress.",
)

GPU_SM_ACTIVITY = RuleMetric(
    name="gpu_sm_activity",
    kind="sampled",
    used=Signal.GPU_SM_ACTIVE,
    capacity=Signal.GPU_PROFILED,
    label="SM activity",
    breach="{gpus} has on average under {below} of its compute units (SMs) at work",
    explained_by=_LITTLE_WORK,
    advice="A GPU that waits, or gets very little to do, uses few of its SMs. Check that the job makes progress.",
)

GPU_MEMORY = RuleMetric(
    name="gpu_memory",
    kind="level",
    used=Signal.GPU_MEMORY,
    capacity=Signal.GPU_MEMORY_TOTAL,
    label="GPU memory",
    breach="{gpus} has under {below} of its memory in use",
    explained_by=("running-on-cpu", "gpu-unused", "some-gpus-idle", "small-batch", "gpu-too-large"),
    advice="Use a larger batch, or ask for a smaller GPU.",
)

CPU_UTILIZATION = RuleMetric(
    name="cpu_utilization",
    kind="counter",
    used=Signal.CPU,
    capacity=Signal.CPUS,
    label="CPU use",
    breach="the CPUs are busy under {below} of the time",
    explained_by=(
        *("idle-nodes", "stalled", "narrow-affinity", "crowded-node", "gil-bound"),
        *("too-many-cores-per-gpu", "serial-code", "low-cpu"),
    ),
    advice="Ask for fewer CPUs, or find out what keeps the program from using them.",
    capacity_text="the number of the job's CPUs",
)

_ROWS = (
    GPU_UTILIZATION,
    GPU_POWER,
    GPU_SM_ACTIVITY,
    GPU_MEMORY,
    CPU_UTILIZATION,
    RuleMetric(
        name="memory",
        kind="level",
        used=Signal.MEMORY,
        capacity=Signal.MEMORY_LIMIT,
        label="Memory",
        breach="under {below} of the memory is in use",
        explained_by=("too-much-memory-per-gpu", "memory-overrequested"),
        advice="Ask for less memory, unless another stage of the job needs it.",
    ),
)

RULE_METRICS = {row.name: row for row in _ROWS}
PER_GPU = frozenset(row.name for row in _ROWS if METRICS[row.used].scope == "gpu")  # the others are per node
CANCELLING_ON_GPUS = (GPU_UTILIZATION.name, GPU_POWER.name, GPU_SM_ACTIVITY.name)
CANCELLING = (*CANCELLING_ON_GPUS, CPU_UTILIZATION.name)  # the others can only warn
BESIDE_SM = (Signal.GPU_MEMORY_BUSY, Signal.GPU_MEMORY_OBSERVED)  # with use and power, they confirm a low SM figure
BESIDE_CPU = (Signal.BLOCKED, Signal.OUTSIDE_CPU)  # seconds that must be low too, before idle CPUs cancel a job

if TYPE_CHECKING:
    RuleMetricName = str
else:  # so that the config loader lists the choices; mypy cannot follow a computed Literal
    RuleMetricName = Literal[tuple(RULE_METRICS)]
