"""Whether the readings that the evaluator judges are the agent's."""

import time
from collections.abc import Callable

from jobwarden.model.errors import JobwardenError
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import ROUNDING, JudgedGpu, Mapping, Reading
from jobwarden.model.units import MINUTE, format_duration
from jobwarden.verify.own_agent import OwnAgent
from jobwarden.verify.result import CheckResult

EVALUATOR = "evaluator"
_LONGEST_WAIT = 3 * MINUTE  # for a scrape, the store's delay and a cycle


def check_evaluator(
    ask: Callable[[], list[JudgedGpu]], agent: OwnAgent, since: float, tell: Callable[[str], None]
) -> CheckResult:
    """Waits for a reading from `since` or later, by the job's clock. `ask` gives the last cycle's."""
    if not agent.history[-1].gpus:
        return CheckResult(EVALUATOR, "skip", "the agent has no GPU of this job to compare with")
    give_up, told = time.monotonic() + _LONGEST_WAIT, False
    while True:
        try:
            judged = [gpu for gpu in ask() if gpu.node == agent.history[-1].node and gpu.clock >= since - ROUNDING]
        except JobwardenError as error:
            return CheckResult(EVALUATOR, "skip", str(error))
        agent.refresh()
        if judged:
            return compare(judged[0], agent.history)
        if time.monotonic() > give_up:
            detail = f"it judged no fresh reading of this GPU in {format_duration(_LONGEST_WAIT)}"
            return CheckResult(EVALUATOR, "fail", f"{detail}. Run `jobwarden doctor` on its host")
        if not told:
            tell("Waiting for the evaluator's next cycle.")
            told = True
        time.sleep(2)


def compare(judged: JudgedGpu, history: list[Reading]) -> CheckResult:
    """Counters only grow, so the evaluator's must lie between those of our readings just before and just after."""
    same_epoch = [reading for reading in history if reading.epoch == judged.epoch and reading.gpus]
    before = [reading for reading in same_epoch if reading.clock <= judged.clock + ROUNDING]
    after = [reading for reading in same_epoch if reading.clock >= judged.clock - ROUNDING]
    if not (before and after):
        return CheckResult(EVALUATOR, "fail", "it judged a reading that this node's agent did not give")
    low, high = before[-1].gpus[0], after[0].gpus[0]
    proven = {reading.mapping is Mapping.PROVEN for reading in (before[-1], after[0])}
    if judged.gpu != high.gpu or judged.proven not in proven:
        return CheckResult(EVALUATOR, "fail", "it and the agent differ on which GPU this job holds")
    if Signal.GPU_OBSERVED not in high.values:
        return CheckResult(EVALUATOR, "skip", "the agent has no count of this GPU to compare with")
    for signal, seconds in ((Signal.GPU_BUSY, judged.busy_seconds), (Signal.GPU_OBSERVED, judged.observed_seconds)):
        least, most = low.values.get(signal, 0.0), high.values.get(signal, 0.0)
        if seconds is None or not least - ROUNDING <= seconds <= most + ROUNDING:
            has = "no" if seconds is None else f"{seconds:.1f}"
            return CheckResult(EVALUATOR, "fail", f"it has {has} {signal} seconds where the agent has {most:.1f}")
    figures = f"busy {judged.busy_seconds:.1f} of {judged.observed_seconds:.1f} seconds"
    return CheckResult(EVALUATOR, "pass", f"its last cycle judged what the agent counted: {figures}")
