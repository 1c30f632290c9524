"""Compares what was counted with what the loads did."""

from statistics import linear_regression

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Mapping, Reading, Values
from jobwarden.model.text import counted, listed
from jobwarden.model.units import format_percent
from jobwarden.probes.gpus import Device
from jobwarden.verify.result import DRIVER, POWER, SM_ACTIVITY, CheckResult
from jobwarden.verify.trial import CountedLoad

TOLERANCE = 0.03  # of a load's length
_LEAST_OBSERVED = 0.95
_LONGEST_SAMPLE = 1.0  # seconds; one sample may fall to the next reading
_LEAST_LEAK = 0.1  # the part of our load that can be recognised in another job's count
_ROUNDING = 0.005  # drivers give whole percentages
_LEAST_POWER_RISE = 0.1  # of the power limit, from idle to full load
_LEAST_SM_ACTIVITY = 0.5  # while large matrices are multiplied


def check_driver(loads: list[CountedLoad]) -> CheckResult:
    """Needs no agent, and so tells a fault of the driver, or of our reading of it, from one of the set-up."""
    results = [check_load(load, load.by_driver) for load in sorted(loads, key=lambda load: load.duty)]
    for status in ("fail", "skip"):
        if worst := [result for result in results if result.status == status]:
            return CheckResult(DRIVER, worst[-1].status, f"{worst[-1].name}: {worst[-1].detail}")
    error = max(abs(load.by_driver[Signal.GPU_BUSY] - load.busy) / load.seconds for load in loads)
    return CheckResult(DRIVER, "pass", f"read from this job, no load is off by more than {100 * error:.1f} points")


def check_load(load: CountedLoad, counts: Values) -> CheckResult:
    name = f"load {load.duty:.0%}" if load.duty else "idle"
    if not _covers(load, counts, Signal.GPU_OBSERVED):
        return CheckResult(name, "skip", "too little of the time was observed")
    true, seen = load.busy / load.seconds, counts[Signal.GPU_BUSY] / load.seconds
    figures = f"busy {true:.1%}, counted {seen:.1%}"
    if abs(seen - true) > TOLERANCE:
        cause = ": a false zero" if seen < true / 10 else "" if load.duty else ": a frozen figure, or other work"
        return CheckResult(name, "fail", figures + cause)
    if true < load.duty / 2:
        return CheckResult(name, "skip", f"the load reached only {true:.1%}. Give the job a CPU of its own")
    return CheckResult(name, "pass", figures)


def check_coverage(loads: list[CountedLoad]) -> CheckResult:
    observed = sum(load.by_agent.get(Signal.GPU_OBSERVED, 0.0) for load in loads)
    elapsed = sum(max(load.by_agent.get(Signal.CLOCK, 0.0), load.seconds) for load in loads)
    detail = f"the agent observed {format_percent(min(observed / elapsed, 1))} of the time"
    if all(_covers(load, load.by_agent, Signal.GPU_OBSERVED) for load in loads):
        return CheckResult("coverage", "pass", detail)
    return CheckResult("coverage", "fail", f"{detail}: its counters stand still, or this GPU has no activity figure")


def check_mapping(history: list[Reading], device: Device | None) -> CheckResult:
    doctor = "Run `jobwarden doctor` on this node"
    held = {gpu.gpu for reading in history for gpu in reading.gpus}
    mappings = {reading.mapping for reading in history}
    if device and (wrong := sorted(held - {device.uuid})):
        detail = f"the load ran on {device.uuid}, but the agent gives this job {listed(wrong)}. Check `gpu_numbering`"
        return CheckResult("mapping", "fail", detail)
    if Mapping.STRAY in mappings:
        return CheckResult("mapping", "fail", f"the agent saw this job on a GPU that it does not hold. {doctor}")
    if not held:
        return CheckResult("mapping", "fail", f"the agent cannot tell which GPU this job holds. {doctor}")
    if Mapping.UNPROVEN in mappings:
        return CheckResult("mapping", "fail", f"the agent cannot rule out that this job works on another GPU. {doctor}")
    if not device:
        return CheckResult("mapping", "skip", "the driver does not show this job which GPU the load runs on")
    return CheckResult("mapping", "pass", "the agent gives this job the GPU that the load ran on")


def check_other_jobs(loads: list[CountedLoad], device: Device | None) -> CheckResult:
    others = {key for load in loads for key in load.for_others}
    if blamed := sorted({key[0] for key in others if (device and key[1] == device.uuid) or _follows(loads, key)}):
        return CheckResult("other jobs", "fail", f"this job's load was counted for job {listed(blamed)}")
    if not (device and all(load.by_agent.get(Signal.CLOCK, 0.0) >= load.seconds for load in loads)):
        return CheckResult("other jobs", "skip", "this job's GPU is not known, or was not followed to the end")
    jobs = len({jobid for jobid, _ in others})
    neighbours = f"the node had {counted(jobs, 'other GPU job') if jobs else 'none with a GPU'}"
    return CheckResult("other jobs", "pass", f"the load was counted for no other job; {neighbours}")


def check_power(idle: CountedLoad, full: CountedLoad, counts: tuple[Values, Values]) -> CheckResult:
    used, observed = Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED
    if not (shares := _at_rest_and_work(idle, full, counts, used, observed)):
        return CheckResult(POWER, "skip", "this GPU gave no count of its energy")
    rest, work = shares
    detail = f"{rest:.0%} of the limit when idle, {work:.0%} at work"
    if work - rest < _LEAST_POWER_RISE:
        return CheckResult(POWER, "fail", f"{detail}: it does not follow the load")
    return CheckResult(POWER, "pass", detail)


def check_sm_activity(idle: CountedLoad, full: CountedLoad, counts: tuple[Values, Values]) -> CheckResult:
    if not (shares := _at_rest_and_work(idle, full, counts, Signal.GPU_SM_ACTIVE, Signal.GPU_PROFILED)):
        return CheckResult(SM_ACTIVITY, "skip", "this GPU gave no profiling counters")
    rest, work = shares
    detail = f"{rest:.0%} when idle, {work:.0%} at work"
    if rest > TOLERANCE or work < _LEAST_SM_ACTIVITY:
        return CheckResult(SM_ACTIVITY, "fail", f"{detail}: it does not follow the load")
    return CheckResult(SM_ACTIVITY, "pass", detail)


def _covers(load: CountedLoad, counts: Values, observed: Signal) -> bool:
    elapsed = counts.get(Signal.CLOCK, 0.0)
    return elapsed > load.seconds and counts.get(observed, 0.0) >= _LEAST_OBSERVED * elapsed - _LONGEST_SAMPLE


def _at_rest_and_work(
    idle: CountedLoad, full: CountedLoad, counts: tuple[Values, Values], used: Signal, observed: Signal
) -> tuple[float, float] | None:
    """A share when idle, and while the full load worked. `counts` are those of the two loads."""
    resting, working = counts
    known = used in resting and used in working and full.busy > 0
    if not (known and _covers(idle, resting, observed) and _covers(full, working, observed)):
        return None
    rest = resting[used] / resting[observed]
    return rest, rest + (working[used] - rest * working[observed]) / full.busy


def _follows(loads: list[CountedLoad], key: tuple[str, str]) -> bool:
    """Whether a GPU's count rose and fell in step with every load. A neighbour's own work does not."""
    counts = [load.for_others.get(key, {}) for load in loads]
    if not (all(each.get(Signal.GPU_OBSERVED) for each in counts) and any(load.busy for load in loads)):
        return False
    ours = [load.busy / each[Signal.GPU_OBSERVED] for load, each in zip(loads, counts, strict=True)]
    theirs = [each.get(Signal.GPU_BUSY, 0.0) / each[Signal.GPU_OBSERVED] for each in counts]
    slope, base = linear_regression(ours, theirs)
    furthest = max(abs(base + slope * own - other) for own, other in zip(ours, theirs, strict=True))
    return slope >= _LEAST_LEAK and furthest <= slope * TOLERANCE / 2 + _ROUNDING
