"""Matches what the scheduler allocated to a job with its readings."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from jobwarden.model.coverage import Exclusion
from jobwarden.model.job import Job
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Reading
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import BESIDE_CPU, GPU_POWER, GPU_UTILIZATION, RULE_METRICS
from jobwarden.model.units import MINUTE, format_duration, format_watts
from jobwarden.model.verdict import Obstacle
from jobwarden.policy.context import CycleContext
from jobwarden.policy.false_zero import hidden_work
from jobwarden.policy.history import History, why_unusable
from jobwarden.policy.track import Bounds, Track


class Part(Struct, frozen=True, gc=False):
    """A GPU or a node that a rule looks at."""

    node: str
    gpu: str | None
    number: str | None
    track: Track
    weight: float = 1.0
    untrusted: bool = False  # a MIG slice that counts as idle only while it has no process
    scale: float = 1.0  # watts for a share of 1; or, where idle CPUs may cancel, the CPUs held for each asked for
    power_limit: float | None = None
    known_for: float = inf  # under a rule in watts, the seconds since the limit changed; `scale` fits no earlier time
    unconfirmed: bool = False  # in the window, its SM activity read lower than its other figures allow
    # These are set only where idle CPUs may cancel the job.
    blocked: Track | None = None  # time in which a thread waited for I/O, or was starved of CPU
    outside: Track | None = None  # CPU time outside all jobs that may be this job's

    @property
    def last_step(self) -> float:
        return self.track.last_step

    def bounds(self, span: float) -> Bounds:
        """In the unit of the rule's threshold."""
        bounds, scale = self.track.bounds(span), self.scale
        return (
            bounds if scale == 1 else Bounds(bounds.low * scale, bounds.high * scale, bounds.use and bounds.use * scale)
        )


class Doubt(Struct, frozen=True, gc=False):
    obstacle: Obstacle
    reason: str
    exclusion: Exclusion | None = None  # set if the doubt may be permanent


def asked_for_no_gpu(job: Job) -> bool:
    return 0 < job.gpu_count <= job.unasked_gpus


def unmeasured(rule: Rule) -> Exclusion:
    return Exclusion.NO_SIGNAL if rule.sampled else Exclusion.UNOBSERVED


def freshness(rule: Rule, interval: float) -> float:
    """The age up to which a reading is judged."""
    return max(3 * interval, min(rule.over / 4, 3 * MINUTE))


def parts_of(rule: Rule, job: Job, history: History, context: CycleContext) -> list[Part] | Doubt:
    """Everything that the scheduler allocated, with fresh readings, or the reason why that cannot be had."""
    metric, on_gpus = RULE_METRICS[rule.metric], rule.on_gpus
    if on_gpus and job.unlisted_gpus:
        return _unproven("the scheduler does not say which GPUs the job holds")
    oldest = freshness(rule, context.policy.interval)
    distrust = metric is GPU_UTILIZATION and "mig" not in context.policy.trusted_hardware
    parts = []
    for allocation in job.nodes:
        node, reading = allocation.node, history.newest.get(allocation.node)
        if on_gpus and not allocation.gpus:
            if not (reading and (reading.gpus or reading.mapping is Mapping.STRAY)):
                continue
        elif reading is None:
            exclusion = Exclusion.NO_READINGS if job.elapsed > oldest else Exclusion.JUST_STARTED
            return Doubt(Obstacle.UNACCOUNTED, f"there is no reading from {node}", exclusion)
        if on_gpus and (doubt := _doubt_mapping(reading, allocation.gpus)):
            return doubt
        for gpu, number in [(gpu.gpu, gpu.index) for gpu in reading.gpus] if on_gpus else [(None, None)]:
            untrusted = distrust and gpu in history.untrusted
            track = history.untrusted[gpu] if gpu and untrusted else history.tracks.get((rule.metric, gpu or node))
            if track is None or context.now - track.taken_at > oldest:
                return stale(node, track, context.now)
            weight = history.capacities.get((rule.metric, gpu or node)) if metric.kind == "counter" else 1
            if weight is None:
                return Doubt(Obstacle.UNACCOUNTED, f"{metric.capacity_text} on {node} is not known yet")
            parts.append(Part(node, gpu, number, track, weight, untrusted))
    if len(parts) > 1 and len({part.track for part in parts}) < len(parts):
        return _unproven("two of the job's GPUs report the same UUID")
    if parts and metric.kind == "sampled":
        return _sampled(rule, job, parts, history, oldest)
    if parts and rule.cancel_after and not on_gpus and not job.holds_gpus:
        return _for_cancelling(job, parts, history)
    return parts or _unproven("the scheduler does not say where the job runs")


def sampled_part(rule: Rule, part: Part, history: History, span: float) -> Part | str:
    """The GPU with what a rule on power or SM activity needs beside its track, or why `span` cannot be judged."""
    gpu = part.gpu or ""
    if rule.metric != GPU_POWER.name:
        return replace(part, unconfirmed=part.track.age - history.unconfirmed.get(gpu, -inf) < span)
    if (limit := history.power_limits.get(gpu)) is None:
        return "reports no power limit"
    if rule.in_watts and limit.watts <= rule.below:
        return f"is limited to {format_watts(limit.watts)}, so it would be under {rule.below} however hard it worked"
    steady = part.track.age - limit.changed_at
    if steady < span:  # the track holds shares of the limit, so watts are not known
        if not rule.in_watts:
            return part
        return f"had its power limit changed, or read far over that limit, less than {format_duration(span)} ago"
    known_for = steady if rule.in_watts else inf
    return replace(part, power_limit=limit.watts, scale=rule.scale(limit.watts), known_for=known_for)


def least_work(part: Part, history: History, span: float) -> float:
    """The lower bound of what `sampled_part` returned, raised by any work behind a false zero of SM activity."""
    bounds = part.bounds(span)
    if not part.unconfirmed:
        return bounds.low
    names = Signal.GPU_SM_ACTIVE, GPU_UTILIZATION.name, Signal.GPU_MEMORY_BUSY
    sm, use, memory = (history.tracks[name, part.gpu or ""] for name in names)
    return max(bounds.low, min(hidden_work(sm, use, memory, span), bounds.high))


def _sampled(rule: Rule, job: Job, gpus: list[Part], history: History, oldest: float) -> list[Part] | Doubt:
    parts = []
    for part in gpus:
        reading = next(gpu for gpu in history.newest[part.node].gpus if gpu.gpu == part.gpu)
        found = why_unusable(RULE_METRICS[rule.metric], reading) or sampled_part(rule, part, history, rule.over)
        if isinstance(found, str):
            exclusion = Exclusion.NO_SIGNAL if job.elapsed > oldest else Exclusion.JUST_STARTED
            return Doubt(Obstacle.UNACCOUNTED, f"GPU {part.number} on {part.node} {found}", exclusion)
        parts.append(found)
    return parts


def stale(node: str, track: Track | None, now: float) -> Doubt:
    age = f": the newest is {format_duration(now - track.taken_at)} old" if track and track.age else ""
    return Doubt(Obstacle.STALE, f"the readings from {node} are stale{age}", Exclusion.OLD_READINGS)


def _for_cancelling(job: Job, nodes: list[Part], history: History) -> list[Part] | Doubt:
    """Adds what could show that a job with no GPU works, although its CPUs are idle."""
    scale, parts = max(sum(part.weight for part in nodes), job.cpus or 0) / job.asked_cpus if job.asked_cpus else 1, []
    for part in nodes:
        reading = history.newest[part.node]
        if doubt := _doubt_mapping(reading, ()):
            return doubt
        blocked, outside = (history.tracks.get((signal, part.node)) for signal in BESIDE_CPU)
        if not (blocked and outside and blocked.read_at == outside.read_at == part.track.read_at):
            reason = f"the agent on {part.node} does not tell whether the job waits for I/O or works outside its cgroup"
            return Doubt(Obstacle.UNACCOUNTED, reason, Exclusion.UNOBSERVED)
        parts.append(replace(part, scale=max(scale, 1), blocked=blocked, outside=outside))
    return parts


def _doubt_mapping(reading: Reading, allocated: tuple[str, ...]) -> Doubt | None:
    node = reading.node
    if reading.mapping is Mapping.STRAY:
        reason = f"a process of the job ran on a GPU outside its allocation on {node}"
        return Doubt(Obstacle.UNACCOUNTED, reason, Exclusion.STRAY_PROCESS)
    if reading.mapping is not Mapping.PROVEN:
        if reading.gpus and reading.values.get(Signal.NODE_UNOWNED_WORK):
            reason = f"a GPU on {node} works for a process that is in no job, and that work may be this job's"
            return Doubt(Obstacle.UNACCOUNTED, reason, Exclusion.UNOWNED_WORK)
        return _unproven(f"the mapping from job to GPU is not proven on {node}")
    if sorted(gpu.index for gpu in reading.gpus) != sorted(allocated):
        return _unproven(f"the GPUs measured on {node} are not those the scheduler allocated")
    return None


def _unproven(reason: str) -> Doubt:
    return Doubt(Obstacle.UNACCOUNTED, reason, Exclusion.UNPROVEN_MAPPING)
