"""A mail's HTML part, laid out from its text part, so that the two always say the same."""

import re
from collections.abc import Collection
from html import escape
from itertools import groupby

_FIELD = re.compile(r"([A-Z][A-Za-z ]{0,15}:|) {2,}(\S.*)")
_PAGE = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta name="color-scheme" content="light dark"><title>{}</title></head>\n'
    '<body style="font:16px/1.45 system-ui,sans-serif;max-width:46em;margin:0;padding:4px 14px;'
    'overflow-wrap:anywhere;word-break:break-word">\n{}\n</body></html>\n'
)
_BOX = "font:13px/1.4 ui-monospace,monospace;background:rgba(128,128,128,.15);padding:10px;overflow-x:auto"
_LABEL = "padding:1px 12px 1px 0;vertical-align:top;white-space:nowrap;opacity:.7"


def as_html(subject: str, text: str, links: Collection[str]) -> str:
    """Only `links` become links, so a job's name cannot add one."""
    blocks = [block.split("\n") for block in re.split(r"\n{2,}", text.strip("\n"))]
    parts = []
    for indented, run in groupby(blocks, key=lambda lines: all(line.startswith("    ") for line in lines)):
        if indented:
            inner = "\n\n".join("\n".join(line[4:] for line in lines) for lines in run)
            wrap = "pre" if "\n" in inner else "pre-wrap"  # a table scrolls, and a command wraps
            parts.append(f'<pre style="{_BOX};white-space:{wrap}">{escape(inner)}</pre>')
        else:
            parts += (_block(lines, links) for lines in run)
    return _PAGE.format(escape(subject), "\n".join(parts))


def _block(lines: list[str], links: Collection[str]) -> str:
    if len(lines) == 1 and lines[0].startswith("# "):
        return f'<h2 style="font-size:18px;margin:22px 0 8px">{escape(lines[0][2:])}</h2>'
    if all(line.startswith("- ") for line in lines):
        items = "".join(f"<li>{_inline(line[2:], links)}</li>" for line in lines)
        return f'<ul style="padding-left:20px">{items}</ul>'
    fields = [field for line in lines if (field := _FIELD.fullmatch(line))]
    if len(fields) == len(lines):
        rows = (f'<tr><td style="{_LABEL}">{field[1]}</td><td>{_inline(field[2], links)}</td></tr>' for field in fields)
        return f'<table style="border-collapse:collapse;font:inherit;margin:12px 0">{"".join(rows)}</table>'
    return f"<p>{'<br>'.join(_inline(line, links) for line in lines)}</p>"


def _inline(line: str, links: Collection[str]) -> str:
    words = ((escape(word), word and word in links) for word in line.split(" "))
    html = " ".join(f'<a href="{word}">job page</a>' if linked else word for word, linked in words)
    return html if "<a " in html else re.sub("`([^`]+)`", r"<code>\1</code>", html)
