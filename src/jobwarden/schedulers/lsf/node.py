"""LSF as one of its hosts sees it."""

import os
import re
from collections.abc import Iterator, Sequence

from jobwarden.model.check import Check
from jobwarden.schedulers.node import (
    LIST_UUIDS,
    MIXED,
    SET_AMD_NUMBERING,
    SET_NUMBERING,
    Gpu,
    Numbering,
    PlainNode,
    are_amd,
    are_mixed,
    subdirectories,
)

_JOB_CGROUP = re.compile(r"job\.([0-9]+)(?:\[0\]|(\[[0-9]+\]))?\.[0-9]+\.[0-9]+")


class LsfNode(PlainNode):
    """LSF's hooks run as the job's owner, so there is no prolog to trust.

    `gpu_alloc` may count cards by minor or by index, and its notation for a MIG slice identifies none.
    """

    _cluster: str | None = None

    def cluster(self) -> str | None:
        return self._cluster

    def gpu_nodes(self) -> int | None:
        return None

    def numbering(self, gpus: Sequence[Gpu], *, shared: bool) -> Numbering:
        numbers = self.gpu_numbers(gpus, shared=shared)
        if are_mixed(gpus):
            return Numbering(numbers, MIXED, LIST_UUIDS)
        if are_amd(gpus):
            cause = "LSF may count AMD GPUs by PCI address, by device file or as ROCm does, and these orders differ"
            return Numbering(numbers, cause, SET_AMD_NUMBERING)
        cause = "LSF may count cards by NVML's index or by device file, and its numbers identify no MIG slice"
        return Numbering(numbers, cause, SET_NUMBERING)

    def name_check(self) -> Check:
        return Check("node name", "ok", self.name())

    def load_check(self, search_interval: float) -> Check:
        detail = (
            f"bjobs is asked for this host's jobs when one starts, and every {search_interval:g}s while a GPU is free; "
            "a longer `poll_interval` asks less often"
        )
        return Check("load on the scheduler", "ok", detail)

    def cgroup_roots(self, tree: str) -> list[str]:
        clusters = subdirectories(f"{tree}/lsf")
        if len(clusters) == 1:
            self._cluster = clusters[0].name
        return [cluster.path for cluster in clusters]

    def job_cgroups(self, root: str) -> Iterator[os.DirEntry[str]]:
        return (entry for entry in subdirectories(root) if entry.name.startswith("job."))

    def job_id(self, directory: str) -> str | None:
        match = _JOB_CGROUP.fullmatch(os.path.basename(directory))
        return match[1] + (match[2] or "") if match else None

    def is_helper(self, pid: int) -> bool:
        """LSF's `res` runs only where the job has started something."""
        return False
