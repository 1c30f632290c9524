"""AMD GPUs for tests: a tree of plain files, laid out as the amdgpu driver lays out sysfs.

    with FakeAmdGpus(directory, count=4) as gpus:   # a thread keeps the firmware's counters running
        subprocess.Popen(argv, env=os.environ | gpus.env)
        gpus.set(0, utilization=95, memory=8 << 30, pids={1234: 8 << 30})

A GPU is given by its place in KFD's order, or by its UUID. `AmdGpu` lists the settings.
"""

import os
import shutil
import struct
import threading
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

# PCI device id, table version, and watts at rest and at most.
MODELS = {
    "MI100": (0x738C, 3, 35, 290),
    "MI210": (0x740F, 3, 40, 300),
    "MI250X": (0x7408, 3, 90, 560),
    "MI300A": (0x74A0, 6, 120, 550),
    "MI300X": (0x74A1, 7, 130, 750),
    "Radeon": (0x744C, 3, 10, 300),
}
# Size, and the offsets of energy, the two accumulators and ticks.
_LAYOUTS = {
    3: (120, 24, 80, None),
    4: (288, 24, 56, None),
    5: (360, 88, 120, None),
    6: (1664, 16, 68, 32),
    7: (2208, 24, 76, 40),
    8: (3872, 24, 76, 40),
}
# The offset of the last video engine's percentage, and of the last JPEG ring's.
_ENGINES = {3: (20, None), 4: (22, None), 5: (22, 86), 6: (414, 406), 7: (446, 438), 8: (462, 454)}
_PARTITIONS = {"SPX": 1, "DPX": 2, "QPX": 4, "CPX": 8}
_U16, _U32, _U64 = 2, 4, 6  # types in a tag


@dataclass(slots=True)
class AmdGpu:
    """Activity is in percent, memory in bytes and power in watts."""

    bus: int
    minor: int  # of its render node
    card: int  # N of /dev/dri/cardN
    serial: int
    kfd_id: int
    model: str = "MI300X"
    version: int | None = None  # of gpu_metrics; by default the model's
    mode: str = "SPX"
    second_die: bool = False
    utilization: float = 0
    snapshot: float | None = None  # gpu_busy_percent; follows utilization unless set
    memory_activity: float | None = None  # likewise
    power: float | None = None  # likewise
    video: int = 0  # neither shows in utilization
    jpeg: int = 0
    memory: int = 0
    memory_total: int = 192 << 30
    pids: dict = field(default_factory=dict)  # memory by pid; each has a queue here
    open_to: tuple = ()  # more pids whose device cgroup allows it
    frozen: bool = False  # the firmware has stopped, so the table and the percentages stand still
    suspended: bool = False
    resetting: bool = False  # reads fail
    queued: float = 0  # seconds of work at full load that are still to do; only the counters show it
    ticks: float = 3_600_000  # the firmware's counters
    busy: float = 1000
    memory_busy: float = 1000
    joules: float = 100_000

    @property
    def address(self):
        return f"0000:{self.bus:02x}:00.0"

    @property
    def uuid(self):
        return f"AMD-{self.serial:016x}-{self.address}"

    @property
    def watts(self):
        *_, rest, most = MODELS[self.model]
        return rest + (most - rest) * 0.8 * self.utilization / 100 if self.power is None else self.power

    @property
    def memory_percent(self):
        return self.utilization * 0.3 if self.memory_activity is None else self.memory_activity

    def run(self, seconds):
        if not self.frozen:
            self.ticks += seconds * 1000
            self.busy += seconds * 1000 * self.utilization
            self.memory_busy += seconds * 1000 * self.memory_percent
            self.joules += seconds * self.watts
            worked = min(self.queued, seconds)
            self.queued -= worked
            self.busy += worked * 1000 * 100
            self.joules += worked * MODELS[self.model][3] / 2

    def table(self):
        version = self.version or MODELS[self.model][1]
        energy = 0 if self.second_die else round(self.joules * 2**16) % 2 ** (32 if self.model == "MI100" else 64)
        activity = struct.pack("<II", round(self.busy) % 2**32, round(self.memory_busy) % 2**32)
        if version == 9:
            fields = [(3, _U16, struct.pack("<H", round(self.watts))), (7, _U64, struct.pack("<Q", energy))]
            fields += [(9, _U64, struct.pack("<Q", round(self.ticks))), (29, _U64, b"\xff" * 64)]
            fields += [(20, _U32, activity[:4]), (21, _U32, activity[4:])]
            fields += [(41, _U16, struct.pack("<3H", 0, self.jpeg, 65535)), (42, _U16, struct.pack("<H", self.video))]
            body = b"".join(struct.pack("<Q", k << 20 | i << 10 | len(v) >> k // 2) + v for i, k, v in fields)
            return struct.pack("<HBBi", 8 + len(body), 1, 9, len(fields)) + body
        size, energy_at, activity_at, ticks_at = _LAYOUTS.get(version, _LAYOUTS[8])
        table = bytearray(struct.pack("<HBB", size, 1, version).ljust(size, b"\xff"))
        struct.pack_into("<Q", table, energy_at, energy)
        if self.model != "MI100":
            table[activity_at : activity_at + 8] = activity
        if ticks_at:
            struct.pack_into("<I", table, ticks_at, round(self.ticks) % 2**32)
        if version == 3:
            struct.pack_into("<Q", table, 96, round(self.ticks * 100_000))  # the firmware's clock
        for at, percent in zip(_ENGINES.get(version, ()), (self.video, self.jpeg), strict=False):
            if at:
                struct.pack_into("<H", table, at, percent)
        return bytes(table)

    def files(self):
        """What the card's directory holds."""
        files = {"vendor": "0x1002", "device": f"{MODELS[self.model][0]:#06x}"}
        files["class"] = {"MI3": "0x120000", "Rad": "0x030000"}.get(self.model[:3], "0x038000")
        files["power/runtime_status"] = "suspended" if self.suspended else "active"
        files |= {"mem_info_vram_used": self.memory, "mem_info_vram_total": self.memory_total}
        files["hwmon/hwmon3/temp2_input"] = 45000
        if not self.frozen:
            files["gpu_busy_percent"] = round(self.utilization if self.snapshot is None else self.snapshot)
            files["mem_busy_percent"] = round(self.memory_percent)
        if self.model.startswith("MI3"):
            files["current_compute_partition"] = self.mode
        if not self.second_die:
            sensor = "power1_input" if self.model.startswith("MI3") else "power1_average"
            files[f"hwmon/hwmon3/{sensor}"] = round(self.watts * 1e6)
            files["hwmon/hwmon3/power1_cap"] = MODELS[self.model][3] * 10**6
        return files


class FakeAmdGpus:
    """A node's GPUs in KFD's order, on these `buses` and with these render `minors` and `cards`.

    `settings` apply to each. With a `clock` (a FakeClock), they live by its time, which moves only through `advance`.
    """

    def __init__(self, directory, count=4, *, buses=None, minors=None, cards=None, clock=None, **settings):
        self.directory = Path(directory).absolute()
        self.env = {"JOBWARDEN_SYSFS": str(self.directory)}
        self._clock, self._lock, self._stop = clock, threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._ran_until, self._written, self._gpus = self.now(), {}, []
        for n in range(count):
            bus, minor = buses[n] if buses else 0x10 * (n + 1), minors[n] if minors else 128 + 8 * n
            serial = zlib.crc32(f"{self.directory}/{n}".encode()) << 16
            usual = {"serial": serial, "second_die": settings.get("model") == "MI250X" and n % 2 == 1}
            gpu = AmdGpu(bus, minor, cards[n] if cards else n + 1, kfd_id=51000 - 100 * n, **usual | settings)
            self._gpus.append(gpu)
        self._write_topology()
        for n in range(count):
            self.set(n)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    @property
    def uuids(self):
        return [gpu.uuid for gpu in self._gpus]

    def __getitem__(self, which):
        return self._gpus[which if isinstance(which, int) else self.uuids.index(which)]

    def set(self, which, **settings):
        with self._lock:
            self._run()
            gpu = self[which]
            for name, value in settings.items():
                setattr(gpu, name, value)
            for name, value in gpu.files().items():
                self._write(self.path(which, name), f"{value}\n")
            self._write_table(gpu)
            if settings.keys() & {"mode", "serial", "model"}:
                self._write_topology()
            self._write_processes()

    def add_nvidia_card(self, kind="0x030200"):
        for name, value in {"vendor": "0x10de", "device": "0x2330", "class": kind}.items():
            self._write(self.directory / "bus/pci/devices/0000:f0:00.0" / name, f"{value}\n")

    def work(self, which, seconds):
        with self._lock:
            self._run()
            self[which].queued += seconds

    def path(self, which, name):
        return self.directory / "bus/pci/devices" / self[which].address / name

    def now(self):
        return self._clock.monotonic() if self._clock else time.monotonic()

    def advance(self, seconds):
        self._clock.advance(seconds)
        self._run()

    def _keep_running(self):
        while not self._stop.wait(0.05):
            self._run()

    def _run(self):
        with self._lock:
            since, self._ran_until = self._ran_until, self.now()
            for gpu in self._gpus:
                gpu.run(self._ran_until - since)
                self._write_table(gpu)

    def _write_table(self, gpu):
        """In a reset the table is a directory, which not even root can read."""
        path = self.path(gpu.uuid, "gpu_metrics")
        if gpu.resetting and not path.is_dir():
            path.unlink(missing_ok=True)
            path.mkdir(parents=True)
            self._written.pop(path, None)
        elif not gpu.resetting:
            if path.is_dir():
                path.rmdir()
            self._write(path, gpu.table())

    def _write_topology(self):
        nodes = [(0, "simd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0\n")] * 3  # CPUs
        for gpu in self._gpus:
            for part in range(_PARTITIONS[gpu.mode]):
                facts = {"simd_count": 1216, "device_id": MODELS[gpu.model][0], "location_id": gpu.bus << 8 | part}
                facts |= {"domain": 0, "drm_render_minor": gpu.minor + part, "unique_id": gpu.serial}
                nodes.append((gpu.kfd_id + part, "".join(f"{key} {value}\n" for key, value in facts.items())))
            for name in (f"card{gpu.card}", f"renderD{gpu.minor}"):
                if not (link := self.directory / "class/drm" / name / "device").is_symlink():
                    link.parent.mkdir(parents=True)
                    link.symlink_to(f"../../../bus/pci/devices/{gpu.address}")
        files = {f"{n}/gpu_id": f"{kfd_id}\n" for n, (kfd_id, _) in enumerate(nodes)}
        self._replace("topology/nodes", files | {f"{n}/properties": text for n, (_, text) in enumerate(nodes)})

    def _write_processes(self):
        files = {}
        for queue, gpu in enumerate(self._gpus):
            for pid, memory in (dict.fromkeys(gpu.open_to, 0) | gpu.pids).items():
                files[f"{pid}/vram_{gpu.kfd_id}"] = f"{memory}\n"
            files |= {f"{pid}/queues/{queue}/gpuid": str(gpu.kfd_id) for pid in gpu.pids}
        self._replace("proc", files)

    def _replace(self, name, files):
        """Makes this directory of KFD's hold these files and no others."""
        home = self.directory / "class/kfd/kfd" / name
        home.mkdir(parents=True, exist_ok=True)
        for path in [path for path in self._written if path.is_relative_to(home)]:
            if str(path.relative_to(home)) not in files:
                path.unlink()
                del self._written[path]
        for file, text in files.items():
            self._write(home / file, text)
        for gone in set(os.listdir(home)) - {file.partition("/")[0] for file in files}:
            shutil.rmtree(home / gone)

    def _write(self, path, content):
        if self._written.get(path) != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := self.directory / "draft").write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(path)
            self._written[path] = content
