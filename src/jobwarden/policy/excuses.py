"""What spares an idle GPU under `only_if: never_used` and `unless_gpu_memory_above`."""

from msgspec.structs import replace

from jobwarden.model.job import Job
from jobwarden.model.rule import Rule
from jobwarden.model.rule_metrics import GPU_MEMORY
from jobwarden.model.verdict import Status
from jobwarden.policy.evidence import Evidence, spare_gpus, weigh
from jobwarden.policy.history import History
from jobwarden.policy.parts import Part
from jobwarden.policy.state import RunPolicyState
from jobwarden.policy.track import LONGEST_LAG, MARGIN


def ended_by_use(rule: Rule, job: Job, state: RunPolicyState) -> Evidence | None:
    """The evidence, if a `never_used` rule has ended for good."""
    if not rule.only_if or state.gpu_peak < rule.below:
        return None
    if rule.gpus != "any" or state.gpu_peaks is None or state.gpu_peaks.earlier >= rule.below:
        return Evidence(Status.CLEAR, "the job has used a GPU", spared=True)
    if job.gpu_count - len(_used(rule, state)) <= spare_gpus(job):
        return Evidence(Status.CLEAR, "the job has used every GPU that it asked for", spared=True)
    return None


def weigh_with_excuses(
    rule: Rule, job: Job, parts: list[Part], warned_of: tuple[str, ...], history: History, state: RunPolicyState
) -> Evidence:
    """Under `gpus: any` an excuse covers one GPU. Otherwise it covers the job."""
    excused = _used(rule, state) if rule.only_if and rule.gpus == "any" else set()
    if (limit := rule.unless_gpu_memory_above) is None:
        return weigh(rule, job, parts, warned_of, excused)
    memory = {part.gpu or "": history.tracks.get((GPU_MEMORY.name, part.gpu or "")) for part in parts}
    full = {gpu for gpu, track in memory.items() if track and track.highest(rule.over) > limit + MARGIN}
    if full and (rule.gpus != "any" or len(memory.keys() - excused - full) <= spare_gpus(job)):
        return Evidence(Status.CLEAR, f"the rule spares a GPU with over {limit} of its memory in use", spared=True)
    evidence = weigh(rule, job, parts, warned_of, excused | full)
    if evidence.status is Status.BREACH:
        for part in parts:
            track = memory[part.gpu or ""]
            if part.gpu in evidence.accused and not (track and track.observing and track.read_at == part.track.read_at):
                reason = f"the memory in use on {part.node} GPU {part.number} is not known, and could spare the job"
                return replace(evidence, status=Status.UNKNOWN, reason=reason)
    return evidence


def doubt_never_used(rule: Rule, job: Job, parts: list[Part], state: RunPolicyState) -> str | None:
    """A reason if a GPU was unobserved, since the job began, for longer than one window tolerates; else None."""
    for part in parts:
        if part.track.unobserved + max(job.elapsed - part.track.age - LONGEST_LAG, 0) >= rule.below * rule.over:
            return f"{part.node} was unobserved for too long to prove that the job never used its GPUs"
    if state.unobserved >= rule.below * rule.over:
        return "a GPU was unobserved for too long to prove that the job never used its GPUs"
    return None


def _used(rule: Rule, state: RunPolicyState) -> set[str]:
    return {gpu for gpu, peak in state.gpu_peaks.by_gpu.items() if peak >= rule.below} if state.gpu_peaks else set()
