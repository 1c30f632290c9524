"""What a series of readings proves, and what it leaves open."""

from datetime import datetime

import pytest
from msgspec.structs import astuple, replace

from jobwarden.model.metrics import Signal
from jobwarden.model.rule import Rule
from jobwarden.model.settings import Duration, Percent
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.policy.context import CycleContext, Policy
from jobwarden.policy.evidence import Evidence, doubt_present
from jobwarden.policy.history import History, readings_of
from jobwarden.policy.parts import Part, freshness
from jobwarden.policy.state import ActiveWarning, ClusterPolicyState, RunPolicyState
from jobwarden.policy.track import Stamp, Track
from jobwarden.policy.warning import Ending, renew_proof, run_clock
from tests.support.world import fake_job


def rule_over(seconds):
    return Rule(name="idle", metric="gpu_utilization", below=Percent(0.1), over=Duration(seconds))


def context_at(now, rule, interval=60):
    policy = Policy([rule], "enforce", interval, 10, ())
    return CycleContext(policy=policy, cluster=ClusterPolicyState.new(), now=now, wall=0, local=datetime(2027, 1, 1))


def track_of(*steps, age=0):
    """Each step is its length and the seconds of it that were busy."""
    track, clock, busy = Track(from_origin=True), 0, 0
    for length, worked in steps:
        clock, busy = clock + length, busy + worked
        track.add_counters(Stamp("a", clock, clock + age, age), (busy, clock))
    return track


def obstacle_to_cancelling(track, over, interval, waited=0):
    rule, parts = rule_over(over), [Part("node1", "GPU-0", "0", track)]
    context = context_at(track.read_at + waited, rule, interval)
    doubt = doubt_present(rule, fake_job("1", 0, [0]).job, parts, ("GPU-0",), context)
    return doubt and doubt.obstacle


@pytest.mark.parametrize(("over", "interval", "oldest"), [(3600, 10, 180), (240, 10, 60), (20, 10, 30), (20, 100, 300)])
def test_a_reading_is_fresh_for_three_cycles_or_a_quarter_of_the_window_up_to_3_minutes(over, interval, oldest):
    assert freshness(rule_over(over), interval) == oldest


@pytest.mark.parametrize(("over", "interval", "oldest"), [(3600, 60, 120), (20, 10, 20), (240, 10, 60)])
def test_a_reading_cancels_only_while_fresh_and_no_older_than_the_window_or_2_minutes(over, interval, oldest):
    tracks = [track_of((over, 0), (interval, 0), age=age) for age in (oldest, oldest + 1)]
    assert [obstacle_to_cancelling(track, over, interval) for track in tracks] == [None, Obstacle.STALE]


@pytest.mark.parametrize(("over", "interval", "longest"), [(3600, 10, 54), (80, 10, 18), (80, 30, 27)])
def test_readings_that_stand_still_cancel_nothing(over, interval, longest):
    track = track_of((over, 0), (interval, 0))
    obstacles = [obstacle_to_cancelling(track, over, interval, waited) for waited in (longest - 1, longest + 1)]
    assert obstacles == [None, Obstacle.STALE]


@pytest.mark.parametrize(("minutes_ago", "obstacle"), [(13, Obstacle.WOKE_UP), (15, None)])
def test_work_anywhere_in_the_last_quarter_of_the_window_spares_the_job(minutes_ago, obstacle):
    track = track_of((3600, 0), (120, 120), *[(60, 0)] * minutes_ago)
    assert obstacle_to_cancelling(track, 3600, 60) is obstacle


@pytest.mark.parametrize(
    ("over", "interval", "step", "enough"),
    [(3600, 60, 600, 18), (3600, 10, 600, 15), (3600, 60, 60, 6), (60, 10, 100, 3)],
)
def test_a_long_last_step_does_not_water_down_work_that_may_have_just_begun(over, interval, step, enough):
    tracks = [track_of((over, 0), (step, worked)) for worked in (enough - 0.5, enough)]
    assert [obstacle_to_cancelling(track, over, interval) for track in tracks] == [None, Obstacle.WOKE_UP]


def test_a_short_quarter_is_not_stretched_over_more_readings_than_it_needs():
    assert obstacle_to_cancelling(track_of((60, 0), (5, 2), (5, 0), (5, 0)), 60, 10) is Obstacle.WOKE_UP


def test_the_peak_is_that_of_the_busiest_step_and_a_long_one_counts_as_5_minutes():
    assert [track_of((length, 30), (60, 0)).peak for length in (60, 3600)] == [0.5, 0.1]


def test_time_that_was_neither_busy_nor_idle_is_unobserved():
    track = track_of((60, 10), (60, 10))
    track.add_counters(Stamp("a", 180, 180), (20, 120))
    assert (track.age, track.unobserved, track.observing) == (180, 60, False)


def test_a_step_is_never_idle_for_longer_than_it_lasted():
    track = track_of((60, 6))
    track.add_counters(Stamp("a", 120, 120), (12, 120.005))
    assert track.bounds(180).high == pytest.approx(72 / 180)


@pytest.mark.parametrize("stamp", [Stamp("b", 180, 180), Stamp("a", 1000, 180)])
def test_counters_prove_nothing_across_a_new_epoch_or_a_jump_of_the_clock(stamp):
    track = track_of((60, 0), (60, 0))
    track.add_counters(stamp, (0, stamp.clock))
    assert track.bounds(60).high == 1


def test_a_jump_of_the_clock_is_doubted_however_long_the_evaluator_has_been_up():
    track = track_of((86400, 0))
    track.add_counters(Stamp("a", 87400, 86460, 30), (0, 87400))
    assert not track.observing


@pytest.mark.parametrize(("first_age", "second_age", "gap"), [(0, 100, 600), (100, 0, 700)])
def test_the_gap_before_a_new_epoch_is_the_longest_that_it_can_have_been(first_age, second_age, gap):
    track = track_of((3600, 0), age=first_age)
    track.add_counters(Stamp("b", 1, track.read_at + 600, second_age), (0, 1))
    assert track.unobserved == gap


def test_a_clock_that_went_far_back_ends_what_the_old_readings_prove():
    track = track_of((3600, 0))
    track.add_counters(Stamp("a", 3200, 3660, 50), (0, 3200))
    assert track.unobserved == 60


def test_a_reading_that_has_hardly_advanced_is_old_whatever_its_store_says():
    track = track_of((60, 0))
    track.add_counters(Stamp("a", 70, 300), (0, 70))
    assert track.taken_at == 70


def test_a_slice_whose_agent_does_not_say_when_it_was_vacant_has_no_idle_time():
    fake, history = fake_job("1", 0, [0]), History()
    fake.sliced = True
    fake.advance(60)
    (reading,) = fake.readings()
    reading.gpus[0].values.pop(Signal.GPU_VACANT)
    history.add([reading], {"gpu_utilization": 60}, 60)
    assert history.untrusted["MIG-1-0"].unobserved == 60


def test_a_node_that_the_job_does_not_hold_does_not_speak_for_it():
    fake = fake_job("1", 0, [0])
    (own,) = fake.readings()
    assert readings_of(fake.job, [own, replace(own, node="other")]) == [own]


def test_a_warning_that_an_earlier_release_saved_is_not_proven_by_a_cycle_without_readings():
    warning = run_clock(ActiveWarning(("GPU-0",), judged=100), None, RunPolicyState(), context_at(160, rule_over(3600)))
    assert warning.proven == 100


def test_a_cycle_without_readings_renews_no_proof():
    warning = ActiveWarning(("GPU-0",), judged=100, proven=40)
    assert run_clock(warning, None, RunPolicyState(), context_at(160, rule_over(3600))).proven == 40


@pytest.mark.parametrize(
    ("steps", "span", "bounds"),
    [
        ([(60, 6), (60, 30), (60, 0)], 100, (0.1, 0.3, 0.25)),
        ([(60, 0), (60, 30)], 40, (0.25, 0.75, 0.5)),
        ([(60, 0), (60, 60)], 60, (1, 1, 1)),
        ([(60, 30)], 40, (0.25, 0.75, 0.5)),
    ],
)
def test_work_in_a_step_that_the_window_cuts_may_lie_on_either_side(steps, span, bounds):
    assert astuple(track_of(*steps).bounds(span)) == pytest.approx(bounds)


@pytest.mark.parametrize(
    ("steps", "last"),
    [([], (0, 0, True)), ([(60, 6)], (60, 60, True)), ([(60, 6), (30, 3)], (30, 30, False))],
)
def test_the_last_step_of_a_young_track(steps, last):
    track = track_of(*steps)
    assert (track.last_step, track.last_observed, track.is_first_step, track.unobserved) == (*last, 0)


def test_a_long_step_that_is_all_that_the_window_keeps_is_not_the_first():
    track = track_of(*[(60, 0)] * 10, (7200, 0))
    track.forget(3600)
    assert (len(track.times), track.is_first_step) == (2, False)


def renewed(last_steps, *, proven_ago, warned_of=("0", "1")):
    """What becomes of a warning at 9%, judged a minute ago. Each GPU's readings end in the steps given for it."""
    rule, tracks = rule_over(3600), [track_of((7200, 0), *steps) for steps in last_steps]
    now = max(track.read_at for track in tracks)
    for track in tracks:
        track.read_at = now
    parts = [Part("node1", str(number), str(number), track) for number, track in enumerate(tracks)]
    proven = None if proven_ago is None else now - proven_ago
    warning = ActiveWarning(warned_of, judged=now - 60, proven=proven, high=0.09)
    job, window = fake_job("1", 0, [0, 0]).job, Evidence(Status.BREACH, "")
    return renew_proof(rule, job, warning, parts, window, context_at(now, rule))


@pytest.mark.parametrize(
    ("last_steps", "proven_ago"),
    [
        pytest.param([[(300, 60)], [(60, 0)]], 60, id="only one agent's clock shows the gap"),
        pytest.param([[(300, 60)], [(60, 0)]], None, id="an earlier release saved the warning"),
        pytest.param([[(60, 60), (60, 0)], [(60, 0)]], 600, id="the readings came without a gap, but were stale"),
    ],
)
def test_a_minute_of_work_in_a_gap_ends_a_warning_that_was_close_to_the_threshold(last_steps, proven_ago):
    assert renewed(last_steps, proven_ago=proven_ago) is Ending.LAPSED


def test_work_in_a_gap_on_a_gpu_that_the_warning_did_not_name_leaves_it_standing():
    assert isinstance(renewed([[(300, 0)], [(300, 300)]], proven_ago=300, warned_of=("0",)), ActiveWarning)


def test_where_none_of_the_warned_gpus_is_left_a_gap_is_judged_by_the_others():
    assert renewed([[(600, 600)]], proven_ago=600, warned_of=("9",)) is Ending.WORKED
