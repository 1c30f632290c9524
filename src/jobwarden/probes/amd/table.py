"""The counters in `gpu_metrics`, a binary table whose layout depends on the card and the kernel."""

import struct
from typing import Literal, NamedTuple

Field = Literal["busy", "memory_busy", "energy", "ticks", "stamp"]


class Count(NamedTuple):
    value: int
    width: int  # bytes

    def since(self, earlier: "Count") -> int:
        """Right over a wrap. After a reset it is far too large, which the caller must notice."""
        return (self.value - earlier.value) % (1 << 8 * self.width)


# Firmware adds the two busy percentages at each tick, which is a millisecond. `stamp` is its clock.
Table = dict[Field, Count]

_WIDTHS: dict[Field, int] = {"busy": 4, "memory_busy": 4, "energy": 8, "ticks": 4, "stamp": 8}
# Offsets in format 1, by content version and size.
_LAYOUTS: dict[tuple[int, int], dict[Field, int]] = {
    (3, 120): {"energy": 24, "busy": 80, "memory_busy": 84, "stamp": 96},
    (4, 288): {"energy": 24, "busy": 56, "memory_busy": 60},
    (5, 360): {"energy": 88, "busy": 120, "memory_busy": 124},
    (6, 1664): {"energy": 16, "ticks": 32, "busy": 68, "memory_busy": 72},
    (7, 2208): {"energy": 24, "ticks": 40, "busy": 76, "memory_busy": 80},
    (8, 3872): {"energy": 24, "ticks": 40, "busy": 76, "memory_busy": 80},
}
_TAGGED = 9  # the version in which a tag stands before each field
_IDS: dict[int, Field] = {7: "energy", 9: "ticks", 20: "busy", 21: "memory_busy"}


def parse_table(content: bytes) -> Table:
    """Empty for a version or size that is not known. A field that the card does not fill is left out."""
    try:
        size, form, version = struct.unpack_from("<HBB", content)
        if form != 1 or size != len(content):
            return {}
        if version == _TAGGED:
            places = _tagged_places(content)
        else:
            places = {field: (at, _WIDTHS[field]) for field, at in _LAYOUTS.get((version, size), {}).items()}
    except struct.error:
        return {}
    counts = {
        field: Count(int.from_bytes(content[at : at + width], "little"), width) for field, (at, width) in places.items()
    }
    # Not filled is all ones, or 0 on an MI250's second die.
    return {field: count for field, count in counts.items() if 0 < count.value < (1 << 8 * count.width) - 1}


def _tagged_places(content: bytes) -> dict[Field, tuple[int, int]]:
    """Offset and width. A tag's bits 0-9 count the values, 10-19 are the id, and 20-23 the type: u8, s8, u16..."""
    places, at = {}, 8
    for _ in range(struct.unpack_from("<i", content, 4)[0]):
        (tag,) = struct.unpack_from("<Q", content, at)
        values, kind, at = tag & 1023, tag >> 20 & 15, at + 8
        if kind > 7:
            return {}
        width = 1 << kind // 2
        if (field := _IDS.get(tag >> 10 & 1023)) and values == 1 and width >= 4:
            places[field] = at, width
        at += values * width
    return places if at <= len(content) else {}
