"""AMD's GPUs, for a process that must not hang with their driver."""

from jobwarden.probes.guard import GuardedSource


class AmdSource(GuardedSource):
    vendor, interface = "AMD", "sysfs"
    child = ("jobwarden.probes.amd.child",)
