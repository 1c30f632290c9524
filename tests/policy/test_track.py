import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from jobwarden.policy.extension import requested
from jobwarden.policy.track import Stamp, Track


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.booleans()), min_size=1, max_size=60),
    st.integers(1, 60),
)
def test_the_truth_lies_within_a_tracks_bounds(seconds, span):
    track, busy, observed, read_to = Track(from_origin=True), 0, 0, 0
    for clock, (load, seen, read) in enumerate(seconds, 1):
        busy, observed = busy + load * seen, observed + seen
        if read:
            track.forget(span)
            track.add_counters(Stamp("a", clock, clock), (busy, observed))
            read_to = clock
    low, high, _ = astuple(track.bounds(span))
    assert low - 1e-9 <= sum(load for load, _, _ in seconds[:read_to][-span:]) / span <= high + 1e-9


def test_a_long_window_is_thinned_and_still_convicts():
    track = Track(from_origin=True)
    for minute in range(1, 5000):
        track.forget(86400)
        track.add_counters(Stamp("a", minute * 60, minute * 60), (minute * 3, minute * 60))
    assert len(track.times) < 520
    assert 0.05 <= track.bounds(86400).high + 1e-9 < 0.052


@pytest.mark.parametrize("totals", [(-1, 60), (30, 10), (0, 600), (float("nan"), 60), (0, float("nan"))])
def test_an_impossible_difference_is_unobserved(totals):
    track = Track(from_origin=True)
    track.add_counters(Stamp("a", 60, 60), totals)
    assert astuple(track.bounds(60)) == (0, 1, None)


@given(st.lists(st.sampled_from(["jobwarden:idle-ok=", "1", "9" * 20, "h", "m", ".", " ", "-"]) | st.text(max_size=3)))
def test_any_comment_gives_only_sane_extensions(pieces):
    assert all(0 <= seconds < 1e10 for seconds in requested("".join(pieces)))


@pytest.mark.parametrize("step", [1, 7, 60])
def test_counters_that_jump_every_five_seconds_lose_one_jump_at_most(step):
    track = Track(from_origin=False)
    for clock in range(step, 600 * step, step):
        counted = clock - clock % 5
        track.add_sampled(Stamp("a", clock, clock), (0.2 * counted, counted))
    assert track.unobserved <= step + 5
    assert astuple(track.bounds(300 * step)) == pytest.approx((0.2, 0.2, 0.2), abs=0.005)


@pytest.mark.parametrize("totals", [(5, 60), (10, 40), (10, 200), (90, 120), None])
def test_sampled_counters_that_cannot_be_true_leave_the_step_unobserved(totals):
    track = Track(from_origin=False)
    track.add_sampled(Stamp("a", 60, 60), (10, 60))
    track.add_sampled(Stamp("a", 120, 120), totals)
    assert astuple(track.bounds(60)) == (0, 1, None)
