"""Untrusted text: job names, comments, user names and the output of other programs."""

from collections.abc import Sequence


def printable(text: str, limit: int = 200) -> str:
    """One short line that cannot move a cursor, end a mail header or reorder its neighbours."""
    line = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listed(names: Sequence[str], most: int = 40) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
