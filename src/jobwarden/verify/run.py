"""One run of `verify`, from the start of the load to the results."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from jobwarden.model.errors import UsageError
from jobwarden.model.readings import JudgedGpu, Mapping
from jobwarden.model.text import printable
from jobwarden.model.units import format_duration
from jobwarden.probes.gpu_sources import open_gpu_source
from jobwarden.probes.gpus import Device
from jobwarden.verify import checks
from jobwarden.verify.evaluator_check import check_evaluator
from jobwarden.verify.load import TorchLoad
from jobwarden.verify.own_agent import OwnAgent
from jobwarden.verify.recording import RecordingSource
from jobwarden.verify.result import DRIVER, CheckResult, Verification, verification
from jobwarden.verify.trial import CountedLoad, GpuTrial, device_of, duties_for

ONE_GPU = 'Ask for one, as with `srun --gres=gpu:1` or `bsub -gpu "num=1:j_exclusive=yes"`'


def verify(
    *,
    python: str,
    seconds: float,
    agent: OwnAgent | None,
    ask_evaluator: Callable[[], list[JudgedGpu]],
    record: Path | None,
    tell: Callable[[str], None],
) -> Verification:
    """With no agent, only the driver is checked. `tell` takes lines of progress."""
    if agent:
        _require_one_whole_gpu(agent)
    with ExitStack() as stack:
        load = stack.enter_context(closing(TorchLoad(python)))
        source = stack.enter_context(closing(open_gpu_source()))
        drain = source.drain()
        device, recorder = device_of(load.facts, drain), None
        unknown = drain.problem or "it lists none, or several and the load on none of them"
        unknown = f"the driver does not show which GPU the load runs on: {unknown}"
        if not device and (record or not agent):
            raise UsageError(unknown)
        if device and record:
            source.close()
            source = recorder = stack.enter_context(closing(RecordingSource(source, device)))
            if not (drain := source.drain()).samples:
                raise UsageError(f"--record: cannot record this driver: {drain.problem}")
        tell(printable(f"Checking {device.model if device else 'a GPU'} with PyTorch {load.facts.torch}."))
        trial, loads = GpuTrial(load, source, device, agent), []
        for duty in duties_for(agent.jobid if agent else ""):
            tell(f"A load of {duty:.0%} for {format_duration(seconds)}.")
            loads.append(trial.run(duty, seconds))
        if recorder and record:
            recorder.save(record, loads)
            tell(f"Saved the driver's replies in {record}.")
    results = [checks.check_driver(loads) if device else CheckResult(DRIVER, "skip", unknown)]
    if agent:
        results += _check_agent(loads, agent, device)
        results.append(check_evaluator(ask_evaluator, agent, loads[1].agent_clock, tell))
    else:
        results.append(CheckResult("agent", "skip", "--driver-only leaves out the agent and the evaluator"))
    idle, full = loads[0], max(loads, key=lambda load: load.duty)
    counts = (idle.by_agent, full.by_agent) if agent else (idle.by_driver, full.by_driver)
    results += [checks.check_power(idle, full, counts), checks.check_sm_activity(idle, full, counts)]
    return verification(device, results)


def _require_one_whole_gpu(agent: OwnAgent) -> None:
    reading = agent.wait_for_job()
    if not reading.gpus and reading.mapping is Mapping.PROVEN:
        raise UsageError(f"job {agent.jobid} holds no GPU on this node. {ONE_GPU}")
    if len(reading.gpus) > 1:
        raise UsageError(
            f"job {agent.jobid} holds {len(reading.gpus)} GPUs, and verify checks one at a time. {ONE_GPU}"
        )
    if any(gpu.shared for gpu in reading.gpus):
        raise UsageError(f"job {agent.jobid} may share its GPU, and verify needs one of its own. {ONE_GPU}")


def _check_agent(loads: list[CountedLoad], agent: OwnAgent, device: Device | None) -> list[CheckResult]:
    return [
        checks.check_mapping(agent.history, device),
        checks.check_coverage(loads),
        *(checks.check_load(load, load.by_agent) for load in sorted(loads, key=lambda load: load.duty)),
        checks.check_other_jobs(loads, device),
    ]
