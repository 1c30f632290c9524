import os
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.nvml.build import LIBRARY, library

HANG = -1  # in place of an error code: the call blocks until the fault is taken away
GPM_IDS = {"any": 1, "sm": 2, "occupancy": 3, "tensor": 5, "dram": 10, "fp64": 11, "fp32": 12, "fp16": 13}
GPM_IDS |= {"pcie_tx": 20, "pcie_rx": 21, "nvdec": 30, "nvjpg": 40, "nvlink_rx": 60, "nvlink_tx": 61, "nvenc": 166}
GPM_IDS |= {"nvofa": 50, "nvofa1": 51}
_NOT_SUPPORTED, _GPU_IS_LOST = 3, 15
_SLOTS_A_CARD = 8
_WORK_DELAY = 0.75
_PLAIN = (
    *("minor", "instance", "mig", "gpm", "memory", "memory_total", "memory_reserved", "power_limit", "temperature"),
    *("throttle", "period", "empty_buffer", "stamp_offset", "energy_since"),
    *("compute_instance", "instance_size", "compute_size"),
)


@dataclass(slots=True)
class Gpu:
    """A card or a slice. Activity is in percent, memory in bytes and power in watts."""

    uuid: str
    minor: int = 0
    model: str = "NVIDIA A100-SXM4-80GB"
    utilization: float = 0
    encoder: float = 0
    decoder: float = 0
    jpeg: float = 0
    optical_flow: float = 0
    memory_activity: float | None = None  # follows utilization unless set
    memory: int = 0
    memory_total: int = 80 << 30
    memory_reserved: int = 512 << 20
    unified_memory: bool = False
    pids: dict | list = ()  # a list, or memory by pid with None for unknown
    graphics_pids: dict | list = ()
    mps_pids: dict | list = ()
    power: float | None = None  # follows utilization unless set
    power_limit: float = 400
    energy_since: float = 0  # set it to the present to reset the counter
    temperature: int = 40
    throttle: int = 0  # NVML's bits
    gpm: bool = False
    profile: dict = field(default_factory=dict)  # by the names in GPM_IDS; None makes that metric fail
    period: float = 1 / 6
    empty_buffer: bool = False
    stamp_offset: float = 0
    lost: bool = False
    hang: bool = False
    errors: dict = field(default_factory=dict)  # NVML's code, by the start of a call's name, "buffer8" or "metric40."
    mig: bool = False
    instance: int = 0
    compute_instance: int = 0
    instance_size: int = 1
    compute_size: int = 1  # under instance_size where the GPU instance is divided
    works_until: float = 0
    history: dict = field(default_factory=dict)

    def record(self, now):
        busy = min(max(self.utilization, 0), 100)
        profile = dict.fromkeys(GPM_IDS, 0) | {"any": busy, "sm": busy * 0.8, "occupancy": busy * 0.4}
        profile |= {"tensor": busy * 0.3, "dram": busy * 0.3, "fp32": busy * 0.1, "nvdec": self.decoder}
        profile |= {"nvjpg": self.jpeg, "nvofa": self.optical_flow}
        channels = {GPM_IDS[name]: value or 0 for name, value in (profile | self.profile).items()}
        power = 60 + 3 * busy if self.power is None else self.power
        channels |= {200: self.utilization, 201: self.encoder, 202: self.decoder, 203: power}
        channels |= {204: self.jpeg, 205: self.optical_flow}
        channels[206] = busy * 0.4 if self.memory_activity is None else self.memory_activity
        for channel, value in channels.items():
            steps = self.history.setdefault(channel, [(0, value)])
            if steps[-1][1] != value:
                steps.append((now, value))

    def lines(self):
        yield f"uuid {self.uuid}\nmodel {self.model}"
        yield from (f"{name} {float(getattr(self, name))}" for name in _PLAIN)
        yield from (f"fault {call} {code}" for call, code in self._faults().items())
        for kind, pids in (("c", self.pids), ("g", self.graphics_pids), ("m", self.mps_pids)):
            by_pid = pids if isinstance(pids, dict) else {pid: self.memory // len(pids) for pid in pids}
            for pid, memory in by_pid.items():
                yield f"process {kind} {pid} {2**64 - 1 if memory is None else int(memory)}"
        for channel, steps in self.history.items():
            yield from (f"step {channel} {at} {value}" for at, value in steps)

    def _faults(self):
        if self.hang or self.lost:
            return {"nvml": HANG if self.hang else _GPU_IS_LOST}
        faults = {f"metric{GPM_IDS[name]}.": _NOT_SUPPORTED for name, value in self.profile.items() if value is None}
        if self.unified_memory:
            faults["nvmlDeviceGetMemoryInfo"] = _NOT_SUPPORTED
        return faults | self.errors


class FakeGpus:
    """A node's cards. `settings` apply to each, `missing` names functions that an old driver lacks.

    With a `clock` (a FakeClock), the cards live by its time, which moves only through `advance`.
    """

    def __init__(self, directory, count=4, *, minors=None, missing=(), clock=None, **settings):
        self.directory = Path(directory).absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.directory.chmod(0o755)
        self.library = self.directory / LIBRARY
        self.library.unlink(missing_ok=True)  # a process may have it mapped
        self.library.write_bytes(library(tuple(missing)))
        self.library.chmod(0o755)
        self.env = {"LD_LIBRARY_PATH": str(self.directory)}
        self._clock, self._lock = clock, threading.RLock()
        self._driver, self._errors, self._serial, self._written = 1, {}, 0, 0
        self._slots = {}
        for index, minor in enumerate(range(count) if minors is None else minors):
            self._add(index * _SLOTS_A_CARD, "GPU", minor=minor, **settings)
        self._write()

    @property
    def uuids(self):
        """Of the cards, in NVML's order."""
        return [gpu.uuid for slot, gpu in sorted(self._slots.items()) if slot % _SLOTS_A_CARD == 0]

    def __getitem__(self, which):
        """A card by NVML's index, or a card or slice by UUID."""
        if isinstance(which, int):
            return self._slots[which * _SLOTS_A_CARD]
        return {gpu.uuid: gpu for gpu in self._slots.values()}[which]

    def set(self, which, **settings):
        with self._lock:
            for name, value in settings.items():
                setattr(self[which], name, value)
            self[which].record(self.now())
            self._write()

    def work(self, which, seconds):
        """Queues so many seconds at full load. They begin a little later, so that no sample of them is taken early."""
        with self._lock:
            gpu = self[which]
            start = max(self.now() + _WORK_DELAY, gpu.works_until)
            gpu.works_until = start + seconds
            for percent, at in ((100, start), (0, gpu.works_until)):
                gpu.utilization = percent
                gpu.record(at)
            self._write()

    def partition(self, index, profiles):
        """Replaces the card's MIG slices with new ones and returns their UUIDs. None turns MIG off."""
        with self._lock:
            card, first = self[index], index * _SLOTS_A_CARD + 1
            for slot in range(first, first + _SLOTS_A_CARD - 1):
                self._slots.pop(slot, None)
            uuids = []
            for position, profile in enumerate(profiles or ()):
                size = int(profile.rpartition(".")[2].removesuffix("gb")) << 30
                settings = {"model": f"{card.model} MIG {profile}", "memory_total": size, "memory_reserved": 0}
                uuids.append(self._add(first + position, "MIG", instance=position + 1, **settings))
            self.set(index, mig=profiles is not None)
            return uuids

    def fail(self, code, call="nvml"):
        """The whole driver returns NVML's error `code` from every call whose name starts so. None mends it."""
        with self._lock:
            self._errors = {} if code is None else self._errors | {call: code}
            self._write()

    def hang(self, hung=True):
        self.fail(HANG if hung else None)

    def upgrade_driver(self):
        """Every process that has loaded the library gets a version mismatch from now on."""
        with self._lock:
            self._driver += 1
            self._write()

    def now(self):
        return self._clock.wall() if self._clock else time.time()

    def advance(self, seconds):
        with self._lock:
            self._clock.advance(seconds)
            self._write()

    def _add(self, slot, prefix, **settings):
        self._serial += 1
        name = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.directory}/{self._serial}")
        gpu = self._slots[slot] = Gpu(f"{prefix}-{name}", energy_since=self.now() - 3600, **settings)
        gpu.record(self.now())
        return gpu.uuid

    def _write(self):
        lines = [f"cards {len(self.uuids)}", f"driver {self._driver}", f"clock {self.now() if self._clock else 0}"]
        lines += [f"fault {call} {code}" for call, code in self._errors.items()]
        for slot, gpu in self._slots.items():
            lines += [f"slot {slot}", *gpu.lines()]
        draft = self.directory / "state.new"
        draft.write_text("\n".join(lines) + "\n")
        draft.chmod(0o644)
        # The library notices a change by this time, and the kernel's own is too coarse.
        self._written = max(self._written + 1000, time.time_ns())
        os.utime(draft, ns=(self._written, self._written))
        draft.replace(self.directory / "state")
