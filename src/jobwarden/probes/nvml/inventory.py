"""Which cards and MIG slices the node has."""

from functools import cache

import pynvml
from msgspec import Struct, structs

from jobwarden.probes.amd.cards import has_instinct_card
from jobwarden.probes.gpus import Device
from jobwarden.probes.nvml.calls import Handle, if_present, if_readable

_has_instinct_card = cache(has_instinct_card)  # a look reads a file of every PCI device


class Found(Struct, frozen=True):
    device: Device
    handle: Handle
    card_handle: Handle
    divided: bool = False  # a slice that may be only a part of its GPU instance

    def is_stale(self) -> bool:
        """True if a slice's handle no longer names it. NVML may reuse the handle of a destroyed slice."""
        if self.device.card is None:
            return False
        try:
            return _slice_uuid(self.device.card, self.handle) != self.device.uuid
        except pynvml.NVMLError:
            return True


def find_devices() -> tuple[list[Found], list[str]]:
    """The devices, and a problem for each card that could not be read. The other cards keep their indexes."""
    found, problems = [], []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            found += _devices_of_card(index)
        except pynvml.NVMLError as error:
            problems.append(f"GPU {index}: {error}")
    return found, problems


def _devices_of_card(index: int) -> list[Found]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    card = Device(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        index=index,
        minor=if_present(pynvml.nvmlDeviceGetMinorNumber, handle),
        model=_model(handle),
        among_others=_has_instinct_card(),
    )
    mig_modes = if_present(pynvml.nvmlDeviceGetMigMode, handle)  # current, pending
    if not mig_modes or mig_modes[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [Found(card, handle, handle)]
    slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    parts = (if_present(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots)
    return [Found(_slice(card, part), part, handle, _is_divided(part)) for part in parts if part is not None]


def _slice(card: Device, handle: Handle) -> Device:
    return structs.replace(
        card,
        uuid=_slice_uuid(card.uuid, handle),
        model=_model(handle),
        card=card.uuid,
        gpu_instance=pynvml.nvmlDeviceGetGpuInstanceId(handle),
        compute_instance=pynvml.nvmlDeviceGetComputeInstanceId(handle),
    )


def _slice_uuid(card: str, handle: Handle) -> str:
    """Always starts with "MIG-", by which the evaluator knows a slice. Otherwise the slice gets CUDA's older name."""
    uuid: str = pynvml.nvmlDeviceGetUUID(handle)
    if uuid.startswith("MIG-"):
        return uuid
    return f"MIG-{card}/{pynvml.nvmlDeviceGetGpuInstanceId(handle)}/{pynvml.nvmlDeviceGetComputeInstanceId(handle)}"


def _is_divided(handle: Handle) -> bool:
    sizes = if_readable(pynvml.nvmlDeviceGetAttributes, handle)
    return sizes is None or sizes.computeInstanceSliceCount < sizes.gpuInstanceSliceCount


def _model(handle: Handle) -> str:
    try:
        return if_readable(pynvml.nvmlDeviceGetName, handle) or ""
    except UnicodeDecodeError:  # the driver filled the buffer with something other than a name
        return ""
