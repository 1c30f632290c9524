"""AMD's GPUs, for a process that must not hang with their driver."""

from jobwarden.probes.guard import GuardedSource


class AmdSource(GuardedSource):
    vendor, interface, tool = "AMD", "amdgpu", "rocm-smi"
    child = ("jobwarden.probes.amd.child",)
