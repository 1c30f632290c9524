"""What a GPU's model name tells of it, and each vendor's words for advice."""

from collections.abc import Iterable
from typing import NamedTuple

AMD_MODEL = "AMD Instinct"  # begins the name of every AMD GPU
PARTITION = "partition"  # ends the name of a part of one


class Vendor(NamedTuple):
    visible_devices: str  # the variable that picks a program's GPUs
    build: str  # of a framework
    profiler: str
    smaller: str  # than a whole large GPU
    list_gpus: str


NVIDIA = Vendor(
    visible_devices="CUDA_VISIBLE_DEVICES",
    build="a CUDA build",
    profiler="nsys profile COMMAND",
    smaller="a MIG slice or a smaller GPU",
    list_gpus="`nvidia-smi -L` lists this machine's GPUs and slices",
)
AMD = Vendor(
    visible_devices="ROCR_VISIBLE_DEVICES",
    build='a ROCm build, in which PyTorch still calls the GPU "cuda"',
    profiler="rocprofv3 --sys-trace -- COMMAND",
    smaller="a smaller GPU",
    list_gpus="`rocm-smi --showproductname` lists this machine's GPUs",
)


def vendor_of(models: Iterable[str]) -> Vendor:
    return AMD if any(model.startswith(AMD_MODEL) for model in models) else NVIDIA


def is_slice(model: str) -> bool:
    """Whether it is only a part of a card."""
    return "MIG" in model or model.endswith(PARTITION)
