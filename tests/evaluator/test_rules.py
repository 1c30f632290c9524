"""Each key of a rule, played on a fake clock."""

from datetime import datetime, timedelta
from pathlib import Path

import pytest

from jobwarden.config.loader import read_mapping
from jobwarden.model.units import GIB
from jobwarden.model.verdict import Obstacle, Status
from tests.support.world import IDLE_RULE

YALE = read_mapping(Path(__file__).parents[2] / "configs/yale.yaml")


def test_yales_policy(make_world):
    world = make_world(**YALE)
    world.submit(0, user="never")
    world.submit(0.05, user="hardly")
    later, late_starter = world.submit(0.8, user="later"), world.submit(0, user="slow")
    world.submit(0.12, user="working")
    world.run("20m")
    later.loads = [0]
    world.run("25m")
    late_starter.loads = [0.9]
    world.run("4h")
    # The third job stopped at minute 20. Its hourly mean fell under 10% when 7 busy minutes were left in the window.
    assert world.mailed("warn") == [(30, ["1"]), (30, ["2"]), (30, ["4"]), (73, ["3"])]
    assert world.cancelled == [(60, "1"), (60, "2"), (133, "3")]
    assert world.mailed("all_clear") == [(46, ["4"])]


def test_never_used_is_remembered_over_a_restart(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used"})
    job = world.submit(0.15)
    world.run("1m")
    job.loads = [0]
    world.run("3h")
    world.restart()
    world.run("3h")
    assert (world.mails, world.verdict(job).status) == ([], Status.CLEAR)


def test_never_used_needs_the_whole_run_observed(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used"})
    job = world.submit(None)
    world.run("20m")
    job.loads = [0]
    world.run("4h")
    assert (world.mails, world.verdict(job).status) == ([], Status.UNKNOWN)


def test_no_window_includes_the_grace(make_world):
    world = make_world(IDLE_RULE | {"grace": "15m"})
    world.submit(0)
    world.run("2h")
    assert world.mailed("warn") == [(75, ["1"])]


@pytest.mark.parametrize(("gpus", "warned"), [("all", ["1"]), ("mean", ["1", "2"]), ("any", ["1", "2", "3"])])
def test_all_any_and_mean(make_world, gpus, warned):
    world = make_world(IDLE_RULE | {"gpus": gpus})
    for loads in ((0, 0.05), (0, 0.15), (0, 0.9), (0.2, 0.9)):
        world.submit(*loads)
    world.run("3h")
    assert world.mailed("warn") == [(60, warned)]
    assert [jobid for _, jobid in world.cancelled] == warned


@pytest.mark.parametrize(
    ("metric", "field", "low"),
    [("cpu_utilization", "cpu_load", 0.05), ("memory", "memory", GIB), ("gpu_memory", "gpu_memory", GIB)],
)
def test_the_other_metrics_warn(make_world, metric, field, low):
    world = make_world({"name": "low", "metric": metric, "below": "10%", "over": "1h"})
    setattr(world.submit(1, 1, nodes=2), field, low)
    world.submit(1)
    world.run("4h")
    assert (world.mailed("warn"), world.cancelled) == ([(60, ["1"])], [])


def test_a_memory_rule_respects_a_short_peak(make_world):
    world = make_world({"name": "low", "metric": "memory", "below": "10%", "over": "1h"})
    job = world.submit()
    for _ in range(4):
        job.memory = GIB / 4
        world.run("50m")
        job.memory = 15 * GIB
        world.run("1m")
    assert (world.mails, world.verdict(job).use) == ([], 15 / 16)


SELECTORS = [
    ({"users": ["ben"]}, {"user": "ben"}),
    ({"accounts": ["bio"]}, {"account": "bio"}),
    ({"partitions": ["debug"]}, {"partition": "debug"}),
    ({"qos": ["long"]}, {"qos": "long"}),
    ({"reservations": ["class"]}, {"reservation": "class"}),
    ({"jobs": ["7"]}, {"jobid": "7_1", "array": "7"}),
    ({"jobs": ["7_1"]}, {"jobid": "7_1", "array": "7"}),
    ({"interactive": True}, {"interactive": True}),
    ({"users": ["ana"], "qos": ["long"]}, {"qos": "long"}),
]


@pytest.mark.parametrize(("selector", "facts"), SELECTORS)
@pytest.mark.parametrize("key", ["match", "exempt"])
def test_selectors(make_world, selector, facts, key):
    world = make_world(IDLE_RULE | {key: selector if key == "match" else [selector]})
    fits, other = world.submit(0, **facts), world.submit(0)
    world.run("61m")
    assert world.mailed("warn") == [(60, [(fits if key == "match" else other).job.jobid])]


@pytest.mark.parametrize("selector", [{"nodes": ["node[2-4]"]}, {"interactive": True}, {"interactive": False}])
@pytest.mark.parametrize("key", ["match", "exempt"])
def test_a_job_that_only_may_fit_gets_the_benefit(make_world, selector, key):
    world = make_world(IDLE_RULE | {key: selector if key == "match" else [selector]})
    job = world.submit(0, 0, nodes=2, interactive=None)
    world.run("61m")
    assert world.verdict(job).status is (Status.UNMATCHED if key == "match" else Status.EXEMPT)


def test_an_exemption_lasts_through_its_last_day(make_world):
    world = make_world(interval="10m")
    today = datetime.fromtimestamp(world.clock.wall())
    world.reload(IDLE_RULE | {"exempt": [{"users": ["ana"], "until": str(today.date())}]})
    world.submit(0)
    world.run("26h")
    ((minute, _),) = world.mailed("warn")
    assert (today + timedelta(minutes=minute)).strftime("%d %H") == (today + timedelta(days=1)).strftime("%d 00")


@pytest.mark.parametrize(
    ("cap", "comments", "added"),
    [
        ("4h", ["jobwarden:idle-ok=2h"], 120),
        ("4h", ["run 7; JobWarden:idle-ok=30M, thanks"], 30),
        ("4h", ["jobwarden:idle-ok=9h"], 240),
        ("4h", ["jobwarden:idle-ok=99999999999999d"], 240),
        ("4h", ["jobwarden:idle-ok=1h", "jobwarden:idle-ok=1h jobwarden:idle-ok=1h"], 120),
        ("4h", ["jobwarden:idle-ok=3h", "", "jobwarden:idle-ok=3h", "jobwarden:idle-ok=2h"], 240),
        ("4h", ["jobwarden:idle-ok=soon"], 0),
        (None, ["jobwarden:idle-ok=2h"], 0),
    ],
)
def test_an_extension_moves_the_deadline_up_to_the_cap(make_world, cap, comments, added):
    world = make_world(IDLE_RULE | {"max_extension": cap})
    job, start = world.submit(0), world.clock.wall()
    world.run("90m")
    for comment in comments:
        job.change(comment=comment)
        world.run("1m")
    deadline = (world.verdict(job).deadline - start) / 60
    world.restart()
    world.run("6h")
    assert world.cancelled == [(120 + added + bool(added), "1")]
    assert deadline == world.cancelled[0][0]


def test_an_extension_at_submission_delays_the_warning(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "4h"})
    world.submit(0, comment="jobwarden:idle-ok=2h")
    world.run("4h")
    assert world.mailed("warn") == [(121, ["1"])]


def test_cancelling_only_while_jobs_wait(make_world):
    world = make_world(IDLE_RULE | {"cancel_only_if_waiting": True})
    job = world.submit(0)
    world.waiting = frozenset(["debug"])
    world.run("3h")
    assert world.verdict(job).obstacle is Obstacle.NO_DEMAND
    world.waiting = frozenset(["gpu"])
    world.run("1m")
    assert world.cancelled == [(181, "1")]


def test_cancelling_only_in_given_hours(world):
    start = datetime.fromtimestamp(world.clock.wall())
    hours = f"{start + timedelta(hours=3):%H:%M}-{start + timedelta(hours=1):%H:%M}"
    world.reload(IDLE_RULE | {"cancel_hours": hours})
    job = world.submit(0)
    world.run("179m")
    assert world.verdict(job).obstacle is Obstacle.HOURS
    world.run("1m")
    assert world.cancelled == [(180, "1")]


@pytest.mark.parametrize(("tasks", "held"), [(2, []), (3, ["1"])])
def test_an_array_whose_tasks_keep_being_cancelled_is_held(make_world, tasks, held):
    world = make_world(IDLE_RULE | {"hold_array_after": 3})
    for task in range(tasks):
        world.submit(0, jobid=f"1_{task}", array="1")
    world.run("3h")
    assert (world.held, len(world.mailed("hold_array"))) == (held, len(held))


def test_an_array_of_5000_idle_tasks_costs_one_warning_at_a_time(make_world):
    world = make_world(IDLE_RULE | {"over": "20m", "cancel_after": "1h"}, interval="10m")
    for wave in range(5):
        for task in range(1000):
            world.submit(0, jobid=f"1_{wave * 1000 + task}", array="1", prefix=f"rack{wave}-{task}-")
        world.run("10m")
    world.run("30m")
    assert [(minute, len(jobids)) for minute, jobids in world.mailed("warn")] == [(20, 1000), (80, 4000)]
    assert len(world.mailed("cancel")) == 1


def test_repeat_warnings_back_off(make_world):
    world = make_world(IDLE_RULE | {"over": "10m", "cancel_after": None})
    job = world.submit(0)
    for _ in range(30):
        job.loads = [0]
        world.run("18m")
        job.loads = [1]
        world.run("2m")
    assert [minute for minute, _ in world.mailed("warn")] == [10, 30, 70, 150, 310]


def test_never_used_needs_the_time_before_the_agents_clock_began(make_world):
    world = make_world(IDLE_RULE | {"only_if": "never_used"})
    late, prompt = world.submit(0), world.submit(0)
    late.change(elapsed=11 * 60.0)  # five minutes are allowed for a slow start, and six for a gap
    prompt.change(elapsed=10.9 * 60)
    world.run("4h")
    assert (world.cancelled, world.verdict(late).status) == ([(120, "2")], Status.UNKNOWN)


def test_an_array_with_exempt_tasks_is_not_held(make_world):
    world = make_world(IDLE_RULE | {"hold_array_after": 1, "exempt": [{"jobs": ["1_[5-9]"]}]})
    world.submit(0, jobid="1_1", array="1")
    world.run("3h")
    assert (len(world.cancelled), world.held) == (1, [])


def test_an_owner_whose_name_stops_resolving_stays_exempt(make_world):
    world = make_world(IDLE_RULE | {"exempt": [{"users": ["ana"]}]})
    job = world.submit(0)
    world.run("5m")
    job.change(user="49871", owner_unknown=True)
    world.run("3h")
    assert (world.mails, world.verdict(job).status) == ([], "exempt")


@pytest.mark.parametrize(("partition", "excluded"), [("gpu", ["owner_unknown"]), ("debug", [])])
def test_an_owner_with_no_name_may_be_any_exempt_user(make_world, partition, excluded):
    world = make_world(IDLE_RULE | {"exempt": [{"users": ["ana"], "partitions": ["gpu"]}]})
    world.submit(0, user="49871", owner_unknown=True, partition=partition)
    world.run("3h")
    assert bool(world.cancelled) == (not excluded)
    assert [each.reason for each in world.ledger.health().coverage.excluded] == excluded
