"""Requests for time in a job's comment, as people write them."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobwarden.model.errors import JobwardenError
from jobwarden.model.units import DAY, HOUR, LONGEST_DURATION, MINUTE, parse_duration
from jobwarden.policy.extension import LONGEST_NAMED, MOST_NAMED, MOST_TOKENS, TOKEN, requested, unreadable
from jobwarden.report.extension import with_token

READ = {
    30 * MINUTE: ["30", "00:30:00", "0:30", "0-0:30", "'30'", "30, thanks", "30 please", "30 run=7", "30.", "30 min"],
    90 * MINUTE: ["1:30", "1h30", "1h 30", "1h,30m", "1h+30m", "1h:30m", "1 hour and 30 minutes", "1.5h", "1:30 hours"],
    2 * HOUR: ["2h-run7", "2h, 4 gpus", "2h.", "2:00:00 data staging", " 2H", "2h (2 nodes)"],
    36 * HOUR: ["1-12", "1-12:00", "1-12:00:00", "36:00:00", "1d12", "1d-12h", "1 day, 12:00:00"],
    8 * DAY: ["1w1d", "1 week 1 day", "1w 24h"],
    LONGEST_DURATION: ["UNLIMITED", "infinite", "9" * 400, "9" * 400 + "D", "99999999-0"],
}


@pytest.mark.parametrize(("text", "seconds"), [(text, seconds) for seconds in READ for text in READ[seconds]])
def test_what_is_read(text, seconds):
    comment = f"run 7, {TOKEN}{text}"
    assert (requested(comment), unreadable(comment)) == ([seconds], [])


@pytest.mark.parametrize(
    "token",
    [
        *(TOKEN + text for text in ("", "soon", "0", "00:00:00", "-1", "1.5", "1,5h", "1e3", "5pm", "2 months")),
        *(TOKEN + text for text in ("2 Stunden", "2-3 days", "2027-01-31", "1:00:00:00", "1 1/2 hours", "2h x3")),
        *(TOKEN + text for text in ("2h*3", "1h to 2h", "1 hour and a half", "1d 2 months", "1h30x", "1/2d")),
        *("jobwarden:idle_ok=2h", "jobwarden: idle-ok=2h", "jobwarden:idle-ok", "jobwarden:idle-ok = 2h"),
        *("jobwarden:idle-ok:2h", "jobwarden:idle-ok 2h", "idle-ok=2h", "jobwarden idle ok 2h", "jobwarden=2h"),
        *("jobwarden:idel-ok=2h", "Job-Warden:idle-ok=2h", "jobwarden extend 2h", "jobwarden:idle\N{EN DASH}ok=2h"),
    ],
)
def test_what_is_ignored_is_named_and_spoils_no_other_token(token):
    assert (requested(token), unreadable(f"run 7 {token}; thanks")) == ([], [token])
    comment = f"{TOKEN}5 {token} {TOKEN}1h"
    assert (requested(comment), unreadable(comment)) == ([5 * MINUTE, HOUR], [token])


@pytest.mark.parametrize("comment", ["", "testing jobwarden today", "jobwarden:signal=B:USR1@60", "idle okay by me"])
def test_other_text_is_no_request(comment):
    assert (requested(comment), unreadable(comment)) == ([], [])


def test_a_token_past_the_limit_is_named_and_none_is_added():
    full = f"{TOKEN}1m " * MOST_TOKENS
    assert (len(requested(f"{full}{TOKEN}2h")), unreadable(f"{full}{TOKEN}2h")) == (MOST_TOKENS, [f"{TOKEN}2h"])
    with pytest.raises(JobwardenError, match="no more are read"):
        with_token(full, HOUR)


@pytest.mark.parametrize("piece", ["1", "1h", "1:", " ", "1 ", "1.", "a", "jobwarden", TOKEN, "idle", "\x1b"])
@pytest.mark.parametrize("first", ["", "1", "1h "])
def test_a_long_comment_takes_little_time(first, piece):
    comment, began = TOKEN + first + piece * (200_000 // len(piece)), time.process_time()
    assert len(requested(comment)) + len(unreadable(comment)) in range(1, MOST_NAMED + 1)
    assert all(len(text) <= LONGEST_NAMED and text.isprintable() for text in unreadable(comment))
    assert time.process_time() - began < 1


@given(st.lists(st.sampled_from([*"10:-., hdws;'\N{LATIN SMALL LETTER LONG S}", "m\u0131n", "and "]) | st.text()))
def test_a_token_is_read_or_named(pieces):
    comment = TOKEN + "".join(pieces)
    assert requested(comment) or unreadable(comment)
    assert requested(with_token(comment, HOUR)) == [*requested(comment), HOUR]


@given(st.floats(0.001, LONGEST_DURATION))
def test_extend_writes_a_token_that_the_first_release_reads(seconds):
    (text,) = re.findall(rf"^{TOKEN}((?:[0-9.]+[dhms])+)$", with_token("", seconds))
    assert seconds <= parse_duration(text) < seconds + 1
