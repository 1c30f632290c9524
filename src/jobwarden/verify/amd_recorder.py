"""The process that reads AMD's driver for `--record`. Its arguments: a file, the time of the start, and a GPU's id."""

import re
import sys
import time
from pathlib import Path

from jobwarden.probes.amd.inventory import find_devices
from jobwarden.probes.amd.sampler import AmdSampler
from jobwarden.probes.amd.sysfs import read, read_number, sysfs_root
from jobwarden.probes.guard_child import serve
from jobwarden.verify.recorder import RecordingSampler

TABLE = "gpu_metrics"  # binary, and kept in hex
# Only files and properties that are known to hold no serial number.
_CARD_FILES = (
    *("vendor", "device", "class", "current_compute_partition", "power/runtime_status", TABLE),
    *("*_busy_percent", "mem_info_vram_used", "mem_info_vram_total"),
    *(f"hwmon/*/{name}" for name in ("power1_average", "power1_input", "power1_cap", "temp2_input")),
)
_PROPERTIES = re.compile(r"^(?:device_id|domain|drm_render_minor|location_id|num_xcc|simd_count) [0-9]+$", re.MULTILINE)
_KFD = "class/kfd/kfd"


class AmdFiles:
    """The files of one GPU, by their paths below /sys. A failure is kept as `{"error": ERRNO}`."""

    def __init__(self, root: str, uuid: str) -> None:
        self._root, self._pids = Path(root), dict[str, int]()
        self._found = next(found for found in find_devices(root)[0] if found.device.uuid == uuid)

    def replies(self) -> dict[str, object]:
        card = Path(self._found.card.directory)
        paths = [path for pattern in _CARD_FILES for path in card.glob(pattern)]
        return {str(path.relative_to(self._root)): _content(path) for path in paths} | self._node() | self._processes()

    def _node(self) -> dict[str, object]:
        for node in (self._root / _KFD / "topology/nodes").iterdir():
            if str(kfd_id := _content(node / "gpu_id")).strip() == str(self._found.kfd_id):
                properties = "\n".join(_PROPERTIES.findall(str(_content(node / "properties"))))
                name = node.relative_to(self._root)
                return {f"{name}/gpu_id": kfd_id, f"{name}/properties": properties}
        return {}

    def _processes(self) -> dict[str, object]:
        files: dict[str, object] = {}
        kfd_id = self._found.kfd_id
        for memory in (self._root / _KFD / "proc").glob(f"*/vram_{kfd_id}"):
            home = memory.parent
            queues = [queue for queue in home.glob("queues/*/gpuid") if read_number(str(queue)) == kfd_id]
            number = self._pids.setdefault(home.name, len(self._pids) + 1)
            files |= {f"{_KFD}/proc/{number}/{path.relative_to(home)}": _content(path) for path in (memory, *queues)}
        return files


def _content(path: Path) -> object:
    try:
        content = read(str(path))
    except OSError as error:
        return {"error": error.errno}
    return content.hex() if path.name == TABLE else content.decode(errors="replace")


if __name__ == "__main__":
    file, began, tested = sys.argv[1:]
    sampler = AmdSampler(sysfs_root(), time.monotonic)
    serve(RecordingSampler(sampler, AmdFiles(sysfs_root(), tested).replies, file, float(began)))
