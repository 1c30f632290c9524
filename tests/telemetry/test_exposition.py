import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from jobwarden.model.metrics import RECORDED
from jobwarden.telemetry.base import TelemetryError
from jobwarden.telemetry.choose import choose_readings
from jobwarden.telemetry.exposition import parse_page
from jobwarden.telemetry.series import reading_names
from jobwarden.telemetry.series_groups import group_series
from tests.telemetry.pages import job_series, page

TEXT = st.text(st.sampled_from('\\"\n\r{},= n\u2028') | st.characters(codec="utf-8"))


@given(TEXT, TEXT, st.floats(allow_nan=False))
def test_it_reads_what_the_client_library_writes(first, second, value):
    registry = CollectorRegistry()
    for name in ("wanted", "wanted_not"):
        Gauge(name, "wanted{", ["b", "a"], registry=registry).labels(first, second).set(value)
    (series,) = parse_page(generate_latest(registry), {"wanted"})
    assert series.metric == {"__name__": "wanted", "b": first, "a": second}
    assert float(series.values[0].text) == value


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 5), st.binary(max_size=5)), max_size=6))
def test_a_damaged_page_is_read_or_refused(edits):
    damaged = bytearray(page(job_series("7", 10)))
    for start, length, replacement in edits:
        damaged[start % len(damaged) : start % len(damaged) + length] = replacement
    with contextlib.suppress(TelemetryError):
        readings, _ = choose_readings(group_series(parse_page(damaged, reading_names(RECORDED)), "lab"))
        assert all(reading.clock >= 0 and reading.epoch for found in readings.values() for reading in found)


@pytest.mark.parametrize(
    "text",
    [b'm{a="1"} 12', b'm{a="1} 1\n', b'm{a="1"}\n', b"m{" + b'a="\\\\",' * 500_000 + b"\n", b""],
    ids=["cut short", "open quote", "no value", "endless labels", "empty"],
)
def test_a_broken_line_is_refused(text):
    with pytest.raises(TelemetryError):
        list(parse_page(text, {"m"}))
