"""Bars, sparklines and wrapped prose for an 80-column terminal. Each reads the same without colour."""

import re
import textwrap
from statistics import fmean

from rich.text import Text

from jobwarden.model.report import Timeline
from jobwarden.model.text import printable

WIDTH = 80
GAP = "·"
_LEVELS = "▁▂▃▄▅▆▇█"
_GLUE = "\N{NO-BREAK SPACE}"


def colour(share: float | None) -> str:
    return "dim" if share is None else "red" if share < 0.15 else "yellow" if share < 0.5 or share > 1.25 else "green"


def bar(share: float, width: int) -> Text:
    filled = round(min(share, 1.0) * width)
    return Text.assemble(("█" * filled, colour(share)), ("░" * (width - filled), "dim"))


def sparkline(timeline: Timeline, top: float, width: int) -> str:
    """Stretched or squeezed to the width. Idle is `_`, which looks like neither a little work nor a gap."""
    if not timeline:
        return GAP * width
    marks = []
    for column in range(width):
        first = column * len(timeline) // width
        last = max((column + 1) * len(timeline) // width, first + 1)
        known = [point / top for point in timeline[first:last] if point is not None]
        marks.append(_mark(fmean(known)) if known else GAP)
    return "".join(marks)


def _mark(share: float) -> str:
    return "_" if share < 0.005 else _LEVELS[min(int(share * len(_LEVELS)), len(_LEVELS) - 1)]


def cell(text: str, width: int, style: str = "") -> Text:
    """Untrusted text, cut or padded to a width on the screen."""
    fitted = Text(printable(text), style)
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def prose(text: str, first: str = "", rest: str = "", style: str = "") -> list[Text]:
    """Wrapped lines. What stands in backticks stays on one line if it can, so that it can be copied."""

    def glued(code: re.Match[str]) -> str:
        return code[0].replace(" ", _GLUE) if len(code[0]) < WIDTH - len(rest) else code[0]

    words = re.sub(r"`[^`]*`", glued, printable(text, 2000))
    wrapped = textwrap.wrap(words, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
    lines = [Text(line.replace(_GLUE, " "), style) for line in wrapped]
    for line in lines:
        line.highlight_regex(r"`[^`]*`", "cyan")
    return lines


def page(*sections: list[Text]) -> Text:
    """Sections with a blank line between them, and no line wider than the screen."""
    for section in sections:
        for line in section:
            line.rstrip()
            line.truncate(WIDTH, overflow="ellipsis")
    return Text("\n\n").join(Text("\n").join(section) for section in sections if section)
