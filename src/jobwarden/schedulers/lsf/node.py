"""LSF as one of its hosts sees it."""

import os
import re
from collections.abc import Iterator

from jobwarden.schedulers.node import PlainNode, subdirectories

_JOB_CGROUP = re.compile(r"job\.([0-9]+)(?:\[0\]|(\[[0-9]+\]))?\.[0-9]+\.[0-9]+")


class LsfNode(PlainNode):
    """LSF's hooks run as the job's owner, so there is no prolog to trust.

    `gpu_alloc` may count cards by minor or by index, and its notation for a MIG slice identifies none.
    """

    _cluster: str | None = None

    def cluster(self) -> str | None:
        return self._cluster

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
