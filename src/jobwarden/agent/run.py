"""One run of a job on this node: its clock, its GPUs and its counters."""

import logging

from msgspec.structs import replace

from jobwarden.agent.jobs import JobProbe
from jobwarden.agent.node_gpus import NodeGpus
from jobwarden.agent.state import HeldGpu, RunState, new_epoch
from jobwarden.model.metrics import COUNTERS, Signal
from jobwarden.model.readings import GpuReading, Mapping, Reading, Values
from jobwarden.model.text import listed
from jobwarden.probes.gpus import GpuSample, for_holder
from jobwarden.probes.threads import SUMMED
from jobwarden.schedulers.node import Grant

log = logging.getLogger(__name__)

_LONGEST_WAIT_FOR_PROOF = 30  # before the admin is told
_LONGEST_UNSEEN = 30  # as long as between two looks at a job's threads
_AN_INSTANT = 0.01  # a reading is folded only if its clock has moved
_VETO = (
    "job %s is not judged: it may open %s, but its GPU numbers stand for %s. "
    "Either the scheduler does not confine jobs to their devices, or it counts GPUs in another order"
)


class NodeRun:
    def __init__(self, jobid: str, state: RunState, probe: JobProbe | None, now: float) -> None:
        self.jobid, self.state = jobid, state
        self.probe = probe  # None for a job that only the scheduler knows of
        self.found = now
        self.next_question: float | None = None  # when to ask the scheduler about it
        self.empty_until = 0.0  # for how long the job is taken to have no process here
        self._cpu: float | None = None
        self._carried: Values | None = None
        self._complained = self._vetoed = False

    @property
    def holds_no_gpu(self) -> bool:
        return self.state.held == {}

    def accept(self, grant: Grant) -> None:
        """The latest word wins. If it contradicts the earlier one, what was counted belongs to something else."""
        old, self.state.grant = self.state.grant, grant
        if old is None:
            return
        moved = old.gpus is not None and (grant.gpus is None or set(old.gpus) != set(grant.gpus))
        if moved or (None not in (old.restarts, grant.restarts) and old.restarts != grant.restarts):
            self.state.epoch, self.state.held = new_epoch(), None

    def has_reached_more(self, gpus: NodeGpus) -> bool:
        """Whether its processes use, or could open, a GPU that the state does not have yet."""
        used, allowed = gpus.used_by.get(self.jobid, ()), gpus.open_to.get(self.jobid, ())
        return not (self.state.used.issuperset(used) and self.state.allowed.issuperset(allowed))

    def advance(self, gpus: NodeGpus, now: float, since_last_round: float) -> None:
        state = self.state
        if self.holds_no_gpu and now - state.seen > _LONGEST_UNSEEN:
            state.outside_cpu += now - state.seen  # nobody saw whether it waited for I/O or worked outside
        state.seen = now
        self._cpu = self.probe.cpu_seconds() if self.probe else None
        state.used.update(gpus.used_by.get(self.jobid, ()))
        state.allowed.update(gpus.open_to.get(self.jobid, ()))
        if state.held is None or (state.held and self._lost_a_slice(gpus)):
            self._map(gpus, now)
        if self._is_contradicted() and not self._vetoed:
            self._vetoed = True
            log.warning(_VETO, self.jobid, listed(sorted(state.allowed)), listed(sorted(state.held or ())))
        for uuid, held in (state.held or {}).items():
            held.counters.add(self._sample(uuid, gpus), min(since_last_round, now - state.born))
        if state.held:
            gpus.unowned.add_run(state)

    def reading(self, node: str, gpus: NodeGpus) -> Reading:
        values, state = self._values(), self.state
        counters = {signal: value for signal, value in values.items() if signal in COUNTERS}
        if any(value < state.published.get(signal, 0) for signal, value in counters.items()):
            state.epoch, state.published = new_epoch(), {}
        state.published.update(counters)
        return Reading(
            node=node,
            epoch=state.epoch,
            clock=state.seen - state.born,
            values=values,
            gpus=tuple(self._gpu_reading(uuid, held, gpus) for uuid, held in (state.held or {}).items()),
            mapping=self._mapping(gpus),
            restarts=state.grant.restarts if state.grant else None,
        )

    def last_reading(self, gpus: NodeGpus, now: float) -> Reading:
        """Once the run has ended. The GPUs' gauges are left out, since they may be the next job's by now."""
        before = self._cpu
        if self.probe:
            self._cpu = self.probe.cpu_seconds() or self._cpu
        # The cgroup is usually gone by now, and time in which the CPU was not read must not count as idle.
        later = min(now - self.state.seen, 1) if self._cpu != before else _AN_INSTANT
        reading = self.reading("", gpus)
        counted = (replace(gpu, values={s: v for s, v in gpu.values.items() if s in COUNTERS}) for gpu in reading.gpus)
        return replace(reading, clock=reading.clock + later, gpus=tuple(counted))

    def _lost_a_slice(self, gpus: NodeGpus) -> bool:
        """A slice may have been made anew. A card that vanishes is never looked for again: the indexes may shift."""
        held = self.state.held or {}
        return gpus.complete and any(gpu.sliced and uuid not in gpus.devices for uuid, gpu in held.items())

    def _map(self, gpus: NodeGpus, now: float) -> None:
        state = self.state
        if state.grant and (devices := gpus.identify(state.grant, state.allowed)) is not None:
            if state.held:
                state.epoch = new_epoch()
                state.used -= (gone := state.held.keys() - gpus.devices.keys())
                state.allowed -= gone
            state.held = {one.uuid: HeldGpu(number, one.model, bool(one.card)) for number, one in devices.items()}
        elif state.grant and not self._complained and now - self.found > _LONGEST_WAIT_FOR_PROOF:
            self._complained = True
            log.warning("job %s: cannot prove which GPUs it holds; `jobwarden doctor` says why", self.jobid)

    def _is_contradicted(self) -> bool:
        """A step may be allowed fewer GPUs than its job holds, but no other."""
        return bool(self.state.held and not self.state.allowed.issubset(self.state.held))

    def _sample(self, uuid: str, gpus: NodeGpus) -> GpuSample | None:
        return for_holder(gpus.samples.get(uuid), self.state.held or ())

    def _mapping(self, gpus: NodeGpus) -> Mapping:
        held = self.state.held
        if held is None or self._is_contradicted():
            return Mapping.UNPROVEN
        if not self.state.used.issubset(held):
            return Mapping.STRAY
        if not held:
            return Mapping.PROVEN
        # The job could be at work on any busy GPU whose processes cannot be told from its own.
        suspect = gpus.unchecked | gpus.unowned.suspects(self.state)
        return Mapping.PROVEN if suspect.issubset(held) else Mapping.UNPROVEN

    def _is_empty(self) -> bool:
        return self.state.seen < self.empty_until

    def _values(self) -> Values:
        values: Values = {}
        if self.probe:
            values = self._with_carried(self.probe.read())
            if self._cpu is not None:
                values[Signal.CPU] = self._cpu
        elif self._is_empty():
            values = {Signal.PROCESSES: 0, Signal.MEMORY: 0}
            if self.state.untouched:
                values[Signal.CPU] = values[Signal.BLOCKED] = 0
        if not self.holds_no_gpu:
            values.pop(Signal.BLOCKED, None)
        if self.state.grant and self.state.grant.cpus:
            values[Signal.CPUS] = self.state.grant.cpus
        return values

    def _with_carried(self, read: Values) -> Values:
        """After a restart the sums lack the threads and steps that have ended, which the state makes up for."""
        values, published = dict(read), self.state.published
        if self._carried is None:
            sums = (*SUMMED, Signal.OOM_KILLS, Signal.BLOCKED)
            self._carried = {signal: max(published.get(signal, 0) - read.get(signal, 0), 0) for signal in sums}
        for signal, carried in self._carried.items():
            if signal in values:
                values[signal] = max(values[signal] + carried, published.get(signal, 0))
        return values

    def _gpu_reading(self, uuid: str, held: HeldGpu, gpus: NodeGpus) -> GpuReading:
        shared = bool(self.state.grant and self.state.grant.shared)
        values = dict(held.counters.totals)
        if held.sliced and Signal.GPU_OBSERVED in values:
            values.setdefault(Signal.GPU_VACANT, 0.0)  # state from an earlier release has none
        if sample := self._sample(uuid, gpus):
            values |= sample.levels
            if shared:
                values.pop(Signal.GPU_MEMORY, None)
                if (self.probe or self._is_empty()) and (own := gpus.memory_of(self.jobid, sample)) is not None:
                    values[Signal.GPU_MEMORY] = own
        return GpuReading(uuid, held.number, values, held.model, shared)
