"""What the child says: one line of JSON for each byte that it is sent."""

from msgspec import Struct

from jobwarden.probes.gpus import GpuDrain


class NvmlReply(Struct, frozen=True):
    drain: GpuDrain
    library_found: bool = True
