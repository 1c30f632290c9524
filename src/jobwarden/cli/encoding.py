"""Output in a locale that lacks some of our characters, such as Latin-1."""

import codecs
import io
import sys

_HANDLER = "jobwarden.ascii"
# One character for one, so that columns stay in line.
_ASCII = dict(zip("▁▂▃▄▅▆▇█░→…─", ".,:;+*%#->~-", strict=True))


def replace_what_cannot_be_printed() -> None:
    codecs.register_error(_HANDLER, _as_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _as_ascii(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(_ASCII.get(character, "?") for character in error.object[error.start : error.end]), error.end
