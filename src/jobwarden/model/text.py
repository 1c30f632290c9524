"""Untrusted text: job names, comments, user names and the output of other programs."""


def printable(text: str, limit: int = 200) -> str:
    """One short line that cannot move a cursor, end a mail header or reorder its neighbours."""
    line = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text[: limit + 1])
    return line if len(line) <= limit else line[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
