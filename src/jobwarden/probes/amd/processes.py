"""The processes that have opened the compute driver."""

import os
from collections.abc import Iterator

from msgspec import Struct

from jobwarden.probes.amd.sysfs import names_in, numbers_in, read_number


class KfdProcess(Struct, frozen=True):
    pid: int
    memory: dict[int, int | None]  # by KFD id, for exactly the GPUs that its device cgroup allows
    queued_on: set[int | None]

    def uses(self, kfd_id: int) -> bool:
        return kfd_id in self.queued_on or bool(self.memory.get(kfd_id))


def list_processes(root: str) -> list[KfdProcess] | None:
    """None unless all were read: a partial list would look complete."""
    try:
        return list(_read(f"{root}/class/kfd/kfd/proc"))
    except OSError:
        return None


def _read(directory: str) -> Iterator[KfdProcess]:
    for pid in sorted(map(int, filter(str.isdecimal, os.listdir(directory)))):
        home = f"{directory}/{pid}"
        ids = [int(name[5:]) for name in names_in(home) if name.startswith("vram_") and name[5:].isdecimal()]
        queues = {read_number(f"{home}/queues/{queue}/gpuid") for queue in numbers_in(f"{home}/queues")}
        yield KfdProcess(pid, {kfd_id: read_number(f"{home}/vram_{kfd_id}") for kfd_id in ids}, queues)
