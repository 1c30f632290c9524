"""Wrappers for NVML calls, which return None for a missing figure and raise for a lost device."""

from collections.abc import Callable
from typing import Any

import pynvml

Handle = Any

ABSENT = frozenset({pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_FOUND})
_GONE = frozenset(
    {
        pynvml.NVML_ERROR_UNINITIALIZED,
        pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
        pynvml.NVML_ERROR_GPU_IS_LOST,
        pynvml.NVML_ERROR_RESET_REQUIRED,
        pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
    }
)


def if_readable(call: Callable[..., Any], *arguments: object) -> Any:
    """The call's result, or None when it fails. Raises only when the device or the driver is gone."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _GONE:
            raise
        return None


def if_present(call: Callable[..., Any], *arguments: object) -> Any:
    """The call's result, or None when this device or driver has no such thing. Raises for any other failure."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in ABSENT:
            return None
        raise
