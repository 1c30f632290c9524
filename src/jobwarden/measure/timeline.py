"""Writes to a `PackedTimeline`, and keeps it small."""

import math
import struct

from jobwarden.model.usage import RECENT_STEP, RECENT_STEPS, Measured, PackedTimeline

_POINT = struct.Struct("<f")
_GAP = _POINT.pack(math.nan)
_SIZE = _POINT.size


def record(series: PackedTimeline, start: float, end: float, value: float, step: float) -> None:
    """Notes that the mean was `value` between two ages of the run. Steps that are skipped become gaps."""
    packed = series.packed
    held = len(packed) // _SIZE
    start = max(start, (held - 1) * step, 0.0)
    if end <= start:
        return
    first, last = int(start // step), math.ceil(end / step) - 1
    if first < held:
        seconds = min(end, held * step) - start
        (mean,) = _POINT.unpack_from(packed, -_SIZE)
        series.weight += seconds
        _POINT.pack_into(packed, -_SIZE, mean + (value - mean) * seconds / series.weight)
        first = held
    if first <= last:
        packed += _GAP * (first - held) + _POINT.pack(value) * (last - first + 1)
        series.weight = end - max(start, last * step)


def halve(series: PackedTimeline, step: float) -> None:
    """Merges each pair of steps of `step` seconds into one."""
    points = series.points()
    weights = [step] * (len(points) - 1) + [series.weight]
    series.packed = bytearray()
    for index in range(0, len(points), 2):
        pair = zip(points[index : index + 2], weights[index : index + 2], strict=True)
        known = [(point, weight) for point, weight in pair if point is not None]
        series.weight = sum(weight for _, weight in known)
        series.packed += _POINT.pack(sum(p * w for p, w in known) / series.weight) if series.weight else _GAP


def record_recent(measured: Measured, start: float, end: float, value: float) -> None:
    """As `record`, for the fine timeline, which drops its oldest steps. Call it before recording to the coarse one."""
    if measured.load.packed and not measured.recent_load.packed:  # the first release kept only the coarse one
        measured.recent_from = max(start // RECENT_STEP, 0.0) * RECENT_STEP
    if (excess := math.ceil((end - measured.recent_from) / RECENT_STEP) - RECENT_STEPS) > 0:
        del measured.recent_load.packed[: excess * _SIZE]
        measured.recent_from += excess * RECENT_STEP
    record(measured.recent_load, start - measured.recent_from, end - measured.recent_from, value, RECENT_STEP)


def resampled(series: PackedTimeline, step: float, end: float, shift: float, new_step: float) -> PackedTimeline:
    """A timeline that reaches to the age `end`, made `shift` seconds later and put on steps of `new_step`."""
    if step == new_step and shift < step / 60:  # usual, and too little to show
        return series
    result = PackedTimeline()
    for index, point in enumerate(series.points()):
        if point is not None:
            record(result, index * step + shift, min((index + 1) * step, end) + shift, point, new_step)
    return result
