"""The node's GPUs at the last drain: which there are, and whose processes run on them."""

from collections.abc import Collection, Iterable

from jobwarden.agent.jobs import JobSource
from jobwarden.agent.state import RunState
from jobwarden.agent.unowned_work import LONGEST_EXIT, LONGEST_PAUSE, GpuUse, UnownedWork
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import NOISE, Device, GpuDrain, GpuSample, is_empty
from jobwarden.schedulers.node import Grant, NodeFacts, are_mixed

_NUMBERS_LIFETIME = 10
_LONGEST_BLINK = 3  # seconds for which a GPU may go unobserved and not be taken to be at work


class NodeGpus:
    def __init__(self, facts: NodeFacts, jobs: JobSource) -> None:
        self._facts, self._jobs = facts, jobs
        self.devices: dict[str, Device] = {}  # a device that fails stays listed
        self.samples: dict[str, GpuSample] = {}
        self.complete = False
        self.used_by: dict[str, set[str]] = {}  # UUIDs by job
        self.open_to: dict[str, set[str]] = {}  # by job, the AMD GPUs that its processes could open
        self.unchecked: set[str] = set()  # perhaps at work, for a process that cannot be named
        self.unowned = UnownedWork()
        self._owners: dict[int, str | None] = {}
        self._unseen: dict[int, float] = {}  # since when
        self._last_idle: dict[str, float] = {}
        self._last_work: dict[str, float] = {}  # also when it may have worked unobserved
        self._numbers: dict[bool, dict[str, str]] = {}
        self._numbers_expire = 0.0

    def update(self, drain: GpuDrain, now: float) -> None:
        self.samples = {sample.device.uuid: sample for sample in drain.samples}
        self.complete = drain.problem is None and not drain.denied
        devices = ({} if self.complete else self.devices) | {uuid: one.device for uuid, one in self.samples.items()}
        if devices != self.devices or now >= self._numbers_expire:
            self.devices, self._numbers, self._numbers_expire = devices, {}, now + _NUMBERS_LIFETIME
        self._note_work(now)
        self._attribute_processes(now)

    def unowned_work(self, runs: Iterable[RunState]) -> Values:
        """Empty where it is unknown."""
        suspects = {uuid for run in runs for uuid in self.unowned.suspects(run)}
        return {Signal.NODE_UNOWNED_WORK: len(suspects)} if self.complete or suspects else {}

    def identify(self, grant: Grant, allowed: Collection[str]) -> dict[str, Device] | None:
        """The devices by the scheduler's numbers. None unless every one is proven.

        A job with one GPU whose device cgroup has `allowed` just one holds that one, whatever its number means.
        That follows only if every GPU of the node is read.
        """
        if grant.gpus is None:
            return None
        found = {number: self._device(grant, number) for number in grant.gpus}
        if len(found) == len(allowed) == 1 and self.complete and not are_mixed(self.devices.values()):
            (number,), (uuid,) = found, allowed
            found[number] = found[number] or self.devices.get(uuid)
        devices = {number: device for number, device in found.items() if device}
        return devices if len(set(devices.values())) == len(found) else None

    def memory_of(self, jobid: str, sample: GpuSample) -> int | None:
        if sample.processes is None or not self._unseen.keys().isdisjoint(sample.processes):
            return None
        own = [size for pid, size in sample.processes.items() if self._owners.get(pid) == jobid]
        return None if None in own else sum(filter(None, own))

    def _device(self, grant: Grant, number: str) -> Device | None:
        if name := grant.uuids.get(number):
            if device := self.devices.get(name):
                return device
            if not name.isdecimal():
                return next((device for device in self.devices.values() if _old_slice_name(device) == name), None)
        if grant.shared not in self._numbers:
            self._numbers[grant.shared] = self._facts.gpu_numbers(list(self.devices.values()), shared=grant.shared)
        return self.devices.get(self._numbers[grant.shared].get(number, ""))

    def _note_work(self, now: float) -> None:
        self._last_idle = {
            uuid: now if _was_idle(sample) else self._last_idle.get(uuid, now) for uuid, sample in self.samples.items()
        }
        self._last_work = {uuid: when for uuid, when in self._last_work.items() if uuid in self.devices}
        for uuid, sample in self.samples.items():
            if _was_busy(sample) or now - self._last_idle[uuid] >= _LONGEST_BLINK:
                self._last_work[uuid] = now

    def _attribute_processes(self, now: float) -> None:
        unseen_before = self._unseen
        self._owners, self._unseen, uids = {}, {}, {}
        for pid in {pid for sample in self.samples.values() for pid in (*(sample.processes or ()), *sample.open_to)}:
            try:
                if (owner := self._jobs.owner(pid)) is None:
                    uids[pid] = self._jobs.uid(pid)
                self._owners[pid] = owner
            except OSError:
                self._unseen[pid] = unseen_before.get(pid, now)
        hidden = {pid for pid, since in self._unseen.items() if now - since > LONGEST_EXIT}
        self.used_by, self.open_to, self.unchecked, uses = {}, {}, set(), {}
        for uuid, sample in self.samples.items():
            processes = sample.processes or {}
            jobids = {jobid for pid in processes if (jobid := self._owners.get(pid))}
            for jobid in jobids:
                self.used_by.setdefault(jobid, set()).add(uuid)
            for jobid in filter(None, map(self._owners.get, sample.open_to)):
                self.open_to.setdefault(jobid, set()).add(uuid)
            pause = now - self._last_work.get(uuid, float("-inf"))
            if pause < LONGEST_PAUSE and (sample.processes is None or not hidden.isdisjoint(processes)):
                self.unchecked.add(uuid)
            outsiders = {pid: uids[pid] for pid in processes if pid in uids}
            empty = is_empty(sample.processes, sample.levels)
            uses[uuid] = GpuUse(_was_busy(sample), pause, empty, bool(jobids), outsiders, processes)
        self.unowned.update(uses, now)


def _was_busy(sample: GpuSample) -> bool:
    return sample.growth.get(Signal.GPU_BUSY, 0.0) >= NOISE * max(sample.growth.get(Signal.GPU_OBSERVED, 0.0), 1.0)


def _was_idle(sample: GpuSample) -> bool:
    """GPM may read 0 on a slice that works, so only a slice with no process is known to be idle."""
    growth = sample.growth
    if sample.device.card:
        return growth.get(Signal.GPU_VACANT, 0.0) > 0
    return not _was_busy(sample) and growth.get(Signal.GPU_OBSERVED, 0.0) > growth.get(Signal.GPU_BUSY, 0.0)


def _old_slice_name(device: Device) -> str:
    return f"MIG-{device.card}/{device.gpu_instance}/{device.compute_instance}"
