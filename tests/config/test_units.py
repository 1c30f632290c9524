from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.model.text import printable
from jobwarden.model.units import LONGEST_DURATION, format_duration, parse_duration, parse_percent

SPELLINGS = st.text("0123456789.,-+e %smhdinHM\N{ARABIC-INDIC DIGIT ONE}", max_size=12) | st.text()


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1H", 3600), ("1h 30m", 5400), ("1.5 days", 129600)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "60", "1:30", "-1h", "1,5h", "1e3s", "5ms", "1 month", "infs", "99999999d"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match=r"not a duration|too long"):
        parse_duration(text)


@given(st.integers(0, 10**8))
def test_a_written_duration_reads_back_and_is_never_longer(seconds):
    assert 0.95 * seconds <= parse_duration(format_duration(seconds)) <= seconds


@given(SPELLINGS)
def test_any_text_is_refused_or_in_range(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) <= LONGEST_DURATION
    with suppress(ValueError):
        assert 0 <= parse_percent(text) <= 1


@given(st.text(st.characters()))
def test_untrusted_text_becomes_one_short_printable_line(text):
    assert printable(text, 20).isprintable()
    assert len(printable(text, 20)) <= 20
