"""Parses an agent's page. prometheus-client's parser would take most of a cycle on hundreds of agents."""

import re
from collections.abc import Container, Iterator

from jobwarden.model.text import printable
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.series import Sample, Series

_LABEL = re.compile(r'(\w++)="((?:[^"\\]++|\\.)*+)"')
_LINE = re.compile(r'\{((?:\w++="(?:[^"\\]++|\\.)*+",?+)*+)\} (\S++)(?: -?[0-9]++)?')
_ESCAPE = re.compile(r'\\([n"\\])')


def parse_page(page: bytes | bytearray, names: Container[str]) -> Iterator[Series]:
    """The series with these names, each with one sample at time 0."""
    if not page.endswith(b"\n"):
        raise TelemetryError("the page is cut short, or holds no metrics")
    for line in page.decode(errors="replace").split("\n"):
        name = line.partition("{")[0]
        if name not in names:
            continue
        match = _LINE.fullmatch(line, len(name))
        if not match:
            raise TelemetryError(f"not a line of metrics: {printable(line, 100)}")
        labels = dict(_LABEL.findall(match[1]))
        if "\\" in line:
            labels = {label: _ESCAPE.sub(_unescape, value) for label, value in labels.items()}
        yield Series({**dict(sorted(labels.items())), "__name__": name}, (Sample(0, match[2]),))


def _unescape(match: re.Match[str]) -> str:
    return "\n" if match[1] == "n" else match[1]
