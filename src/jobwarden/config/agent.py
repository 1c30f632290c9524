"""The schema of agent.yaml."""

import os
import socket
from typing import Literal

from jobwarden.config.scheduler import SchedulerConfig
from jobwarden.model.hosts import short_host
from jobwarden.model.readings import AMD_PREFIX
from jobwarden.model.settings import Address, Duration, Section

# What the scheduler's GPU number N means: what can be proven, NVML's index, /dev/nvidiaN, rocm-smi's index, or the Nth
# of these UUIDs.
GpuNumbering = Literal["auto", "nvml", "minor", "rsmi"] | tuple[str, ...]


class TlsConfig(Section, frozen=True, kw_only=True):
    cert_file: str
    key_file: str


class AgentConfig(Section, frozen=True, kw_only=True):
    listen: Address = Address(":9821")
    state_dir: str = "/var/lib/jobwarden-agent"
    scheduler: SchedulerConfig = SchedulerConfig()
    node: str | None = None  # by default, what the scheduler calls this host
    poll_interval: Duration | None = None  # between searches for jobs with no cgroup
    gpu_numbering: GpuNumbering = "auto"
    compat: tuple[Literal["jobstats"], ...] = ()
    user_labels: bool = True
    tls: TlsConfig | None = None
    token_file: str | None = None
    cgroup_root: str = "/sys/fs/cgroup"
    proc_root: str = "/proc"
    prolog_dir: str = "/run/jobwarden-prolog"

    def __post_init__(self) -> None:
        if self.poll_interval is not None and self.poll_interval < 1:
            raise ValueError("poll_interval must be at least 1s")
        if isinstance(uuids := self.gpu_numbering, tuple):
            if not uuids or not all(uuid.startswith(("GPU-", "MIG-", AMD_PREFIX)) for uuid in uuids):
                raise ValueError(
                    "gpu_numbering must be auto, nvml, minor, rsmi, or a list of UUIDs "
                    "as `nvidia-smi -L` shows, or `jobwarden doctor` for AMD GPUs"
                )
            if len(set(uuids)) < len(uuids):
                raise ValueError("gpu_numbering lists a UUID twice")
        for key in ("cgroup_root", "proc_root", "prolog_dir"):
            if not os.path.isabs(getattr(self, key)):
                raise ValueError(f"{key} must be an absolute path")

    @property
    def node_name(self) -> str:
        """The configured name or the short host name, used unless the scheduler gives its own."""
        return self.node or short_host(socket.gethostname())
