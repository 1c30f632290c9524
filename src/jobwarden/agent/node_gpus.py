"""The node's GPUs at the last drain: which there are, and whose processes run on them."""

from collections.abc import Iterable

from jobwarden.agent.jobs import JobSource
from jobwarden.agent.state import RunState
from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.gpus import Device, GpuDrain, GpuSample
from jobwarden.schedulers.node import Grant, NodeFacts

_NUMBERS_LIFETIME = 10
_LONGEST_EXIT = 10  # for which a process that has ended may stay on a GPU's list
_LONGEST_PAUSE = 600  # between the bursts of a GPU that still counts as at work


class NodeGpus:
    def __init__(self, facts: NodeFacts, jobs: JobSource) -> None:
        self._facts, self._jobs = facts, jobs
        self.devices: dict[str, Device] = {}  # a device that fails stays listed
        self.samples: dict[str, GpuSample] = {}
        self.complete = False
        self.used_by: dict[str, set[str]] = {}  # UUIDs by job
        self.unchecked: set[str] = set()  # perhaps at work, for a process that cannot be named
        self.outsiders: dict[str, set[int]] = {}  # on a GPU that may be at work, the uids of processes in no job
        self._owners: dict[int, str | None] = {}
        self._unseen: dict[int, float] = {}  # since when
        self._last_work: dict[str, float] = {}
        self._numbers: dict[bool, dict[str, str]] = {}
        self._numbers_expire = 0.0

    def update(self, drain: GpuDrain, now: float) -> None:
        self.samples = {sample.device.uuid: sample for sample in drain.samples}
        self.complete = drain.problem is None
        devices = ({} if self.complete else self.devices) | {uuid: one.device for uuid, one in self.samples.items()}
        if devices != self.devices or now >= self._numbers_expire:
            self.devices, self._numbers, self._numbers_expire = devices, {}, now + _NUMBERS_LIFETIME
        self._last_work = {uuid: when for uuid, when in self._last_work.items() if uuid in devices}
        self._last_work |= {uuid: now for uuid, sample in self.samples.items() if _may_be_at_work(sample)}
        self._attribute_processes(now)

    def values(self, runs: Iterable[RunState]) -> Values:
        """The node's own signals."""
        return {Signal.NODE_GPUS: len(self.devices)} if self.complete else {}

    def identify(self, grant: Grant) -> dict[str, Device] | None:
        """The devices by the scheduler's numbers. None unless every one is proven."""
        if grant.gpus is None:
            return None
        found = {number: self._device(grant, number) for number in grant.gpus}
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

    def _attribute_processes(self, now: float) -> None:
        unseen_before = self._unseen
        self._owners, self._unseen, uids = {}, {}, {}
        for pid in {pid for sample in self.samples.values() for pid in sample.processes or ()}:
            try:
                if (owner := self._jobs.owner(pid)) is None:
                    uids[pid] = self._jobs.uid(pid)
                self._owners[pid] = owner
            except OSError:
                self._unseen[pid] = unseen_before.get(pid, now)
        hidden = {pid for pid, since in self._unseen.items() if now - since > _LONGEST_EXIT}
        self.used_by, self.unchecked, self.outsiders = {}, set(), {}
        for uuid, sample in self.samples.items():
            owners = {self._owners[pid] for pid in sample.processes or () if pid in self._owners}
            for jobid in filter(None, owners):
                self.used_by.setdefault(jobid, set()).add(uuid)
            if now - self._last_work.get(uuid, -_LONGEST_PAUSE) >= _LONGEST_PAUSE:
                continue  # whoever is on an idle GPU loses no work there
            if sample.processes is None or not hidden.isdisjoint(sample.processes):
                self.unchecked.add(uuid)
            if None in owners:
                self.outsiders[uuid] = {uids[pid] for pid in sample.processes or () if pid in uids}


def _may_be_at_work(sample: GpuSample) -> bool:
    return sample.growth.get(Signal.GPU_BUSY) != 0


def _old_slice_name(device: Device) -> str:
    return f"MIG-{device.card}/{device.gpu_instance}/{device.compute_instance}"
