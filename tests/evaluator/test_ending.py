"""Signals, `requeue_hold`, and jobs that come back."""

import contextlib
from functools import partial

import pytest

from jobwarden.evaluator.pause import PauseSwitch, write_switch
from jobwarden.model.job import State
from jobwarden.model.rule import Rule
from jobwarden.policy.deadline import extended_deadline
from jobwarden.policy.signal_request import signal_request, unreadable_signal
from jobwarden.report.explain import build_explanation
from jobwarden.schedulers.base import SchedulerError
from jobwarden.schedulers.lsf.scheduler import Lsf
from tests.support.world import IDLE_RULE, Crash, fake_job

ASKS = "jobwarden:signal=B:USR1@300"
HOLDING = IDLE_RULE | {"action": "requeue_hold"}


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("USR1@120", ("USR1", False, 120)),
        ("B:SIGUSR2@90", ("USR2", True, 90)),
        ("b:usr1", ("USR1", True, 60)),
        ("R:10@30", ("USR1", False, 30)),
        ("RB:TERM@5m", ("TERM", True, 300)),
        ("USR1@99999 jobwarden:idle-ok=2h", ("USR1", False, 600)),
        ("'B:USR1@30'; more", ("USR1", True, 30)),
        ("HUP@9,jobwarden:signal=USR2@8", ("USR2", False, 8)),
        *((bad, None) for bad in ("", "KILL", "9", "STOP@5", "USR3", "USR1@", "USR1@0", "USR1@-5", "--full", "X:HUP")),
    ],
)
def test_the_token_is_read_as_sbatch_would(value, meant):
    job = fake_job("1", 0, [0], comment=f"run 3 jobwarden:signal={value}").job
    rule = Rule(name="idle", metric="gpu_utilization", below=0.1, over=60, cancel_after=60)
    assert signal_request(rule, job) == meant
    assert bool(unreadable_signal(job)) == (meant is None)


def test_only_a_job_that_asks_is_signalled_and_it_gets_its_time(make_world):
    world = make_world()
    world.submit(0)
    asking = world.submit(0, comment=ASKS)
    world.run("123m")
    ((due, _),) = world.cancelled
    assert world.signals == [(due, "2", "USR1", True)]
    assert world.verdict(asking).deadline == pytest.approx(world.clock.wall() + 60 * (due + 5 - world.minute))
    world.restart()
    world.run("10m")
    assert world.cancelled[1:] == [(due + 5, "2")]
    assert len(world.signals) == 1
    assert world.mailed("signal") == [(due, ["2"])]
    assert "signal USR1, and 5m to save" in world.mails[0][3][1].notes[0]


@pytest.mark.parametrize(
    ("scheduler", "token", "words"),
    [
        ("slurm", "USR1", "Only what srun has started gets it"),
        ("slurm", "B:USR1", "Only the batch script gets it"),
        ("lsf", "B:USR1", "Every process of the job gets it"),
    ],
)
def test_the_warning_says_which_processes_get_the_signal(make_world, scheduler, token, words):
    world = make_world()
    world.kind = scheduler
    world.submit(0, comment=f"jobwarden:signal={token}")
    world.run("61m")
    assert words in world.mails[0][3][0].notes[0]


@pytest.mark.parametrize(("most", "wait"), [("2m", 2), ("0s", 0)])
def test_the_rule_caps_the_wait(make_world, most, wait):
    world = make_world(IDLE_RULE | {"max_signal_wait": most})
    world.submit(0)
    world.submit(0, comment=ASKS)
    world.run("130m")
    assert world.cancelled[1][0] - world.cancelled[0][0] == wait
    assert len(world.signals) == bool(wait)


def test_a_job_that_the_signal_wakes_is_spared_and_is_signalled_again_when_next_due(make_world):
    world = make_world()
    job = world.submit(0, comment=ASKS)
    world.hooks["signal"] = lambda: job.loads.__setitem__(0, 1)
    world.run("4h")
    assert (len(world.signals), world.cancelled) == (1, [])
    job.loads = [0]
    world.run("3h")
    assert [minute + 5 for minute, *_ in world.signals[1:]] == [minute for minute, _ in world.cancelled] != []


@pytest.mark.parametrize("put_off_by", ["extension", "pause", "demand"])
def test_a_job_whose_end_is_put_off_gets_to_save_again(make_world, put_off_by):
    world = make_world(IDLE_RULE | {"gpus": "any", "max_extension": "8h", "cancel_only_if_waiting": True})
    world.waiting = frozenset({"gpu"})
    job = world.submit(0, 1, comment=ASKS)  # its other GPU goes on working
    world.run("123m")
    assert len(world.signals) == 1
    if put_off_by == "extension":
        job.change(comment=f"{ASKS} jobwarden:idle-ok=4h")
    elif put_off_by == "pause":
        write_switch(world.state_dir, PauseSwitch(True, world.clock.wall(), "root", until=world.clock.wall() + 3600))
    else:
        world.waiting = frozenset()
        world.run("2h")
        world.waiting = frozenset({"gpu"})
    world.run("5h")
    assert world.cancelled == [(world.signals[-1][0] + 5, "1")]


def test_signals_do_not_go_on_for_ever_where_the_wait_outlasts_the_hours(make_world):
    world = make_world(IDLE_RULE | {"cancel_hours": "08:00-09:00", "max_signal_wait": "2h"}, interval="10m")
    world.submit(0, comment="jobwarden:signal=USR1@2h")
    world.run("5d")
    assert (len(world.signals), len(world.cancelled)) == (3, 1)
    told = [notices[0].action.verdict.deadline for _, kind, _, notices in world.mails if kind == "signal"]
    assert told[-1] == world.ledger.all_actions()[-1].at


def test_an_extension_in_the_time_to_save_promises_no_more_than_it_gives(make_world):
    world = make_world(IDLE_RULE | {"max_extension": "8h"})
    job = world.submit(0, comment="jobwarden:signal=USR1@10m")
    world.run("122m")
    promised = extended_deadline(world.verdict(job), 900, world.clock.wall())
    job.change(comment=f"{job.job.comment} jobwarden:idle-ok=15m")
    world.run("1h")
    assert promised <= world.ledger.all_actions()[-1].at <= promised + 120


@pytest.mark.parametrize("on_signal", ["exits", "requeues itself", "stays", "wakes"])
def test_tasks_that_their_signal_ends_count_once_toward_the_hold_on_their_array(make_world, on_signal):
    world = make_world(IDLE_RULE | {"hold_array_after": 2})
    for number in (1, 2):
        assert world.held == []
        task = world.submit(0, jobid=f"7_{number}", array="7", comment=ASKS)
        world.hooks["signal"] = {
            "exits": lambda task=task: task.change(state=State.COMPLETED),
            "requeues itself": lambda task=task: world.jobs.remove(task) or world.submit(1),
            "stays": lambda: None,
            "wakes": lambda task=task: task.loads.__setitem__(0, 1),
        }[on_signal]
        world.run("3h")
        task.change(state=State.COMPLETED)
        world.run("1m")
    assert world.held == ([] if on_signal == "wakes" else ["7"])


def test_a_second_rule_waits_for_the_job_to_save(make_world):
    world = make_world(IDLE_RULE, IDLE_RULE | {"name": "later", "over": "30m", "cancel_after": "92m"})
    world.submit(0, comment=ASKS)
    world.run("140m")
    ((signalled, *_),), ((cancelled, _),) = world.signals, world.cancelled
    assert cancelled == signalled + 5


def test_a_job_is_not_cancelled_while_its_signal_cannot_be_sent(make_world):
    world = make_world()
    job = world.submit(0, comment=ASKS)
    world.down.add("signal")
    world.run("4h")
    assert (world.cancelled, world.mailed("signal")) == ([], [])
    assert world.verdict(job).exclusion == "cancel_failed"
    world.down.clear()
    world.run("70m")
    assert world.cancelled == [(world.signals[0][0] + 5, "1")]


@pytest.mark.parametrize("error", [SchedulerError, Crash])
def test_a_repeated_signal_that_does_not_go_out_is_tried_again_before_the_job_is_ended(make_world, error):
    def fail():
        raise error

    world = make_world(IDLE_RULE | {"gpus": "any", "max_extension": "8h"})
    job = world.submit(0, 1, comment=ASKS)
    world.run("123m")
    job.change(comment=f"{ASKS} jobwarden:idle-ok=4h")
    world.hooks["signal"] = fail
    with contextlib.suppress(Crash):
        world.run("243m")
    world.restart()
    world.run("30m")
    assert "signal" not in world.hooks
    assert world.cancelled == [(world.signals[-1][0] + 5, "1")]


def test_a_crash_around_the_signal_repeats_it(make_world):
    def crash():
        raise Crash

    world = make_world()
    world.submit(0, comment=ASKS)
    world.hooks["signal"] = crash
    with pytest.raises(Crash):
        world.run("3h")
    world.restart()
    world.run("15m")
    assert world.cancelled == [(world.signals[0][0] + 5, "1")]
    assert [outcome for kind, outcome in world.actions() if kind == "signal"] == ["unknown", "done"]


@pytest.mark.parametrize("mode", ["observe", "warn"])
def test_nothing_is_signalled_or_held_unless_enforced(make_world, mode):
    world = make_world(HOLDING, mode=mode)
    world.submit(0, comment=ASKS)
    world.run("3h")
    assert (world.signals, world.requeued, world.cancelled) == ([], [], [])
    assert len(world.notified) == (mode == "warn")


def test_signals_count_toward_the_hourly_limit(make_world):
    world = make_world(limits={"cancels_per_hour": 2})
    for _ in range(3):
        world.submit(0, comment=ASKS)
    world.run("140m")
    assert len(world.signals) == len(world.cancelled) == 2


def test_requeue_hold_falls_back_to_cancelling_only_where_the_job_cannot_be_requeued(make_world):
    world = make_world(HOLDING)
    world.submit(0)
    world.submit(0, interactive=True)
    world.down.add("requeue_hold")
    world.run("125m")
    assert (world.requeued, world.cancelled) == ([], [])
    world.down.clear()
    world.run("15m")
    assert ([job for _, job in world.requeued], [job for _, job in world.cancelled]) == (["1"], ["2"])
    assert [jobs for _, jobs in world.mailed("requeue_hold") + world.mailed("cancel")] == [["1"], ["2"]]


@pytest.mark.parametrize("error", [Crash, SchedulerError])
@pytest.mark.parametrize("lookup_fails", [False, True])
def test_the_owner_of_a_held_job_is_told_although_the_schedulers_answer_was_lost(make_world, error, lookup_fails):
    def lose_the_answer():
        world.down |= {"is_held"} if lookup_fails else set()
        raise error

    world = make_world(HOLDING)
    world.submit(0)
    world.hooks["requeued"] = lose_the_answer
    with contextlib.suppress(Crash):
        world.run("121m")
    world.restart()
    world.run("2m")
    world.down.clear()
    world.run("2m")
    assert world.actions()[1:] == [("requeue_hold", "done")]
    assert [jobs for _, jobs in world.mailed("requeue_hold")] == [["1"]]


def test_a_job_that_vanishes_as_it_is_refused_is_not_said_to_be_held(make_world):
    world = make_world(HOLDING)
    job = world.submit(0)
    world.down.add("requeue_hold")
    world.hooks["requeue_hold"] = lambda: world.jobs.remove(job)
    world.run("125m")
    assert (world.actions()[1:], world.mailed("requeue_hold")) == ([("requeue_hold", "unknown")], [])


@pytest.mark.parametrize("on", ["signal", "cancelled"])
def test_a_job_that_requeues_itself_is_held_the_next_time(make_world, on):
    world = make_world()
    job = world.submit(0, comment=ASKS if on == "signal" else "")
    world.hooks[on] = lambda: job.change(state=State.RUNNING) or job.requeue(world.clock.wall())
    world.run("150m")
    world.restart()
    world.run("150m")
    assert (len(world.signals), len(world.cancelled), len(world.requeued)) == (on == "signal", on != "signal", 1)
    warnings = [notices[0] for _, kind, _, notices in world.mails if kind == "warn"]
    assert ["gets no signal" in " ".join(each.notes) for each in warnings] == [False, True]


def test_a_job_that_its_owner_releases_or_that_worked_on_starts_with_a_clean_record(make_world):
    world = make_world(HOLDING)
    released, woken = world.submit(0, comment=ASKS), world.submit(0, comment=ASKS)
    world.run("122m")
    woken.loads = [1]
    world.run("1h")
    woken.loads = [0]
    for job in (released, woken):
        job.change(state=State.RUNNING)
        job.requeue(world.clock.wall())
    world.run("130m")
    assert sorted(job for _, job, *_ in world.signals) == ["1", "1", "2", "2"]


def test_the_job_itself_is_told_and_a_refusal_changes_nothing(make_world):
    world = make_world()
    world.submit(0)
    world.run("125m")
    warning, reason = (text for _, text in world.notified)
    assert "job 1 may be cancelled from" in warning
    assert "job 1 is due to be cancelled now. The site's rule applies when every GPU" in reason
    world.down.add("notify")
    for _ in range(10):
        world.submit(0)
    world.calls.clear()
    world.run("65m")
    assert world.calls.count("notify") == 3
    world.run("60m")
    assert len(world.cancelled) == 11


def test_a_site_can_keep_its_jobs_output_free_of_messages(make_world):
    world = make_world(notify_jobs=False)
    world.submit(0)
    world.run("125m")
    assert (len(world.cancelled), world.notified) == (1, [])


@pytest.mark.parametrize("exits", [True, False])
def test_explain_says_so_when_a_job_ended_after_its_signal(make_world, exits):
    world = make_world()
    fake = world.submit(0, comment=ASKS)
    if exits:
        world.hooks["signal"] = lambda: fake.change(state=State.COMPLETED, ended=world.clock.wall() + 20)
    world.run("3h")
    (record,) = world.ledger.all_runs()
    notes = build_explanation(record, world.ledger.all_actions(), world.ledger.status(), world.clock.wall()).notes
    assert notes == ["jobwarden sent the signal that the job asked for, and the job ended 20s later."] * exits


@pytest.mark.parametrize("kind", ["signal", "requeue_hold"])
def test_the_first_action_of_a_kind_is_a_rise_in_its_counter(make_world, kind):
    world = make_world(HOLDING)
    world.submit(0, comment=ASKS)
    series = f'actions_total{{cluster="lab",kind="{kind}",outcome="done"}}'
    world.run("1m")
    assert f"{series} 0.0" in world.health.render().decode()
    world.run("3h")
    assert f"{series} 1.0" in world.health.render().decode()


def confirm_first(world):
    """Each command that can end a job makes an adapter's last checks."""

    def checked(command, job, *arguments, **options):
        Lsf._confirm(world, job, 120)
        command(job, *arguments, **options)

    for name in ("cancel", "requeue_hold", "signal"):
        setattr(world, name, partial(checked, getattr(world, name)))


@pytest.mark.parametrize("lookup_fails", [False, True])
@pytest.mark.parametrize("action", ["cancel", "requeue_hold"])
def test_an_end_that_was_never_asked_for_is_not_said_to_be_ours(make_world, action, lookup_fails):
    def owner_ends_it():
        job.change(state=State.CANCELLED if action == "cancel" else State.REQUEUED)
        job.held = action == "requeue_hold"
        world.down |= {"lookup"} if lookup_fails else set()

    world = make_world(IDLE_RULE | {"action": action, "hold_array_after": 1})
    job = world.submit(0, jobid="7_1", array="7")
    confirm_first(world)
    world.run("100m")
    world.hooks["notify"] = owner_ends_it
    world.run("25m")
    assert (world.actions()[1:], world.mailed(action), world.held) == ([(action, "failed")], [], [])


@pytest.mark.parametrize("comment", ["", ASKS])
def test_a_job_that_was_preempted_before_anything_was_sent_has_not_come_back(make_world, comment):
    world = make_world()
    job = world.submit(0, comment=comment)
    confirm_first(world)
    world.run("100m")
    world.hooks["notify"] = lambda: job.requeue(world.clock.wall())
    world.run("20m")
    world.restart()
    world.run("130m")
    assert (len(world.signals), len(world.cancelled), world.requeued) == (bool(comment), 1, [])


@pytest.mark.parametrize(
    ("strict", "words"),
    [
        ({}, "That rule cancels the job, and does not hold it."),
        ({"action": "requeue_hold", "max_signal_wait": "0s"}, "That rule sends no signal."),
        ({"action": "requeue_hold", "max_signal_wait": "2m"}, "That rule gives only 2m to save."),
        ({"action": "requeue_hold"}, "both rules to keep running."),
    ],
)
def test_no_warning_promises_a_gentler_end_than_an_earlier_one_leaves(make_world, strict, words):
    patient = HOLDING | {"name": "patient", "cancel_after": "4h"}
    world = make_world(IDLE_RULE | {"cancel_only_if_waiting": True} | strict, patient)
    world.submit(0, comment=ASKS)
    world.run("130m")
    notes = " ".join(world.mails[-1][3][0].notes)
    assert "5m to save" in notes
    assert notes.endswith(words)
