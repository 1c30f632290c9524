"""The counters and video activity in `gpu_metrics`, a binary table whose layout depends on the card and the kernel."""

import struct
from collections.abc import Mapping
from typing import Literal, NamedTuple

Field = Literal["busy", "memory_busy", "energy", "ticks", "stamp"]


class Count(NamedTuple):
    value: int
    width: int  # bytes

    def since(self, earlier: "Count") -> int:
        """Right over a wrap. After a reset it is far too large, which the caller must notice."""
        return (self.value - earlier.value) % (1 << 8 * self.width)


class Table(NamedTuple):
    """Firmware adds the two busy percentages at each tick, which is a millisecond. `stamp` is its clock."""

    counts: Mapping[Field, Count] = {}
    video: float = 0.0  # the share of the busiest video or JPEG engine, whose work no other figure shows


class _Layout(NamedTuple):
    counts: dict[Field, slice]
    engines: list[slice]  # of 16-bit percentages


def _fixed(engines: slice, offsets: dict[Field, int]) -> _Layout:
    return _Layout({field: slice(at, at + _WIDTHS[field]) for field, at in offsets.items()}, [engines])


_WIDTHS: dict[Field, int] = {"busy": 4, "memory_busy": 4, "energy": 8, "ticks": 4, "stamp": 8}
# Of format 1, by content version and size. From version 6 the engines are the first partition's: all of a whole card's.
_LAYOUTS = {
    (3, 120): _fixed(slice(20, 22), {"energy": 24, "busy": 80, "memory_busy": 84, "stamp": 96}),
    (4, 288): _fixed(slice(16, 24), {"energy": 24, "busy": 56, "memory_busy": 60}),
    (5, 360): _fixed(slice(16, 88), {"energy": 88, "busy": 120, "memory_busy": 124}),
    (6, 1664): _fixed(slice(344, 416), {"energy": 16, "ticks": 32, "busy": 68, "memory_busy": 72}),
    (7, 2208): _fixed(slice(376, 448), {"energy": 24, "ticks": 40, "busy": 76, "memory_busy": 80}),
    (8, 3872): _fixed(slice(376, 464), {"energy": 24, "ticks": 40, "busy": 76, "memory_busy": 80}),
}
_TAGGED = 9  # the version in which a tag stands before each field
_IDS: dict[int, Field] = {7: "energy", 9: "ticks", 20: "busy", 21: "memory_busy"}
_ENGINE_IDS = (41, 42)  # JPEG, video


def parse_table(content: bytes) -> Table:
    """Empty for a version or size that is not known. A field that the card does not fill is left out."""
    try:
        size, form, version = struct.unpack_from("<HBB", content)
        layout = _tagged_layout(content) if version == _TAGGED else _LAYOUTS.get((version, size))
    except struct.error:
        return Table()
    if layout is None or form != 1 or size != len(content):
        return Table()
    counts = {
        field: Count(int.from_bytes(content[at], "little"), at.stop - at.start) for field, at in layout.counts.items()
    }
    percents = (percent for at in layout.engines for (percent,) in struct.iter_unpack("<H", content[at]))
    # Not filled is all ones, or 0 on an MI250's second die.
    return Table(
        {field: count for field, count in counts.items() if 0 < count.value < (1 << 8 * count.width) - 1},
        max((percent for percent in percents if percent <= 100), default=0) / 100,
    )


def _tagged_layout(content: bytes) -> _Layout | None:
    """A tag's bits 0-9 count the values, 10-19 are the id, and 20-23 the type: u8, s8, u16..."""
    layout, at = _Layout({}, []), 8
    for _ in range(struct.unpack_from("<i", content, 4)[0]):
        (tag,) = struct.unpack_from("<Q", content, at)
        values, field_id, kind = tag & 1023, tag >> 10 & 1023, tag >> 20 & 15
        if kind > 7:
            return None
        width = 1 << kind // 2
        place = slice(at + 8, at + 8 + values * width)
        if field_id in _IDS and values == 1 and width >= 4:
            layout.counts[_IDS[field_id]] = place
        elif field_id in _ENGINE_IDS and width == 2:
            layout.engines.append(place)
        at = place.stop
    return layout if at <= len(content) else None
