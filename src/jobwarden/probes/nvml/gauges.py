"""The figures that are read whole each time: memory, power, temperature, throttling and processes."""

import pynvml

from jobwarden.model.metrics import Signal
from jobwarden.model.readings import Values
from jobwarden.probes.nvml.calls import Handle, if_present, if_readable
from jobwarden.probes.nvml.inventory import Found

_THROTTLE_BITS = {
    Signal.GPU_POWER_CAPPED: 0x4,
    Signal.GPU_THERMAL_THROTTLED: 0x20 | 0x40,  # by software, by hardware
    Signal.GPU_HARDWARE_THROTTLED: 0x8 | 0x80,  # slowdown, power brake
}
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")


def memory(handle: Handle) -> Values:
    """Used and total memory; empty if the GPU uses the host's. NVML's v1 call counts the driver's reserve as used."""
    info = if_readable(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    if info is None:
        info = if_readable(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if info is None:
        return {}
    used, total = info.used, info.total
    return {Signal.GPU_MEMORY: used, Signal.GPU_MEMORY_TOTAL: total} if total and used <= total else {}


def power_and_heat(found: Found) -> Values:
    levels: Values = {}
    celsius = if_readable(pynvml.nvmlDeviceGetTemperature, found.card_handle, pynvml.NVML_TEMPERATURE_GPU)
    if celsius is not None:
        levels[Signal.GPU_TEMPERATURE] = celsius
    if found.device.card is None:  # the card's power is no one slice's
        for signal, call in (
            (Signal.GPU_POWER, pynvml.nvmlDeviceGetPowerUsage),
            (Signal.GPU_POWER_LIMIT, pynvml.nvmlDeviceGetEnforcedPowerLimit),
        ):
            if (milliwatts := if_readable(call, found.handle)) is not None:
                levels[signal] = milliwatts / 1000
    return levels


def throttled(card: Handle, seconds: float) -> Values:
    reasons = if_readable(pynvml.nvmlDeviceGetCurrentClocksEventReasons, card)
    if reasons is None:
        reasons = if_readable(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)  # its name in older drivers
    if reasons is None:
        return {}
    return {signal: seconds if reasons & bits else 0.0 for signal, bits in _THROTTLE_BITS.items()}


def processes(handle: Handle) -> dict[int, int | None] | None:
    """GPU memory by pid. None unless every list that the driver has was read: a partial list would look complete."""
    try:
        compute, *others = [_process_list(handle, kind) for kind in _PROCESS_LISTS]
    except pynvml.NVMLError:
        return None
    if compute is None:
        return None
    memory_by_pid: dict[int, int | None] = {}
    for listed in (compute, *others):
        for pid, used in listed or ():
            if memory_by_pid.get(pid) is None:  # each list gives all of the process's memory, so they do not add up
                memory_by_pid[pid] = used
    return memory_by_pid


def _process_list(handle: Handle, kind: str) -> list[tuple[int, int | None]] | None:
    for version in ("v3", "v2"):
        call = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}")
        if (listed := if_present(call, handle)) is not None:
            return [(process.pid, process.usedGpuMemory) for process in listed]
    return None
