"""Drives each load, and notes what the driver and the agent counted meanwhile.

Every load has idle time before and after it. So all of its work lies between two readings, however late they come.
"""

import time
from itertools import permutations

from msgspec import Struct

from jobwarden.measure.gpu_counters import GpuCounters
from jobwarden.model.errors import JobwardenError
from jobwarden.model.metrics import COUNTERS, Signal
from jobwarden.model.readings import Reading, Values
from jobwarden.model.units import MINUTE
from jobwarden.probes.gpus import Device, GpuDrain, GpuSource
from jobwarden.verify.load import LoadFacts, TorchLoad
from jobwarden.verify.own_agent import OwnAgent

_ORDERS = list(permutations((0.05, 0.15, 0.5, 1.0)))
_SETTLING = 3.5  # seconds for work to reach the counters: a sample period, a round of the agent, and its backlog
_LONGEST_SETTLING = 30.0


class CountedLoad(Struct, frozen=True, kw_only=True):
    """Counts are the growth of each counter during a load and the pause after it. CLOCK is the length of both."""

    duty: float  # the share of `seconds` that was asked for
    seconds: float
    busy: float  # the seconds for which the GPU worked, by its own clock
    started: float  # monotonic times, with the pause
    ended: float
    by_driver: Values  # as read by this process
    by_agent: Values = {}  # for this job
    for_others: dict[tuple[str, str], Values] = {}  # by the agent, by job and GPU
    agent_clock: float = 0.0  # this job's, at the end


def duties_for(jobid: str) -> tuple[float, ...]:
    """Jobs that verify side by side take the loads in different orders, so that one's is not taken for another's."""
    number = int("0" + "".join(filter(str.isdecimal, jobid)))
    return (0.0, *_ORDERS[number % len(_ORDERS)])


def device_of(load: LoadFacts, drain: GpuDrain) -> Device | None:
    """The GPU that the load runs on. In a container the driver's pids are not ours, and older PyTorch has no UUID."""
    by_pid = [sample for sample in drain.samples if load.pid in (sample.processes or ())]
    by_uuid = [sample for sample in drain.samples if load.uuid and sample.device.uuid.endswith(load.uuid)]
    visible = [] if drain.problem else drain.samples
    return next((found[0].device for found in (by_pid, by_uuid, visible) if len(found) == 1), None)


class GpuTrial:
    def __init__(self, load: TorchLoad, source: GpuSource, device: Device | None, agent: OwnAgent | None) -> None:
        self._load, self._source, self._device, self._agent = load, source, device, agent
        self._counters, self._drained = GpuCounters(), time.monotonic()
        self._settle()  # the load's warm-up must not be counted

    def run(self, duty: float, seconds: float) -> CountedLoad:
        started, totals, agent = self._drained, dict(self._counters.totals), self._agent
        readings = agent.newest if agent else {}
        self._load.start(duty, seconds)
        while (busy := self._load.wait(1)) is None:
            if time.monotonic() > started + seconds + MINUTE:
                raise JobwardenError("the load hangs: the GPU does not finish its work")
            self._read()
        self._settle()
        by_gpu = _growth_by_gpu(readings, agent.newest) if agent else {}
        own = [key for key in by_gpu if agent and key[0] == agent.jobid]
        return CountedLoad(
            duty=duty,
            seconds=seconds,
            busy=busy,
            started=started,
            ended=self._drained,
            by_driver=_growth(totals, self._counters.totals, self._drained - started),
            by_agent=by_gpu[own[0]] if own else {},
            for_others={key: counts for key, counts in by_gpu.items() if key not in own},
            agent_clock=agent.clock if agent else 0.0,
        )

    def _settle(self) -> None:
        """Waits by the agent's clock too, since an agent on a busy node may be late."""
        self._read()
        agent, began = self._agent, time.monotonic()
        due = agent.clock + _SETTLING if agent else 0.0
        while (waited := time.monotonic() - began) < _SETTLING or (agent and agent.clock < due):
            if waited > _LONGEST_SETTLING:
                return
            time.sleep(1)
            self._read()

    def _read(self) -> None:
        if self._device:
            samples = {sample.device.uuid: sample for sample in self._source.drain().samples}
            self._counters.add(samples.get(self._device.uuid), time.monotonic() - self._drained)
        self._drained = time.monotonic()
        if self._agent:
            self._agent.refresh()


def _growth_by_gpu(before: dict[str, Reading], after: dict[str, Reading]) -> dict[tuple[str, str], Values]:
    """A job that began or ended meanwhile, or whose counters began again, is left out."""
    growth = {}
    for jobid, new in after.items():
        if (old := before.get(jobid)) and old.epoch == new.epoch:
            earlier = {gpu.gpu: gpu.values for gpu in old.gpus}
            for gpu in new.gpus:
                growth[jobid, gpu.gpu] = _growth(earlier.get(gpu.gpu, {}), gpu.values, new.clock - old.clock)
    return growth


def _growth(before: Values, after: Values, seconds: float) -> Values:
    counted = {signal: total - before.get(signal, 0.0) for signal, total in after.items() if signal in COUNTERS}
    return counted | {Signal.CLOCK: seconds}
