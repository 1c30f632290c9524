"""PromQL for the dashboards.

Every series first passes through `max by`, which folds replicas and drops the site's labels. Nothing is filled in
with zero, so what was not measured stays a gap.
"""

from jobwarden.model.evaluator_metrics import EvaluatorMetric
from jobwarden.model.metrics import METRICS, Signal

IDLE_BELOW = 0.1
CLUSTER = 'cluster="$cluster"'
OWNER = "user, account, partition"


def series(signal, *matchers):
    return METRICS[signal].name + "{" + ", ".join([CLUSTER, *filter(None, matchers)]) + "}"


def _folded(signal, expression, *labels):
    own = {"node": ["node"], "job": ["node", "jobid"], "gpu": ["node", "jobid", "gpu"]}[METRICS[signal].scope]
    return f"max by ({', '.join([*own, *labels])}) ({expression})"


def now(signal, matcher="", keep=()):
    return _folded(signal, series(signal, matcher), *keep)


def rate(signal, matcher=""):
    return _folded(signal, f"rate({series(signal, matcher)}[$__rate_interval])")


def over_range(function, signal, matcher="", keep=()):
    return _folded(signal, f"{function}({series(signal, matcher)}[$__range])", *keep)


def evaluator(metric: EvaluatorMetric, increase=False):
    selected = f"{metric.name}{{{CLUSTER}}}"
    expression = f"increase({selected}[$__range])" if increase else selected
    return f"max by ({', '.join(metric.labels)}) ({expression})"


def gpu_ratio(signal, base, matcher=""):
    """The share of the time in `base`, for the GPUs that are still held."""
    return f"({rate(signal, matcher)} / ({rate(base, matcher)} > 0) and {now(Signal.GPU_INFO, matcher)})"


def gpu_utilization(matcher=""):
    return gpu_ratio(Signal.GPU_BUSY, Signal.GPU_OBSERVED, matcher)


def cpus_used(matcher=""):
    return f"({rate(Signal.CPU, matcher)} and {now(Signal.CPUS, matcher)})"


def cpus_measured(matcher=""):
    """Allocated CPUs whose use is known, to divide by."""
    return f"({now(Signal.CPUS, matcher)} and {rate(Signal.CPU, matcher)})"


def by_device(expression):
    """Jobs that share a GPU each report the whole device."""
    return f"max by (node, gpu) ({expression})"


def gpu_share():
    """A job's part of each GPU that it holds: 1, or less if others hold it too."""
    held = now(Signal.GPU_INFO)
    return f"({held} / on (node, gpu) group_left count by (node, gpu) ({held}))"


def idle_gpus():
    return f"((1 - {gpu_utilization()}) * {gpu_share()})"


def idle_gpu_hours():
    """Observed and not busy, over the dashboard's time range. A shared GPU's time belongs to no one job."""
    idle = f"({over_range('increase', Signal.GPU_OBSERVED)} > 0) - {over_range('increase', Signal.GPU_BUSY)}"
    shared = over_range("max_over_time", Signal.GPU_INFO, 'shared="true"')
    return f"(clamp_min({idle}, 0) / 3600 unless {shared})"


def past_owners(matcher=""):
    """A job's first scrapes may come before the agent knows whose it is."""
    known, either = (
        over_range("max_over_time", Signal.INFO, ", ".join(filter(None, [matcher, named])), [OWNER])
        for named in ('partition!=""', "")
    )
    return f"({known} or on (node, jobid) {either})"


def owned(expression, matcher="", past=False):
    """Adds the owner's labels, and keeps the jobs whose owner matches."""
    info = past_owners(matcher) if past else now(Signal.INFO, matcher, [OWNER])
    # A job whose owner's labels changed has two series, which a join refuses.
    return f"({expression} * on (node, jobid) group_left ({OWNER}) topk by (node, jobid) (1, {info}))"


def indexed(expression, matcher):
    """Adds the GPU's number, for a legend."""
    info = f"topk by (node, jobid, gpu) (1, {now(Signal.GPU_INFO, matcher, ['index'])})"
    return f"{expression} * on (node, jobid, gpu) group_left (index) {info}"
