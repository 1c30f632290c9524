"""NVIDIA's GPUs, for a process that loads no NVML itself."""

from jobwarden.probes.guard import GuardedSource


class NvmlSource(GuardedSource):
    vendor, interface, tool = "NVIDIA", "NVML", "nvidia-smi"
    child = ("jobwarden.probes.nvml.child",)
