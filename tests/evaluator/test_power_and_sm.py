"""Rules on power and SM activity, against jobs that read 100% busy."""

import pytest
from msgspec.structs import replace

from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import Signal
from jobwarden.model.verdict import Obstacle, Status
from tests.support.power_and_sm import HUNG, POWER, SM, config_of, each_rule, spinning, status_notes
from tests.support.world import IDLE_RULE


@each_rule
def test_a_hung_job_is_cancelled_also_across_restarts_and_its_working_neighbour_is_not(make_world, rule):
    world = make_world(rule, IDLE_RULE)
    spinning(world, HUNG, HUNG, nodes=2)
    busy = spinning(world, HUNG, 0.9, nodes=2)
    for _ in range(4):
        world.run("40m")
        world.restart()
    assert [[jobids for _, jobids in found] for found in (world.mailed("warn"), world.cancelled)] == [[["1"]], ["1"]]
    assert 120 <= world.cancelled[0][0] <= 122
    assert (world.verdict(busy).status, status_notes(world)) == (Status.CLEAR, [])


@each_rule
def test_without_cancel_after_it_only_warns(make_world, rule):
    world = make_world(rule | {"cancel_after": None})
    spinning(world, HUNG)
    world.run("5h")
    assert (len(world.mailed("warn")), world.cancelled) == (1, [])


@each_rule
def test_any_names_the_gpu_that_waits(make_world, rule):
    world = make_world(rule | {"gpus": "any"})
    job = spinning(world, 0.9, HUNG)
    world.run("70m")
    assert world.verdict(job).accused == ("GPU-1-1",)


@each_rule
@pytest.mark.parametrize("false_zero", [False, True])
def test_work_in_the_last_minute_spares_the_job(make_world, rule, false_zero):
    world = make_world(rule)
    job = spinning(world, HUNG)
    world.run("119m")
    job.loads, job.sm_false_zero = [0.5], false_zero
    world.run("2m")
    assert world.verdict(job).obstacle is (Obstacle.UNACCOUNTED if false_zero and rule is SM else Obstacle.WOKE_UP)
    world.run("3h")
    assert world.cancelled == []


@each_rule
def test_an_extension_moves_the_deadline(make_world, rule):
    world = make_world(rule | {"max_extension": "1h"})
    job = spinning(world, HUNG)
    world.run("90m")
    job.change(comment="jobwarden:idle-ok=1h")
    world.run("3h")
    assert 180 <= world.cancelled[0][0] <= 183


def test_an_energy_counter_that_stops_after_the_warning_spares_the_job(make_world):
    world = make_world(POWER)
    job = spinning(world, HUNG)
    world.run("119m")
    job.frozen = {Signal.GPU_POWER_USED}
    world.run("3h")
    assert (world.cancelled, world.verdict(job).status, len(status_notes(world))) == ([], Status.UNKNOWN, 1)


def test_low_use_confirms_sm_activity_by_itself(make_world):
    world = make_world(SM)
    world.submit(0).lacks = {Signal.GPU_POWER_USED, Signal.GPU_MEMORY_BUSY}
    world.run("3h")
    assert len(world.cancelled) == 1


def test_a_lower_power_limit_does_not_shrink_the_watts_already_drawn(make_world):
    world = make_world(POWER)
    job = spinning(world, 0.3)
    world.run("2h")
    job.power_limit = 300
    world.run("5m")
    assert "power limit changed" in world.verdict(job).reason
    world.run("2h")
    assert (world.mails, world.verdict(job).use_text) == ([], "259 W of 300 W")


def test_watts_are_compared_on_cards_of_unequal_limits(make_world):
    world = make_world(POWER | {"gpus": "mean"})
    job = spinning(world, HUNG, 0)
    gpu = job._gpu

    def halved(index):
        found = gpu(index)
        used = found.values[Signal.GPU_POWER_USED]
        small = {Signal.GPU_POWER_USED: 2 * used, Signal.GPU_POWER_LIMIT: 350}
        return replace(found, values=found.values | small) if index else found

    job._gpu = halved
    world.run("70m")
    assert world.verdict(job).reason.startswith("GPU power was 70 W to 110 W over 1h, under 150 W")


@pytest.mark.parametrize("text", ["150W", "150 w", " 150.0 Watts"])
def test_watts_are_read_as_people_write_them(text):
    assert str(config_of(POWER | {"below": text}).rules[0].below) == "150 W"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"below": "0W"}, "above zero"),
        ({"below": "0.1kW"}, "is not a power"),
        ({"below": "150"}, "or a power, such as 100W"),
        ({"metric": "gpu_sm_activity"}, "in watts needs `metric: gpu_power`"),
        ({"only_if": "never_used"}, "needs `metric: gpu_utilization`"),
    ],
)
def test_a_bad_rule_is_refused_by_name(change, message):
    with pytest.raises(UsageError, match=message):
        config_of(POWER | change)


def test_a_change_of_unit_voids_a_warning():
    (watt,), (all_of_it,) = (config_of(POWER | {"below": below}).rules for below in ("1W", "100%"))
    assert watt.terms("enforce") != all_of_it.terms("enforce")


@pytest.mark.parametrize(
    ("rule", "work", "seconds"),
    [
        (POWER | {"below": "200W"}, {"loads": [0.45], "power_limit": 700}, 1800),
        (POWER, {"loads": [0.25], "power_limit": 700}, 2400),
        (SM | {"below": "1%"}, {"loads": [1], "sm_false_zero": True}, 45),
    ],
    ids=["over a limit that rose and fell back", "within such a limit", "under a false zero"],
)
def test_work_that_a_gap_in_the_readings_hides_spares_the_job(make_world, rule, work, seconds):
    world = make_world(rule)
    job = spinning(world, 0, facts={"power_limit": 250})
    world.run("62m")
    assert len(world.mailed("warn")) == 1
    before = {name: getattr(job, name) for name in work}
    vars(job).update(work)
    world.advance(seconds)
    vars(job).update(before)
    world.advance(2400 - seconds)
    world.run("50m")
    assert world.cancelled == []


def test_a_restart_does_not_average_away_the_work_behind_a_false_zero(make_world):
    world = make_world(SM | {"below": "1%", "over": "20h"}, interval="5m")
    job = spinning(world, 0, facts={"sm_false_zero": True})
    for _ in range(50):
        job.loads = [0.07]
        world.run("5m")
        job.loads = [0]
        world.run("20m")
    world.restart()
    world.run("5m")
    assert (world.mails, world.verdict(job).status) == ([], Status.UNKNOWN)


@pytest.mark.parametrize(
    ("rule", "longest"),
    [(SM | {"over": "12h"}, "1h"), (SM, "12h"), (POWER | {"below": "120W"}, "12h")],
    ids=["a long window", "sm beside a long window", "power beside a long window"],
)
def test_a_restart_keeps_the_warning_of_a_job_that_stays_in_breach(make_world, rule, longest):
    world = make_world(rule, IDLE_RULE | {"over": longest}, interval="2m")
    job = spinning(world, HUNG if rule["over"] == "12h" else 0.9)
    world.run("11h")
    job.loads = [HUNG]
    world.run("90m")
    world.restart()
    world.run("40m")
    assert [kind for _, kind, *_ in world.mails] == ["warn", "cancel"]


@pytest.mark.parametrize("load", [0.011, 1 / 60, 0.019])
def test_short_bursts_behind_a_false_zero_spare_the_job(make_world, load):
    world = make_world(SM | {"below": "1%"})
    job = world.submit(load)
    job.sm_false_zero = True
    world.run("3h")
    assert (world.mails, world.cancelled, world.verdict(job).status) == ([], [], Status.UNKNOWN)


def test_a_restart_keeps_a_power_warning_beside_a_longer_power_rule(make_world):
    rule = POWER | {"below": "120W", "over": "30m"}
    world = make_world(rule, rule | {"name": "long", "over": "12h", "cancel_after": None}, interval="2m")
    job = spinning(world, 0.9)
    world.run("11h")
    job.loads = [HUNG]
    world.run("50m")
    world.restart()
    world.run("50m")
    assert [kind for _, kind, *_ in world.mails] == ["warn", "cancel"]
