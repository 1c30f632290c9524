"""Rules on power and SM activity, against jobs that read 100% busy."""

import json

import pytest
import yaml
from click.testing import CliRunner
from msgspec.structs import replace

from jobwarden.cli.replay import command as replay_command
from jobwarden.config.evaluator import EvaluatorConfig
from jobwarden.config.loader import convert
from jobwarden.evaluator.replay.past import from_ledger
from jobwarden.evaluator.replay.player import Replay
from jobwarden.evaluator.replay.source import find_past
from jobwarden.model.errors import UsageError
from jobwarden.model.metrics import Signal
from jobwarden.model.verdict import Obstacle, Status
from jobwarden.notify.notifications import Notifications
from jobwarden.report.explain import MOST_MEASUREMENTS, build_explanation, evidence_lines, render_explanation
from jobwarden.report.status import build_status
from tests.support.smtp import MailServer
from tests.support.world import IDLE_RULE

POWER = IDLE_RULE | {"name": "power", "metric": "gpu_power", "below": "150W"}
SHARE = POWER | {"below": "20%"}
SM = IDLE_RULE | {"name": "sm", "metric": "gpu_sm_activity"}
HUNG = 40 / 630  # the load at which a GPU draws 110 W

each_rule = pytest.mark.parametrize("rule", [POWER, SHARE, SM], ids=["watts", "share", "sm"])


def spinning(world, *loads, facts=(), **fields):
    job = world.submit(*loads, **fields)
    vars(job).update(facts, spins=True)
    return job


def config_of(*rules):
    return convert({"rules": list(rules)}, EvaluatorConfig, "test")


def replayed(world, rule):
    """Each job's id, whether the rule would have cancelled it, and whether it went on to work."""
    config = config_of(rule)
    replay = Replay(config.rules, 60, config)
    for cycle in from_ledger(world.ledger, [cycle[0] for cycle in world.ledger.cycles()]):
        replay.play(cycle)
    return [(fate.jobid, bool(fate.cancelled_at), fate.regret) for fate in replay.fates.values()]


def status_notes(world):
    return build_status(world.ledger.status(), world.ledger.health(), world.clock.wall()).notes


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


@each_rule
@pytest.mark.parametrize("beside", [[], [IDLE_RULE]], ids=["alone", "beside the idle rule"])
def test_jobs_that_hang_together_begin_a_hold_that_ends_when_they_work(make_world, rule, beside):
    world = make_world(rule, *beside)
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("4h")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]
    for job in jobs:
        job.loads = [0.9]
    world.run("2h")
    assert [kind for _, kind, *_ in world.mails] == ["hold", "hold_end"]


def test_a_hold_under_three_metrics_lasts_until_the_jobs_do_more_than_spin(make_world):
    world = make_world(IDLE_RULE, SM, POWER | {"below": "300W"})
    jobs = [world.submit(0.9, user=f"user{number}") for number in range(6)]
    for load, spins, held in [(0.9, False, False), (0, False, True), (0, True, True), (0.2, True, True), (1, 1, False)]:
        for job in jobs:
            job.loads, job.spins = [load], spins
        world.run("3h")
        assert (bool(world.ledger.status().hold), world.mailed("warn")) == (held, [])


@pytest.mark.parametrize(
    ("rule", "facts", "reason"),
    [
        (POWER, {"lacks": {Signal.GPU_POWER_USED, Signal.GPU_POWER_OBSERVED}}, "reports no GPU power"),
        (POWER, {"lacks": {Signal.GPU_POWER_LIMIT}}, "reports no GPU power"),
        (POWER, {"sliced": True}, "is a MIG slice"),
        (POWER, {"shared": True}, "is shared"),
        (POWER, {"power_limit": 150}, "however hard it worked"),
        (SM, {"lacks": {Signal.GPU_SM_ACTIVE, Signal.GPU_PROFILED}}, "reports no SM activity"),
        (SM, {"sliced": True}, "is a MIG slice"),
        (SM, {"lacks": {Signal.GPU_MEMORY_BUSY}}, "do not both confirm"),
        (SM, {"lacks": {Signal.GPU_POWER_USED}}, "do not both confirm"),
        (SM, {"sm_false_zero": True, "loads": [0.9]}, "do not both confirm"),
        (SM, {"sm_false_zero": True, "loads": [0.12]}, "do not both confirm"),
    ],
)
@pytest.mark.parametrize("cancel_after", ["1h", None])
def test_a_gpu_without_the_signal_is_unknown_and_status_says_so(make_world, rule, facts, reason, cancel_after):
    world = make_world(rule | {"cancel_after": cancel_after}, IDLE_RULE)
    job = spinning(world, HUNG, facts=facts)
    world.run("3h")
    verdict = world.verdict(job)
    assert (world.mails, verdict.status, verdict.use) == ([], Status.UNKNOWN, None)
    assert reason in verdict.reason
    (note,) = status_notes(world)
    assert note.startswith(f"The rule {rule['name']} cannot be enforced on 1 job.")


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


@pytest.mark.parametrize(
    ("rule", "figure", "threshold", "fault"),
    [
        (POWER, "110 W of 700 W", "150 W", "low GPU power"),
        (SHARE, "110 W of 700 W", "20% of the power limit", "low GPU power"),
        (SM, "6.3%", "10%", "low SM activity"),
    ],
)
def test_the_owner_is_told_the_real_breach_and_never_that_the_gpu_is_idle(make_world, rule, figure, threshold, fault):
    world = make_world(rule | {"remind_before": "10m"})
    spinning(world, HUNG, comment="jobwarden:signal=USR1@60")
    world.run("90m")
    (record,) = world.ledger.live_runs()
    explained = render_explanation(build_explanation(record, [], world.ledger.status(), world.clock.wall()))
    world.run("1h")
    with MailServer() as server:
        config = convert({"email": server.config(timeout="1m")}, EvaluatorConfig, "test")
        for *_, notices in world.mails:
            Notifications(config, "lab").mail_owner(notices)
        mails = server.mails
    assert [fault in mail.subject for mail in mails] == [True, True, False, True]  # the third tells of the signal
    for text in (explained, *(f"{mail.subject} {mail.text}" for mail in mails)):
        words = " ".join(text.split())
        assert (figure in words, threshold in words, "idle" in words) == (True, True, False), text


@each_rule
def test_replay_finds_the_job_that_went_on_to_work(make_world, rule):
    world = make_world(rule, mode="observe")
    late, _ = spinning(world, HUNG), spinning(world, HUNG)
    world.run("3h")
    late.loads = [0.5]
    world.run("10m")
    assert replayed(world, rule) == [("1", True, True), ("2", True, False)]


def test_replay_regrets_work_behind_a_false_zero_but_not_a_wait(make_world):
    world = make_world(SM, mode="observe")
    late, waiting = spinning(world, HUNG), with_memory_activity(spinning(world, HUNG), {HUNG: 0.01})
    world.run("130m")
    late.loads, late.sm_false_zero = [0.9], True
    waiting.sm_false_zero, waiting.frozen = True, {Signal.GPU_POWER_USED}
    world.run("10m")
    assert replayed(world, SM) == [("1", True, True), ("2", True, False)]


def test_replay_takes_a_higher_power_limit_for_no_work(make_world):
    world = make_world(POWER, mode="observe")
    jobs = [spinning(world, HUNG, facts={"power_limit": 300}) for _ in range(2)]
    world.run("130m")
    world.advance(120)
    for job in jobs:
        job.power_limit = 700
    world.run("1m")
    jobs[0].loads = [0.5]
    world.run("1m")
    assert replayed(world, POWER) == [("1", True, True), ("2", True, False)]


def test_a_sweep_in_watts_plays_only_the_power_rule(make_world):
    world = make_world(POWER, SM, mode="observe")
    spinning(world, HUNG)
    world.run("70m")
    path = world.state_dir / "evaluator.yaml"
    path.write_text(yaml.safe_dump(world.settings))
    arguments = ["--config", str(path), "--below", "100W,120 W", "--json"]
    result = CliRunner().invoke(replay_command, arguments, catch_exceptions=False)
    (line,) = map(json.loads, result.stdout.splitlines())
    assert (line["rule"], line["below"], line["unit"]) == ("power", 120, "W")
    assert "No job could be judged" not in result.stderr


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


@pytest.mark.parametrize(("rule", "threshold"), [(POWER, "150 W"), (SHARE, "20% of the power limit")])
def test_the_scheduler_is_told_the_whole_threshold(make_world, rule, threshold):
    world = make_world(rule)
    spinning(world, HUNG)
    world.run("125m")
    assert world.cancel_reasons == [f"jobwarden: power: GPU power under {threshold} for 1h"]


@pytest.mark.parametrize("watts", ["0.4", "149.5", "1200"])
def test_a_threshold_in_watts_is_not_rounded(watts):
    assert str(config_of(POWER | {"below": f"{watts}W"}).rules[0].below) == f"{watts} W"


def test_an_energy_counter_that_catches_up_is_not_called_a_change_of_the_limit(make_world):
    world = make_world(POWER)
    job = spinning(world, HUNG)
    world.run("20m")
    job.frozen = {Signal.GPU_POWER_USED}
    world.run("10m")
    job.frozen = set()
    job.sampled[0][Signal.GPU_ENERGY] += 110 * 600
    world.run("5m")
    assert "or read far over that limit" in world.verdict(job).reason
    world.run("2h")
    assert len(world.cancelled) == 1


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


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_a_share_of_a_limit_that_changed_is_not_told_in_watts(make_world, gpus):
    world = make_world(SHARE | {"below": "50%", "gpus": gpus})
    job = spinning(world, HUNG, HUNG)
    world.run("30m")
    job.power_limit = 300
    world.run("30m")
    verdict = world.verdict(job)
    assert (verdict.use_text, verdict.reason.startswith("GPU power was 26% over 1h")) == ("26%", True)
    world.run("31m")
    assert world.verdict(job).use_text == "110 W of 300 W"


def test_a_lapsed_warning_does_not_speak_of_idleness(make_world):
    world = make_world(POWER)
    job = spinning(world, HUNG)
    world.run("70m")
    job.frozen = {Signal.GPU_POWER_USED}
    world.run("20m")
    reason = world.verdict(job).reason
    assert ("no longer counts" in reason, "idle" in reason) == (True, False)


def test_replay_refuses_a_step_too_long_to_confirm_sm_activity(tmp_path):
    settings = {"rules": [POWER, SM], "state_dir": str(tmp_path), "scheduler": {"cluster": "lab"}}
    config = convert(settings | {"telemetry": {"prometheus": {"url": "http://store.invalid"}}}, EvaluatorConfig, "test")
    with pytest.raises(UsageError, match=r"--step may be at most 5m .* rule sm"):
        find_past(config, list(config.rules), None, None, "prometheus", 900)
    assert find_past(config, list(config.rules), None, None, "prometheus", 300).step == 300
    assert find_past(config, [config.rules[0]], None, None, "prometheus", 900).step == 900


@pytest.mark.parametrize("load", [0.011, 1 / 60, 0.019])
def test_short_bursts_behind_a_false_zero_spare_the_job(make_world, load):
    world = make_world(SM | {"below": "1%"})
    job = world.submit(load)
    job.sm_false_zero = True
    world.run("3h")
    assert (world.mails, world.cancelled, world.verdict(job).status) == ([], [], Status.UNKNOWN)


@pytest.mark.parametrize(("usual", "meanwhile"), [(700, 150), (250, 700)])
def test_no_watts_are_told_if_the_limit_changed_and_came_back_between_readings(make_world, usual, meanwhile):
    world = make_world(SHARE | {"below": "90%", "cancel_after": None})
    job = spinning(world, 0.2, facts={"power_limit": usual})
    world.run("62m")
    job.power_limit = meanwhile
    world.advance(1200)
    job.power_limit = usual
    world.run("5m")
    assert "W" not in world.verdict(job).use_text
    world.run("1h")
    assert world.verdict(job).use_text == f"196 W of {usual} W"


@pytest.mark.parametrize("gpus", ["all", "any", "mean"])
def test_an_unconfirmed_zero_is_not_told_as_the_sm_activity(make_world, gpus):
    world = make_world(SM | {"gpus": gpus})
    job = world.submit(0.07, 0.07)
    job.sm_false_zero = True
    world.run("70m")
    verdict = world.verdict(job)
    assert (verdict.status, verdict.use_text) == (Status.BREACH, "7% or less")
    assert verdict.reason.startswith("SM activity was 7% or less over 1h")
    job.loads, job.sm_false_zero = [0.9, 0.9], False
    world.run("10m")
    assert (world.verdict(job).status, world.verdict(job).use_text) == (Status.CLEAR, "15% or more")


@pytest.mark.parametrize(("gpus", "figure"), [("all", "8.4% or less"), ("mean", "5.7% or less")])
def test_a_bound_on_sm_activity_allows_for_the_gaps_of_the_other_gpus(make_world, gpus, figure):
    world = make_world(SM | {"gpus": gpus})
    job = world.submit(0.03, 0)
    job.sm_false_zero = True
    for minutes, second in [("30m", 0), ("5m", None), ("35m", 0)]:
        job.loads = [0.03, second]
        world.run(minutes)
    assert world.verdict(job).use_text == figure


@pytest.mark.parametrize(("below", "reason"), [("1%", "was 0.9% or less"), ("0.5%", "do not both confirm")])
def test_a_false_zero_under_light_use_is_called_neither_zero_nor_a_gap(make_world, below, reason):
    world = make_world(SM | {"below": below})
    job = world.submit(0.009)
    job.sm_false_zero = True
    world.run("70m")
    assert reason in world.verdict(job).reason


def test_a_recent_change_of_the_power_limit_does_not_keep_a_hold_from_beginning(make_world):
    world = make_world(POWER | {"cancel_after": "15m"})
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    for job in jobs:
        world.run("10m")
        job.power_limit = 600
    world.run("1m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("10m")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_jobs_whose_power_limit_was_set_as_they_started_begin_a_hold(make_world):
    world = make_world(POWER)
    jobs = [spinning(world, 0.9, user=f"user{number}") for number in range(6)]
    for minutes, load, limit in [("2m", 0.9, 700), ("40m", 0.9, 600), ("3h", HUNG, 600)]:
        for job in jobs:
            job.loads, job.power_limit = [load], limit
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


def test_a_spell_under_a_lower_power_limit_is_not_taken_for_work(make_world):
    world = make_world(POWER, SHARE | {"name": "long", "over": "12h", "cancel_after": None})
    job = spinning(world, HUNG)
    for minutes, limit in [("70m", 700), ("30m", 200), ("70m", 700)]:
        job.power_limit = limit
        world.run(minutes)
    assert (world.mailed("all_clear"), world.cancelled) == ([], [])


@pytest.mark.parametrize("spins", [False, True])
def test_jobs_that_worked_behind_a_false_zero_begin_a_hold_and_end_it(make_world, spins):
    world = make_world(SM)
    jobs = [world.submit(0.9, user=f"user{number}") for number in range(6)]
    for minutes, load, held in [("70m", 0.9, False), ("130m", 0, True), ("10m", 0.9, False)]:
        for job in jobs:
            job.loads, job.spins, job.sm_false_zero = [load], spins, True
        world.run(minutes)
        assert (bool(world.ledger.status().hold), world.mailed("warn")) == (held, [])


def with_memory_activity(job, share_at):
    """`share_at` gives the GPU's memory activity at each load."""
    sample = job._sample

    def sampled(totals, load, seconds):
        sample(totals, load, seconds)
        totals[Signal.GPU_MEMORY_BUSY] += (share_at[load] - load) * seconds

    job._sample = sampled
    return job


@pytest.mark.parametrize(("below", "load", "memory"), [("1%", 0, 0.015), ("2%", 0.015, 0.03)])
@pytest.mark.parametrize("lost", ["readings", "power"])
def test_the_memory_activity_of_a_waiting_gpu_does_not_end_a_hold(make_world, below, load, memory, lost):
    world = make_world(SM | {"below": below})
    jobs = [with_memory_activity(spinning(world, 0.9, user=f"user{n}"), {0.9: 0.9, load: memory}) for n in range(6)]
    world.run("10m")
    for job in jobs:
        job.loads = [load]
    world.run("10m")
    for job in jobs:
        job.frozen = {Signal.GPU_POWER_USED} if lost == "power" else set()
    world.advance(1200 if lost == "readings" else 0)
    world.run("10m")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_work_that_touches_little_memory_behind_a_false_zero_begins_a_hold(make_world):
    world = make_world(SM)
    jobs = [with_memory_activity(world.submit(0.9, user=f"user{n}"), {0.9: 0.05, 0: 0}) for n in range(6)]
    for minutes, load in [("10m", 0.9), ("130m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [load], True
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@pytest.mark.parametrize("seconds", [180, 240])
def test_a_gap_in_profiling_is_not_taken_for_work_that_ends_a_hold(make_world, seconds):
    world = make_world(SM | {"below": "2%"})
    jobs = [spinning(world, 0.9, 0.9, nodes=2, user=f"user{n}") for n in range(6)]
    jobs = [with_memory_activity(job, {0.9: 0.9, 0.015: 0.04}) for job in jobs]
    sm, power = Signal.GPU_SM_ACTIVE, Signal.GPU_POWER_USED
    for time, load, frozen in [(600, 0.9, ()), (600, 0.015, ()), (seconds, 0.015, [sm]), (60, 0.015, [power])]:
        for job in jobs:
            job.loads, job.frozen = [load, load], set(frozen)
        world.run(f"{time}s")
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


def test_unobserved_time_beside_a_short_burst_does_not_end_a_hold(make_world):
    world = make_world(SM)
    jobs = [world.submit(0.9, user=f"user{n}") for n in range(6)]
    for minutes, load in [("10m", 0.9), ("10m", 0), ("1m", None), ("1m", 0.05), ("10m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [load], True
        world.run(minutes)
    assert [kind for _, kind, *_ in world.mails] == ["hold"]


@pytest.mark.parametrize(("load", "false_zero", "figure"), [(0.124, True, "13% or less"), (0.91, False, "22% or more")])
def test_a_bound_on_sm_activity_is_not_rounded_past_the_truth(make_world, load, false_zero, figure):
    world = make_world(SM | {"below": "20%"})
    job = world.submit(0.124)
    job.sm_false_zero = True
    world.run("62m")
    job.loads, job.sm_false_zero = [load], false_zero
    world.run("15m")
    assert world.verdict(job).use_text == figure


def test_explain_rounds_every_bound_on_sm_activity_outward(make_world):
    world = make_world(SM | {"below": "20%"})
    job = world.submit(*[0.124] * (MOST_MEASUREMENTS + 2))
    job.sm_false_zero = True
    world.run("62m")
    first, *_, last = evidence_lines(world.verdict(job))
    assert first == "node1 GPU 0: 13% or less (0% to 13%, allowing for gaps)"
    assert last == "and 2 more, at up to 13%"


@pytest.mark.parametrize(("interval", "load"), [("15s", 0.2), ("30s", 0.11)])
def test_work_behind_a_false_zero_begins_a_hold_also_with_short_cycles(make_world, interval, load):
    world = make_world(SM | {"over": "20m", "cancel_after": "10m"}, interval=interval)
    jobs = [world.submit(load, user=f"user{number}") for number in range(6)]
    for minutes, each in [("10m", load), ("35m", 0)]:
        for job in jobs:
            job.loads, job.sm_false_zero = [each], True
        world.run(minutes)
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


def test_explain_bounds_the_watts_of_the_gpus_that_it_leaves_out(make_world):
    world = make_world(POWER)
    job = spinning(world, *[0] * MOST_MEASUREMENTS, 0.2, HUNG)
    gpu = job._gpu

    def last_one_small(index):
        found = gpu(index)
        small = {Signal.GPU_POWER_USED: 2 * found.values[Signal.GPU_POWER_USED], Signal.GPU_POWER_LIMIT: 350}
        return replace(found, values=found.values | small) if index > MOST_MEASUREMENTS else found

    job._gpu = last_one_small
    world.run("65m")
    assert evidence_lines(world.verdict(job))[-1] == "and 2 more, at up to 196 W of 700 W"


near_the_threshold = pytest.mark.parametrize(
    "rule", [POWER | {"below": "120W"}, SHARE | {"below": "17%"}, SM | {"below": "7%"}], ids=["watts", "share", "sm"]
)


@near_the_threshold
@pytest.mark.parametrize(("interval", "over"), [("2m", "1h"), ("1m", "10m")])
@pytest.mark.parametrize("work", [0.9, 0.085])
def test_a_hold_begins_also_where_its_span_cuts_a_step(make_world, rule, interval, over, work):
    world = make_world(rule | {"over": over}, interval=interval)
    jobs = [spinning(world, work, user=f"user{number}") for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("3h")
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@near_the_threshold
@pytest.mark.parametrize(
    ("interval", "over", "spared"), [("2m", "20m", 1), ("1m", "10m", 1), ("2m", "24m", 0), ("1m", "12m", 0)]
)
def test_status_lists_a_steady_hang_that_a_cut_step_spares(make_world, rule, interval, over, spared):
    world = make_world(rule | {"over": over}, interval=interval)
    job = spinning(world, HUNG)
    world.run("2h")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.cancelled), reasons) == (1 - spared, ["not_confirmed"] * spared)
    assert ("too near the threshold" in world.verdict(job).reason) == spared


@pytest.mark.parametrize("rule", [POWER | {"below": "300W"}, SM | {"below": "30%"}, IDLE_RULE | {"below": "30%"}])
def test_replay_regrets_by_the_mean_of_the_gpus_that_were_asked_for(make_world, rule):
    rule = rule | {"gpus": "mean"}
    world = make_world(rule, mode="observe")
    steady, exclusive = world.submit(0.5, 0, nodes=2), world.submit(0, 0, 0, 0, unasked_gpus=3)
    world.run("130m")
    steady.silent_nodes, exclusive.loads = {"node2"}, [1, 0, 0, 0]
    world.run("2m")
    assert sorted(replayed(world, rule)) == [("1", True, False), ("2", True, True)]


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


@pytest.mark.parametrize(
    ("reason", "down", "over", "limit"),
    [
        ("not_confirmed", "", "10m", 10),
        ("cancel_failed", "cancel", "12m", 10),
        ("owner_unreachable", "mail", "12m", 10),
        ("hourly_limit", "", "12m", 0),
    ],
)
def test_the_idle_rule_does_not_hide_that_a_hung_job_is_spared(make_world, reason, down, over, limit):
    world = make_world(IDLE_RULE, POWER | {"below": "120W", "over": over}, limits={"cancels_per_hour": limit})
    spinning(world, HUNG)
    world.down.add(down)
    world.run("90m")
    coverage = world.ledger.health().coverage
    assert (world.cancelled, coverage.enforceable_gpus) == ([], 0)
    assert [(each.reason, each.examples) for each in coverage.excluded] == [(reason, ["1"])]


def scraped_every(seconds, job):
    readings, scrapes = job.readings, {}
    job.readings = lambda: scrapes.setdefault(job.clock // seconds, readings())
    return job


@near_the_threshold
def test_a_hold_begins_also_where_scrapes_are_rarer_than_cycles(make_world, rule):
    world = make_world(rule, interval="30s")
    jobs = [scraped_every(120, spinning(world, 0.9, user=f"user{number}")) for number in range(6)]
    world.run("30m")
    for job in jobs:
        job.loads = [HUNG]
    world.run("130m")
    assert ([kind for _, kind, *_ in world.mails], world.cancelled) == (["hold"], [])


@near_the_threshold
@pytest.mark.parametrize(("interval", "scrape", "over"), [("15s", 60, "10m"), ("30s", 180, "1h")])
def test_status_lists_a_steady_hang_that_rare_scrapes_spare(make_world, rule, interval, scrape, over):
    world = make_world(rule | {"over": over, "cancel_after": "10m"}, interval=interval)
    scraped_every(scrape, spinning(world, HUNG))
    world.run("90m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (world.cancelled, reasons) == ([], ["not_confirmed"])


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        (POWER | {"below": "113W"}, "no_signal"),
        (SM | {"below": "6.5%"}, "no_signal"),
        (IDLE_RULE | {"below": "6.5%"}, "unobserved"),
    ],
    ids=["power", "sm", "use"],
)
def test_status_lists_a_steady_job_whose_warnings_lapse_again_and_again(make_world, rule, reason):
    world = make_world(rule | {"over": "20m", "cancel_after": "30m"})
    world.submit(HUNG).spins = reason == "no_signal"
    listed = []
    for _ in range(6):
        for seconds in 90, 30:  # one cycle is late, so one window will begin between two readings
            world.advance(seconds)
            world.evaluator.run_once()
        world.run("23m")
        listed.append([each.reason for each in world.ledger.health().coverage.excluded])
    assert (len(world.mailed("warn")), world.cancelled) == (3, [])
    assert (listed[1], listed[3]) == ([], [reason])
    world.run("4h")
    assert len(world.cancelled) == 1


@each_rule
def test_the_idle_rule_does_not_hide_that_readings_are_too_old_to_cancel_a_hung_job(make_world, rule):
    world = make_world(rule, IDLE_RULE)
    world.lag = 150
    spinning(world, HUNG)
    world.run("130m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.mailed("warn")), world.cancelled, reasons) == (1, [], ["old_readings"])


@pytest.mark.parametrize(
    "rule",
    [
        POWER | {"gpus": "any"},
        POWER | {"gpus": "mean", "below": "300W"},
        SM | {"gpus": "any"},
        SM | {"gpus": "mean", "below": "40%"},
    ],
)
def test_status_lists_a_hung_job_that_is_spared_since_one_gpu_lost_the_signal(make_world, rule):
    world = make_world(rule, IDLE_RULE)
    job = spinning(world, *[HUNG] * 4)
    world.run("2m")
    sample = job._sample
    job._sample = lambda totals, *args: totals is job.sampled[3] or sample(totals, *args)
    world.run("130m")
    reasons = [each.reason for each in world.ledger.health().coverage.excluded]
    assert (len(world.mailed("warn")), world.cancelled, reasons) == (1, [], ["no_signal"])
    assert len(status_notes(world)) == 1


@each_rule
@pytest.mark.parametrize("cancel_after", ["10m", None])
def test_status_names_a_rule_whose_window_is_too_short_for_the_age_of_the_readings(make_world, rule, cancel_after):
    world = make_world(rule | {"over": "5m", "cancel_after": cancel_after}, IDLE_RULE, interval="15s")
    world.lag = 90
    spinning(world, HUNG)
    world.run("30m")
    assert (world.mails, world.ledger.health().coverage.excluded) == ([], [])
    (note,) = status_notes(world)
    assert note.startswith(f"The rule {rule['name']} cannot be enforced on 1 job.")
